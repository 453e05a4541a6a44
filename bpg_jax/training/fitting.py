"""Making a round of updates, from wherever an interrupted run had got to."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import numpy as np
from tqdm import tqdm

from bpg_jax.errors import UserError
from bpg_jax.inference.features import FeatureCache
from bpg_jax.models.policy import Params
from bpg_jax.runtime import devices
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.training.experience import Experience
from bpg_jax.training.steps import Learner, Totals
from bpg_jax.training.trainer import Trainer, Update, zero_totals

Metrics = dict[str, float]


@dataclasses.dataclass
class RunState:
    """All that a checkpoint holds. A round's updates follow from the seed and its number."""

    ARRAYS: ClassVar[tuple[str, ...]] = ("learners", "kept")  # The other fields are JSON.
    STAGE: ClassVar[str] = "checkpoints"

    learners: list[Learner]
    kept: Params  # The best weights so far.
    updates: int = 0
    within_round: int = 0
    history: list[Metrics] = dataclasses.field(default_factory=list)  # A row for each epoch.

    def resumed(self, folder: RunFolder | None) -> Self:
        """The folder's latest state or, where it has none, this one."""
        if not folder or (saved := folder.restore(self._arrays(), self.STAGE)) is None:
            return self
        arrays = dict(zip(self.ARRAYS, saved[0], strict=True))
        return type(self)(
            **arrays | {"learners": devices.replicate(arrays["learners"])}, **saved[1]
        )

    def save(self, folder: RunFolder) -> None:
        require_finite(self.learners, self.updates)
        rest = {name: value for name, value in vars(self).items() if name not in self.ARRAYS}
        folder.checkpoint(self._arrays(), copy.deepcopy(rest), self.STAGE)  # Saving takes a while.

    def _arrays(self) -> tuple[Params, ...]:
        return tuple(getattr(self, name) for name in self.ARRAYS)


def fit(
    trainer: Trainer,
    experience: Experience,
    cache: FeatureCache | None,
    updates: Sequence[tuple[int, Update]],
    state: RunState,
    folder: RunFolder | None = None,
    bar: tqdm | None = None,
) -> Totals:
    """Advances `state` through the rest of `updates`, each of which names its learner.

    Returns the round's totals over all learners.
    """
    learners = state.learners
    for index, update in updates[state.within_round :]:
        learners[index] = trainer.update(learners[index], experience, cache, update)
        state.updates, state.within_round = state.updates + 1, state.within_round + 1
        if bar is not None:
            bar.total = max(bar.total, state.updates)
            bar.update()
        if folder and folder.wants_checkpoint(state.updates, state.updates - 1):
            state.save(folder)
    require_finite(learners, state.updates)
    totals = jax.device_get(functools.reduce(Totals.plus, [x.totals for x in learners]))
    state.learners = [x._replace(totals=devices.replicate(zero_totals())) for x in learners]
    state.within_round = 0
    return totals


def require_finite(learners: Sequence[Learner], updates: int) -> None:
    leaves = jax.tree.leaves([(x.totals.loss, x.trainable, x.critic) for x in learners])
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in leaves):
        raise UserError(
            f"The loss stopped being finite by update {updates}. The last good checkpoint, if "
            "one was due, is kept. Start again in a new --out with a lower --learning_rate."
        )


def in_groups(batches: list[np.ndarray], size: int) -> list[list[np.ndarray]]:
    return [batches[first : first + size] for first in range(0, len(batches), size)]
