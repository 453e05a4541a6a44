"""The training loop: several learners side by side, the best weights so far, and resumption."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from bpg_jax.errors import UserError
from bpg_jax.models.policy import Params
from bpg_jax.runtime import devices
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.terminal import progress as progress_bar
from bpg_jax.training.objective import Caution
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.steps import Learner, Totals
from bpg_jax.training.trainer import Trainer, zero_totals

Metrics = dict[str, float]


class Update(NamedTuple):
    learner: int
    batches: Sequence[np.ndarray]
    rates: Rates
    weight: float
    caution: Caution = Caution()


class Course(Protocol):
    """What to train on and how to judge it. Both follow from the round's number alone."""

    clock: str  # The metric that curves are drawn against.
    rounds: int

    def learners(self) -> list[Learner]: ...

    def updates(self, number: int) -> list[Update]: ...

    def judge(self, number: int, learners: list[Learner], totals: Totals) -> Metrics: ...

    def vet(self, number: int, trainable: Params) -> Metrics:
        """More metrics for a round that is about to be kept. They may change the choice."""

    def best(self, history: list[Metrics]) -> int | None:
        """The round to keep, or None for the starting model. A later choice is never earlier."""

    def is_hopeless(self, history: list[Metrics]) -> bool: ...


@dataclasses.dataclass
class Progress:
    updates: int = 0
    within_round: int = 0
    history: list[Metrics] = dataclasses.field(default_factory=list)


def follow(
    trainer: Trainer, course: Course, folder: RunFolder | None
) -> tuple[Params, list[Metrics]]:
    """The learners' averaged weights at the best round, and each round's metrics."""
    learners, kept, at = course.learners(), trainer.start, Progress()
    if folder and (saved := folder.restore((learners, kept))):
        (learners, kept), at = saved[0], Progress(**saved[1])
        learners = devices.replicate(learners)
    total = len(course.updates(0)) * course.rounds
    with progress_bar("training", total, done=at.updates) as bar:
        while len(at.history) < course.rounds and not course.is_hopeless(at.history):
            number = len(at.history)
            for index, *update in course.updates(number)[at.within_round :]:
                learners[index] = trainer.update(learners[index], *update)  # type: ignore[arg-type]
                at.updates, at.within_round = at.updates + 1, at.within_round + 1
                bar.total = max(bar.total, at.updates)
                bar.update()
                if folder and folder.wants_checkpoint(at.updates):
                    _require_finite(learners, at)
                    folder.checkpoint((learners, kept), dataclasses.asdict(at))
            _require_finite(learners, at)
            totals = functools.reduce(Totals.plus, [learner.totals for learner in learners])
            at.history.append(course.judge(number, learners, jax.device_get(totals)))
            at.within_round = 0
            learners = [x._replace(totals=devices.replicate(zero_totals())) for x in learners]
            if course.best(at.history) == number:
                averaged = jax.tree.map(_mean, *[learner.trainable for learner in learners])
                at.history[-1] |= course.vet(number, averaged)
                kept = averaged if course.best(at.history) == number else kept
            if folder:
                folder.write_metrics(at.history, course.clock)
        bar.total = bar.n
    return kept, at.history


def _mean(*arrays: Any) -> np.ndarray:
    return np.asarray(np.mean([np.asarray(array) for array in arrays], axis=0))


def _require_finite(learners: list[Learner], at: Progress) -> None:
    leaves = jax.tree.leaves([(x.totals.loss, x.trainable, x.critic) for x in learners])
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in leaves):
        raise UserError(
            f"The loss stopped being finite by update {at.updates}. The last good checkpoint, if "
            "one was due, is kept. Start again in a new --out with a lower --learning_rate."
        )


def in_groups(batches: list[np.ndarray], size: int) -> list[list[np.ndarray]]:
    return [batches[first : first + size] for first in range(0, len(batches), size)]
