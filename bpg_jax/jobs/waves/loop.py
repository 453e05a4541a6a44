"""Propose, rate, train, and again; then the blind test.

Each step leaves a file, or a line in the folder's state, and is skipped if that is there. So a run
that was killed goes through the same steps, and comes back to where it was.
"""

import contextlib
import statistics
import time
from collections.abc import Iterator
from typing import Any

from bpg_jax import files
from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.jobs.proposer import next_wave, with_hints
from bpg_jax.jobs.waves import account, blind_test, outcome
from bpg_jax.jobs.waves.account import Improved
from bpg_jax.jobs.waves.folder import TEST, Learned, Row, WaveFolder, rows_in
from bpg_jax.jobs.waves.raters import Raters
from bpg_jax.jobs.waves.setting import Setting
from bpg_jax.rating.collecting.rendering import saved_page
from bpg_jax.terminal import log

# A long run against a weak judge unlearns what the judge cannot see. So the last wave trains for
# as long as this many earlier ones.
_LAST_SHARE = 3
_LEAST_SHARE = 0.03  # Of --minutes, that a wave trains for however late it is.


class Loop:
    def __init__(self, setting: Setting, folder: WaveFolder) -> None:
        self._setting, self._folder, self._state = setting, folder, folder.state
        self._count, self._doing = setting.options.wave_count, "Starting"
        self._result: Improved | None = None

    def page_values(self) -> dict[str, Any]:
        budget = self._setting.options.ratings
        return account.page_values(self._state, self._doing, budget, self._result)

    def run(self, raters: Raters) -> Improved:
        state, folder = self._state, self._folder
        while not state.stopped_by:
            state.stopped_by = self._wave(raters, len(state.waves) + 1)
            folder.save()
        if not folder.has_model:
            outcome.publish(self._setting, folder, self._bot, self._rated(len(state.waves)))
        folder.drop_models(but=set())
        files.remove(folder.model(0))
        if self._setting.test and state.improved and state.test_ratings is None:
            self._test(raters)
        comparison = blind_test.verdict_of(folder) if state.test_ratings else None
        untested = "inconclusive" if self._setting.test else None
        self._result = Improved(
            out=str(folder.name),
            verdict=comparison.verdict if comparison else untested,
            against=self._setting.against,
            comparison=comparison,
            improved=state.improved,
            ratings=sum(wave.ratings for wave in state.waves),
            test_ratings=state.test_ratings or 0,
            waves=state.waves,
            stopped_by=state.stopped_by,
            minutes=state.seconds / 60,
        )
        self._say("Finished")
        return self._result

    def _wave(self, raters: Raters, wave: int) -> str:
        """Has a wave rated and learns from it, or says why the waves are over."""
        waves, folder = self._state.waves, self._folder
        is_stalled = account.has_stalled(waves)
        if wave > self._count:
            return "ratings"
        if not folder.asked(wave).exists() and (is_stalled or raters.is_closed):
            return "no gain" if is_stalled else "closed"
        if not self._propose(raters, wave, wave - 1, self._spent):
            return "nothing new"
        raters.open(wave, share := self._share(wave, self._spent))
        self._say(f"Wave {wave} of {self._count} is being rated")
        raters.finish(wave, share, now=is_stalled)
        if not rows_in(folder.rated(wave)) and (is_stalled or raters.is_closed):
            return "no gain" if is_stalled else "closed"
        ratings = raters.spent(wave)

        is_last = wave == self._count or is_stalled or raters.is_closed
        doing, spent = f"Training on wave {wave} of {self._count}", self._spent + ratings
        if raters.work_meanwhile and not is_last and self._propose(raters, wave + 1, wave, spent):
            raters.open(wave + 1, self._share(wave + 1, spent))
            doing += f", while wave {wave + 1} is rated"
        self._say(doing)
        self._learn(wave, ratings, is_last=is_last)
        return "no gain" if is_stalled and wave < self._count else ""

    @property
    def _spent(self) -> int:
        return sum(wave.ratings for wave in self._state.waves)

    def _share(self, wave: int, spent: int) -> int:
        """What one wave leaves unspent goes to those after it."""
        return (self._setting.options.ratings - spent) // (self._count - wave + 1)

    @property
    def _bot(self) -> files.PathLike:
        models = self._state.models
        return self._folder.model(models[-1]) if models else self._setting.start

    def _rated(self, waves: int) -> list[Row]:
        return [row for n in range(1, waves + 1) for row in rows_in(self._folder.rated(n))]

    def _propose(self, raters: Raters, wave: int, waves_in: int, spent: int) -> bool:
        """From the present bot, and the ratings of the first `waves_in`. False if none is new."""
        if self._folder.asked(wave).exists():
            return True
        setting, share = self._setting, self._share(wave, spent)
        self._say(f"Writing the replies of wave {wave} of {self._count}")
        with self._timed():
            count = raters.replies_for(share) if share > 0 else 0
            name = next_wave(setting.taught.feedback) + wave - 1
            rows = setting.proposer(self._bot, self._rated(waves_in)).rows(
                setting.prompts, count, setting.limit, name, in_pairs=setting.side_by_side
            )
        if rows:
            write_records(self._folder.asked(wave), rows)
        elif wave == 1:
            raise UserError("The bot wrote nothing new to rate. Give more --prompts.")
        return bool(rows)

    def _learn(self, wave: int, ratings: int, *, is_last: bool) -> None:
        state, folder, trained = self._state, self._folder, None
        with self._timed():
            rated = self._rated(wave)
            known = self._setting.knowing(self._bot, rated)
            if self._setting.can_train(known):
                state.minutes = state.minutes or self._minutes(wave, is_last=is_last)
                folder.save()
                began = time.monotonic()
                trained = self._setting.train(
                    self._bot, known, folder.model(wave), wave, state.minutes
                )
                state.training_seconds += time.monotonic() - began
            gain = error = None
            if trained and (state.improved or trained.learned_from):
                gain, error = outcome.watch(self._setting, state, folder.model(wave), rated)
            judge, steps = trained and trained.judge, trained and trained.rehearsal
            own = [
                row["rating"]
                for row in rows_in(folder.rated(wave))
                if "rating" in row and row["written_by"] == "bot"
            ]
            learned = Learned(
                ratings=ratings,
                own_rating=statistics.fmean(own) if own else None,
                correlation=judge.single_correlation if judge else None,
                has_pattern=bool(judge.trusted if judge else trained and trained.improved),
                improved=bool(trained and trained.learned_from),
                had_time=not steps or steps.stopped_by != "minutes",
                gain=gain,
                error=error,
            )
            state.tastes = judge.tastes_in_words() if judge else []
            state.waves, state.minutes = [*state.waves, learned], None
            state.models += [wave] * bool(trained)
        folder.drop_models(but={state.kept, *state.models[-1:]})
        log.info(account.forecast(state.waves) or "The bot is as it was.")

    def _minutes(self, wave: int, *, is_last: bool) -> float | None:
        """A share of the time that is left, after what proposing and testing are likely to take."""
        if not (total := self._setting.minutes):
            return None
        state, later = self._state, 0 if is_last else self._count - wave
        besides = (state.seconds - state.training_seconds) / wave
        left = total - (state.seconds + besides * (later + 0.5 + bool(self._setting.test))) / 60
        return round(max(left / (later + _LAST_SHARE * bool(later) or 1), _LEAST_SHARE * total), 3)

    def _test(self, raters: Raters) -> None:
        setting, folder = self._setting, self._folder
        if not folder.asked(TEST).exists() and not raters.is_closed:
            self._say("Writing both bots' replies for the blind test")
            with self._timed():
                rows = self._side("baseline", setting.start) + self._side("candidate", folder.path)
            if len({row["sample_id"] for row in rows}) > len(setting.test):  # Else none differs.
                write_records(folder.asked(TEST), rows)
        if folder.asked(TEST).exists():
            raters.open(TEST, setting.options.test_ratings)
            self._say("The blind test is being rated")
            raters.finish(TEST, setting.options.test_ratings)
        self._state.test_ratings = raters.spent(TEST) if folder.asked(TEST).exists() else 0
        folder.save()

    def _side(self, side: str, model: files.PathLike) -> list[Row]:
        setting = self._setting
        bot, prompts = setting.load(model), [record.prompt for record in setting.test]
        if (side, setting.against) == ("baseline", "prompted"):
            prompts = [with_hints(bot, setting.taught, prompt) for prompt in prompts]
        replies = blind_test.greedy(bot, prompts, setting.test_limit)
        return blind_test.side_rows(side, bot, setting.test, replies)

    def _say(self, doing: str) -> None:
        self._doing = doing
        log.info(f"{doing}.")
        files.write_text(self._folder.page, saved_page(self.page_values()))

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._state.seconds += time.monotonic() - began
        self._folder.save()
