"""The default course: imitate the best replies in hand, then RL on the bot's own fresh ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.batching import shuffled
from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Prompt, Record
from bpg_jax.inference.readings import read
from bpg_jax.inference.sampling import Reply
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.policy import Model, Params
from bpg_jax.models.sources import fingerprint
from bpg_jax.runtime.plan import BATCH, PASSES, PROMPTS
from bpg_jax.terminal import log
from bpg_jax.training.advantages import Settings, relative
from bpg_jax.training.change import Change
from bpg_jax.training.critic import critic_setup
from bpg_jax.training.drawing import Drawer, Drawn, lengths_of
from bpg_jax.training.imitation import Imitation, best_rows
from bpg_jax.training.loop import Check, Lesson
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.pool import Entry, Update, entries_of, in_groups, settling
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rewards import Reward
from bpg_jax.training.steps import Learner
from bpg_jax.training.trainer import Trainer
from bpg_jax.training.vetting import Vetting

REPLIES = 4  # To each of a step's prompts.
_MOST_REPEATS = 4  # Of a few imitated replies in an epoch, which would else make too few updates.
_SPACING = 7  # Imitated replies between two reminders.
_CAUTION = 1.0  # Standard errors by which a gain must be over 0,
_MARGIN = 0.3  # and over that of the weights kept so far, which moved less.
_MOST_STEPS = 500
_GENTLE_PULL = 0.025  # The most that a nat of distance may cost for RL to take full steps.
_USUAL_WIDTH = 400  # The step size is --learning_rate at this width, and falls as a model widens.


class _Tempo(NamedTuple):
    most_imitated: int  # Of the best, where the examples have no copies to join them.
    epoch: int  # Replies, which repeats make up.
    imitation_rate: float  # Times the usual step size. Imitation has no noisy reward to fear.
    reward_rate: float
    momentum: float
    recency: float  # As in `Course`.
    settles: bool  # Whether imitation's step size falls toward 0 over its second half.


# With one pass, a run has only dozens of updates. So it imitates a choicer few, each update goes
# further, a gradient does not push on for much of the run, and more of the run is averaged.
# With such long steps, imitation's last batch would decide which kind of reply the bot favours.
_STEADY, _BRISK = _Tempo(256, 256, 1, 1, 0.9, 6, False), _Tempo(64, 128, 2, 1.4, 0.6, 3, True)


class Practice:
    """A step draws replies, rewards them, and makes a few updates. The first may only imitate."""

    patience = 3.0

    def __init__(
        self,
        change: Change,
        reward: Reward,
        prompts: Sequence[Record],
        vetting: Vetting,
        recipe: Recipe,
        *,
        candidates: Examples,
        written: Examples,
        varied: Examples,
        unrated: Examples,
        outside: list[Entry],
        cache_gb: float,
    ) -> None:
        """It imitates the `written`, `varied` copies, and `candidates` that beat its replies."""
        self._reward, self.vetting, self._recipe, start = reward, vetting, recipe, change.base
        self._prompts, self._ids = prompts, encode_for(start, prompts).prompts
        self._batch_size, self._breadth = recipe.batch_size or BATCH, recipe.step_prompts or PROMPTS
        self._passes = recipe.passes or PASSES
        tempo = _STEADY if self._passes > 1 else _BRISK
        self.recency, self._settles = tempo.recency, tempo.settles
        # A bot that ratings have already moved has no new manner to pick up from a few replies.
        is_first = change.origin is change.start
        asked, others = self._ids + vetting.ids, [entry.prompt for entry in outside]
        self._drawer = Drawer(change, asked, vetting.max_tokens, self._batch_size, others)
        self._before, self._outside = self._read(vetting.before), outside
        self._checked = {fingerprint(change.start): self._before}

        def entries(examples: Examples) -> list[Entry]:
            if not examples:
                return []
            tokens = self._drawer.packer(examples.prompts, examples.replies)
            return entries_of(start, tokens, change.cacheable(cache_gb), imitation=1)

        most = 3 * tempo.epoch // 4 if varied else tempo.most_imitated // (1 if is_first else 2)
        best, worths = self._best(change.first_model, candidates, most)
        varied = varied.take(range(len(varied))[: tempo.epoch - len(best)])  # They fill the epoch.
        imitated = entries(chosen := best + written + varied)
        self._imitated_prompts = {record.prompt for record in chosen.records}
        self._imitation = Imitation(
            best=imitated[: len(best)],
            worths=worths,
            written=imitated[len(best) : len(best) + len(written)],
            varied=imitated[len(best) + len(written) :],
            unrated=entries(unrated),
            ml_weight=recipe.ml_weight,
        )
        # A few replies do not show what is usual, so the bot's own make up their number.
        self._usual = [*self._imitation.models, *self._before.examples.replies[len(imitated) :]]
        # Once the bot knows the written replies by heart, further updates would wash them out.
        repeats = round(tempo.epoch / (2 if written else 1) / max(len(imitated), 1))
        self._repeats = int(np.clip(repeats, 1, _MOST_REPEATS if is_first else 1))
        self.steps = recipe.rounds or _MOST_STEPS
        self.checks = {round(1.6**power) for power in range(4, 40)} | ({1} if imitated else set())

        greedy = self._before.entries(np.zeros(len(vetting.ids)))
        length = float(lengths_of([x.reply for x in imitated or greedy]).mean())
        critic = critic_setup(start, greedy, 0.5) if recipe.critic == "gtd" else None
        settings = Settings(length, recipe.lam, recipe.clip)
        self.trainer = Trainer(change, recipe.compiled, settings, critic=critic)
        width = start.policy.output_layer(start.params).kernel.shape[1]
        # The logit scale stays as it is: a sharper bot would explore less.
        rate = recipe.learning_rate * _USUAL_WIDTH / max(width, 64)
        # Adam's steps are as long however faint the reward, and would overshoot a near optimum.
        stride = min(_GENTLE_PULL / reward.distance_cost, 1)
        self._imitation_rates, self._rates = (
            Rates(times * share * rate, share * recipe.bias_learning_rate, momentum=tempo.momentum)
            for times, share in ((tempo.imitation_rate, 1), (tempo.reward_rate, stride))
        )

    def lesson(self, step: int, trainable: Params, anchor: Params) -> Lesson:
        recipe, reward, imitation = self._recipe, self._reward, self._imitation
        chance = np.random.default_rng([recipe.seed, step])
        if step == 1 and imitation:
            entries, reminders = imitation.epoch(chance), imitation.reminders(chance)
            passes = self._repeats * recipe.epochs
            updates = self._updates(entries, passes, self._imitation_rates, chance, reminders)
            updates = settling(updates) if self._settles else updates
            # A pull toward the start would undo whatever this teaches that the reward cannot see.
            return Lesson(updates, {"imitated": len(imitation)}, sets_anchor=True)

        rows = np.repeat(self._asked(step), REPLIES)
        asked = [self._prompts[row] for row in rows], [self._ids[row] for row in rows]
        drawn = self._drawer.draw(
            trainable, *asked, reward.temperature, int(chance.integers(2**31))
        )

        groups = np.arange(len(rows)) // REPLIES
        ratings, terms = reward.terms(drawn, groups, self._usual)
        distances = drawn.moved(anchor)
        terms["distance"] = -reward.distance_cost * recipe.penalty * distances
        # A critic is its own baseline, so it is given rewards relative to the whole step's.
        siblings = groups if recipe.critic == "group" else np.zeros_like(groups)
        rewards = relative(np.sum(list(terms.values()), axis=0), siblings)

        metrics = {
            "reward": _mean(ratings),
            **{f"reward/{name}": _mean(values) for name, values in terms.items()},
            "distance": _mean(distances),
            "length": _mean(lengths_of(drawn.examples.replies)),
        }
        entries = drawn.entries(rewards) + imitation.beside(len(rows), metrics["reward"], chance)
        return Lesson(self._updates(entries, self._passes, self._rates, chance), metrics)

    def check(self, step: int, learner: Learner, kept: Params) -> Check:
        vetting = self.vetting
        replies = vetting.replies(learner.trainable)
        after = self._read(replies)
        gain, error = self._reward.gain(self._before, after)
        # Doubt about the start's replies has no bearing on which of two later bots is better.
        best = self._checked.get(fingerprint(kept)) or self._read(vetting.replies(kept))
        margin = _MARGIN * self._reward.gain(best, after)[1]
        self._checked = {fingerprint(kept): best, fingerprint(learner.trainable): after}
        broke_down, assured = bool(vetting.alarms(replies)), gain - _CAUTION * error
        log.info(f"Step {step}: held-back prompts gain {gain:.2g}, give or take {error:.1g}.")
        metrics = {"gain": gain, "gain_error": error, "broke_down": int(broke_down)}
        score = assured - self._reward.sameness(after, self._usual)
        return Check(score, assured > 0 and not broke_down, metrics, margin)

    def practised(self, steps: int) -> set[Prompt]:
        """The prompts that the first few steps trained on."""
        rows = {row for step in range(1, steps + 1) for row in self._asked(step)}
        return {self._prompts[row].prompt for row in rows} | self._imitated_prompts

    def _read(self, replies: Sequence[Reply]) -> Drawn:
        """Replies to the held-back prompts."""
        return self._drawer.read(self.vetting.records, self.vetting.ids, replies)

    def _asked(self, step: int) -> np.ndarray:
        """The step's prompts, from an order that is shuffled anew each time all have been used."""
        count, breadth = len(self._prompts), self._breadth
        laps, places = np.divmod(np.arange((step - 1) * breadth, step * breadth), count)
        orders = {lap: shuffled(np.arange(count), self._recipe.seed, lap) for lap in set(laps)}
        return np.array([orders[lap][place] for lap, place in zip(laps, places, strict=True)])

    def _best(self, reader: Model, candidates: Examples, most: int) -> tuple[Examples, np.ndarray]:
        """Those worth imitating, and their ratings."""
        if not candidates:
            return candidates, np.zeros(0)
        readings, held = read(reader, candidates), {x.prompt for x in self.vetting.records}
        worths = self._reward.assured(candidates, readings)
        bar = _mean(self._reward.assured(self._before.examples, self._before.readings))
        usable = (worths > bar) & [x.finished and x.prompt not in held for x in candidates.records]
        rows = best_rows(worths, readings.states[:, 0])
        rows = rows[usable[rows]][:most]
        return candidates.take(rows), worths[rows]

    def _updates(
        self,
        entries: list[Entry],
        passes: int,
        rates: Rates,
        chance: np.random.Generator,
        reminders: Sequence[Entry] = (),
    ) -> list[Update]:
        """After every few entries come the next of the `reminders`, and a reply to be kept."""
        # Replies to one prompt stay together: they are each other's baseline, and share its work.
        groups = np.unique([x.prompt.tobytes().hex() for x in entries], return_inverse=True)[1]
        places = (chance.permutation(len(entries))[groups] for _ in range(passes))
        order = np.concatenate([np.argsort(each, kind="stable") for each in places])
        outside = [self._outside[row] for row in chance.permutation(len(self._outside))]
        for turns in filter(None, (reminders, outside)):
            gaps = np.arange(0, len(order), _SPACING)
            order = np.insert(order, gaps, len(entries) + np.arange(len(gaps)) % len(turns))
            entries = [*entries, *turns]
        tokens = self._drawer.packer([x.prompt for x in entries], [x.reply for x in entries])
        batches, room = tokens.batches(order), tokens.room
        if len(batches) > passes and 2 * len(batches[-1]) < len(batches[0]):
            batches.pop()  # It would cost as much as a full one, and its replies have been seen.
        moves = in_groups(batches, self._recipe.accumulate)
        taken = ([[entries[row] for row in rows] for rows in move] for move in moves)
        return [Update(each, room, rates, 1 / self._batch_size) for each in taken]


def _mean(values: np.ndarray) -> float:
    """Of those that are known."""
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else 0.0
