"""People as the raters of `improve`: one page, and one link each, for every wave and the test."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable
from typing import Any

from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.jobs.collect import print_links
from bpg_jax.jobs.waves.folder import TEST, WaveFolder
from bpg_jax.jobs.waves.raters import items_of, records_of
from bpg_jax.rating.blind import Terms
from bpg_jax.rating.collecting import results
from bpg_jax.rating.collecting.dealing import Plan
from bpg_jax.rating.collecting.opening import open_round
from bpg_jax.rating.collecting.options import CollectOptions
from bpg_jax.rating.collecting.round import Round
from bpg_jax.rating.collecting.server import listen, serving
from bpg_jax.rating.collecting.site import Site
from bpg_jax.rating.collecting.wave import Wave

_USUAL_OVERLAP = 0.1  # Less than `collect` takes, since it comes out of the same budget.
_FAREWELL = 2.0  # Seconds for which the page stays up, so that the last to answer is thanked.


@dataclasses.dataclass
class People:
    """The page goes up with the first wave, and stays up until `stack` is closed."""

    folder: WaveFolder
    terms: Terms
    options: CollectOptions
    progress: Callable[[], dict[str, Any]]
    stack: contextlib.ExitStack
    echo: bool
    work_meanwhile = True

    def __post_init__(self) -> None:
        self._round: Round | None = None
        self._waves: dict[int | str, Wave] = {}

    @property
    def is_closed(self) -> bool:
        return bool(self._round and self._round.is_closed)

    def replies_for(self, ratings: int) -> int:
        panel = self._round.active if self._round else self.options.panel
        is_alone = (len(panel) if isinstance(panel, list) else panel) == 1
        questions = ratings if is_alone else max(int(ratings / (1 + self._overlap)), 1)
        return questions * (1 + self.options.side_by_side)

    def open(self, wave: int | str, ratings: int) -> None:
        plan = self._plan(wave, ratings)
        current = self._round or self._serve(self._plan(1, ratings))
        with current.lock:
            if not current.is_closed or any(
                x.fingerprint == plan.fingerprint for x in current.waves
            ):
                self._waves[wave] = current.add_wave(plan)

    def finish(self, wave: int | str, ratings: int, *, now: bool = False) -> None:
        current, opened, path = self._round, self._waves.get(wave), self.folder.rated(wave)
        if path.exists():
            return
        if not current or not opened:  # The organiser closed everything before it was dealt.
            write_records(path, [])
            return
        # Setting a rater aside has their questions asked again, which the budget may not cover.
        while not (now or opened.is_over or self.spent(wave) >= ratings):
            if not self._server.is_alive():
                raise UserError("The rating page stopped. The same command resumes.")
            time.sleep(0.1)
        with current.lock:
            current.record("use", wave=opened.number)
            rows = results.wave_rows(current, opened, {"all": records_of(self.folder, wave)})
        write_records(path, results.without_skips(rows["all"]))

    def spent(self, wave: int | str) -> int:
        if not self._round or not (opened := self._waves.get(wave)):
            return 0
        with self._round.lock:
            answers = (x for own in opened.answers.values() for x in own.values())
            return sum(given.value is not None for given in answers)

    def thank(self) -> None:
        if self._round and not self._round.is_closed:
            self._round.close()
            time.sleep(_FAREWELL)

    @property
    def _overlap(self) -> float:
        return _USUAL_OVERLAP if self.options.overlap is None else self.options.overlap

    def _plan(self, wave: int | str, ratings: int) -> Plan:
        """As many prompts go to a second rater as the ratings to spare allow."""
        items = items_of(self.folder, wave, self.options.seed)
        plan = Plan(items, self.options.side_by_side, is_blind=wave == TEST)
        sizes = [len(group) for group in plan.questions]
        doubled = sum(total <= ratings - sum(sizes) for total in itertools.accumulate(sizes))
        affordable = max(doubled - 0.5, 0) / max(len(sizes), 1)  # Dealing rounds up.
        return dataclasses.replace(plan, overlap=min(affordable, self._overlap))

    def _serve(self, first: Plan) -> Round:
        path, enter = str(self.folder.work / "ratings.sqlite"), self.stack.enter_context
        self._round, _ = enter(open_round(path, self.terms, first, self.options.panel))
        listener = enter(listen(self._round, self.options))
        site = Site(self._round, progress=self.progress)
        self._server = enter(serving(site, listener, self.options))
        print_links(site, self.echo)
        return self._round
