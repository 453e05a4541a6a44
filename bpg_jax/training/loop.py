"""The training loop. What it teaches, and how that is checked, is a `Course`."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from bpg_jax.errors import UserError
from bpg_jax.models.policy import Params
from bpg_jax.runtime import devices, memory
from bpg_jax.runtime.budget import Budget
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.terminal import progress
from bpg_jax.training.pool import Update
from bpg_jax.training.steps import Learner
from bpg_jax.training.trainer import Trainer, zero_totals

Metrics = dict[str, float]
_ROUNDING = 1e-5  # Checks with the same replies tie, and the earlier one is kept.


class Lesson(NamedTuple):
    updates: Sequence[Update]
    metrics: Metrics  # A step that has none is recorded only when it is checked.
    sets_anchor: bool = False  # Whether later lessons are held near the weights that it leaves.


class Check(NamedTuple):
    score: float  # Higher is better.
    is_fit: bool  # To be kept, if no fit one scores higher.
    metrics: Metrics
    margin: float = 0.0  # By which it must beat the score of the weights kept so far.


class Course(Protocol):
    trainer: Trainer
    steps: int  # At most.
    checks: set[int]  # The steps that are checked, besides the last.
    patience: float  # Checks with no higher score, after which training stops.
    recency: float  # Step n has this over n as its share of the weights that are checked.

    def lesson(self, step: int, trainable: Params, anchor: Params) -> Lesson:
        """Steps count from 1. A lesson follows from the seed, its step and these weights."""

    def check(self, step: int, learner: Learner, kept: Params) -> Check:
        """On something that no lesson holds. `kept` has the best weights so far."""


@memory.shrinking
def run(course: Course, budget: Budget, folder: RunFolder | None) -> "State":
    trainer, state = course.trainer, State.resumed(course.trainer, folder)
    budget.resume(state.seconds)
    with progress("training", None if budget.minutes else course.steps, done=state.step) as bar:
        while not state.stopped_by:
            state.step, updates_before = state.step + 1, state.updates
            lesson = course.lesson(state.step, state.learner.trainable, state.anchor)
            for update in lesson.updates:
                state.learner = trainer.update(state.learner, update)
            state.updates += len(lesson.updates)

            if state.step == course.steps or budget.ends_after(state.step):
                state.stopped_by = "rounds" if state.step == course.steps else "minutes"
            is_checked = state.step in course.checks or bool(state.stopped_by)
            if lesson.metrics or is_checked:
                state.record(lesson.metrics)
                share = min(course.recency / state.step, 1)
                state.average = trainer.change.blend(state.average, state.learner.trainable, share)
            if lesson.sets_anchor:
                state.anchor = state.average
            if is_checked:
                candidate = state.learner._replace(trainable=devices.replicate(state.average))
                state.select(course.check(state.step, candidate, state.kept), course.patience)

            if folder and is_checked:
                folder.write_metrics(state.history)
            if folder and folder.wants_checkpoint(state.updates, updates_before):
                state.save(folder, budget.seconds)
            bar.update()
        bar.total = bar.n
    return state


@dataclasses.dataclass
class State:
    """All that a checkpoint holds. Past the first four fields it is JSON."""

    learner: Learner
    average: Params  # Of the learner's recent weights, which evens out the optimiser's noise.
    anchor: Params  # At first, the start's weights.
    kept: Params  # The best fit weights so far: the same, at first.
    step: int = 0
    updates: int = 0
    seconds: float = 0.0
    stopped_by: str = ""  # "rounds", "minutes" or "no gain"
    history: list[Metrics] = dataclasses.field(default_factory=list)

    @property
    def checks(self) -> list[Metrics]:
        return [row for row in self.history if "score" in row]

    @property
    def best(self) -> Metrics | None:
        """The check whose weights are kept."""
        return next((row for row in reversed(self.checks) if row["kept"]), None)

    def select(self, check: Check, patience: float) -> None:
        """Keeps the best weights that are fit, and stops once going further buys nothing."""
        best, margin = self.best, check.margin + _ROUNDING
        is_kept = check.is_fit and (not best or check.score > best["score"] + margin)
        self.history[-1] |= check.metrics | {"score": check.score, "kept": int(is_kept)}
        if is_kept:
            self.kept = self.average
        scores = np.array([row["score"] for row in self.checks])
        highest = np.argmax(scores >= scores.max() - _ROUNDING)
        if len(scores) - 1 - highest >= patience:
            self.stopped_by = self.stopped_by or "no gain"

    def record(self, metrics: Metrics) -> None:
        """Adds a row to the history, for the updates since the last."""
        self._require_finite()
        totals = jax.device_get(self.learner.totals)
        updates = self.updates - (self.history[-1]["updates"] if self.history else 0)
        row = {"step": self.step, "updates": self.updates, "loss": float(totals.loss) / updates}
        if totals.tokens:
            row["ratio_mean"] = float(totals.ratios / totals.tokens)
            row["ratio_max"] = float(totals.ratio_max)
            row["clipped_fraction"] = float(totals.clipped / totals.tokens)
        self.history.append(row | metrics)
        self.learner = self.learner._replace(totals=devices.replicate(zero_totals()))

    @classmethod
    def resumed(cls, trainer: Trainer, folder: RunFolder | None) -> "State":
        """The folder's latest state or, where it has none, the first."""
        start = trainer.change.start
        first = folder.earlier_weights(start) if folder else start
        arrays = trainer.new_learner(first), first, first, start
        if not folder or (saved := folder.restore(arrays)) is None:
            return cls(*arrays)
        (learner, *weights), rest = saved
        return cls(devices.replicate(learner), *weights, **rest)

    def save(self, folder: RunFolder, seconds: float) -> None:
        self._require_finite()
        rest = dict(list(vars(self).items())[4:]) | {"seconds": seconds}
        # The copy is for the thread that writes it.
        folder.checkpoint((self.learner, self.average, self.anchor, self.kept), copy.deepcopy(rest))

    def _require_finite(self) -> None:
        learner = self.learner
        leaves = jax.tree.leaves((learner.totals.loss, learner.trainable, learner.critic))
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in leaves):
            raise UserError(
                f"The loss stopped being finite by update {self.updates}. Any good checkpoint is "
                "kept. Start again in a new --out with a lower --learning_rate."
            )
