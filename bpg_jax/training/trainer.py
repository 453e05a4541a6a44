"""Takes a learner through experience. One trainer serves every model and every method."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from bpg_jax.data.batching import Packed
from bpg_jax.inference.features import FeatureCache
from bpg_jax.inference.scoring import make_batch
from bpg_jax.models.policy import Params
from bpg_jax.runtime import devices
from bpg_jax.training import steps
from bpg_jax.training.change import Change
from bpg_jax.training.critic import CriticSetup, initial_critic
from bpg_jax.training.experience import Experience
from bpg_jax.training.losses import LossSettings, Objective, Targets
from bpg_jax.training.optimiser import Rates, make_optimiser
from bpg_jax.training.steps import Learner, Minibatch, Totals


class Weighting(NamedTuple):
    """How much each kind of row counts in an update."""

    every_row: float = 1.0
    unrated: float = 1.0  # The weight of unrated rows' likelihood.
    known_power: float = 1.0  # The power that ratios take where q is known,
    guessed_power: float = 1.0  # and where it is a guess.
    guessed_anchor: float = 0.0  # The weight of those last rows' likelihood.


class Update(NamedTuple):
    """One step of the optimiser, on the sum of the batches' losses."""

    batches: Sequence[np.ndarray]
    rates: Rates
    weighting: Weighting


class Trainer:
    def __init__(
        self,
        change: Change,
        objective: Objective,
        settings: LossSettings,
        *,
        critic: CriticSetup | None = None,
        penalised: bool = False,
    ) -> None:
        self.change = change
        self.program = steps.Program(change.base.policy, objective, change.train_all)
        start = change.start if penalised else None
        self.constants = devices.replicate(steps.Constants(change.frozen, start, settings, critic))

    def new_learner(self, trainable: Params | None = None) -> Learner:
        """By default, at the base's own weights."""
        start, setup = self.change.start if trainable is None else trainable, self.constants.critic
        shapes = jax.eval_shape(make_optimiser(self.change.roles, Rates(0.0), None).init, start)
        state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)  # Adam starts at 0.
        copy = jax.tree.map(np.array, start)  # Steps overwrite their input.
        critic = setup and initial_critic(setup, self.constants.settings.mean_reward)
        return devices.replicate(Learner(copy, state, critic, zero_totals()))

    def update(
        self, learner: Learner, experience: Experience, cache: FeatureCache | None, update: Update
    ) -> Learner:
        program, constants, pending = self.program, self.constants, None
        batches = (
            minibatch(experience, cache, _pack(experience, rows), update.weighting)
            for rows in update.batches
        )
        for data in itertools.islice(batches, len(update.batches) - 1):
            learner, pending = steps.accumulate(program, learner, pending, constants, data)
        return steps.update(program, learner, pending, constants, next(batches), update.rates)

    def warm_critic(
        self,
        learner: Learner,
        experience: Experience,
        cache: FeatureCache | None,
        rows: np.ndarray,
        weighting: Weighting,
    ) -> Learner:
        """A pass of the critic alone."""
        for batch in experience.tokens.batches(rows):
            data = minibatch(experience, cache, _pack(experience, batch), weighting)
            critic = steps.update_critic(self.program, learner, self.constants, data)
            learner = learner._replace(critic=critic)
        return learner

    def predict(
        self, learner: Learner, experience: Experience, cache: FeatureCache | None, rows: np.ndarray
    ) -> np.ndarray:
        """[2, tokens]: each token's log-prob and value in `rows`, and 0 in the other rows."""
        results = np.zeros((2, len(experience.tokens.replies.ids)), np.float32)
        for batch in experience.tokens.batches(rows):
            packed = _pack(experience, batch)
            data = minibatch(experience, cache, packed, Weighting())
            outputs = steps.predict(self.program, learner, self.constants, data)
            for output, result in zip(outputs, results, strict=True):
                packed.replies.store(output, into=result)
        return results


def minibatch(
    experience: Experience, cache: FeatureCache | None, packed: Packed, weighting: Weighting
) -> Minibatch:
    """The rows of `packed`, on the devices."""
    rows, tokens = packed.rows, packed.replies.indexes
    rated = (rows >= 0) & (rows < experience.rated)
    guessed = _take(experience.sources, rows, "") == "starting_model"
    weights = np.where(rows < 0, 0, weighting.every_row)
    imitation = weighting.unrated * _take(experience.emphasis, rows - experience.rated, 1)
    targets: list = [
        _take(experience.rewards, rows, 0),
        rated * weights,
        np.where(rated, guessed * weighting.guessed_anchor, imitation) * weights,
        np.where(guessed, weighting.guessed_power, weighting.known_power),
        _take(experience.temperatures, rows, 1),
        _take(experience.behaviour, tokens, 0),
        _take(experience.start, tokens, 0),
    ]
    batch, features = make_batch(experience.tokens, packed), cache and cache.take(packed)
    rounded = Targets._make(target.astype(np.float32) for target in targets)
    return devices.shard(Minibatch(batch, features, rounded))


def zero_totals() -> Totals:
    return Totals._make(np.zeros((), np.float32) for _ in Totals._fields)


def _pack(experience: Experience, rows: np.ndarray) -> Packed:
    return experience.tokens.pack(rows, devices.count())


def _take(values: np.ndarray, indexes: np.ndarray, fill: object) -> np.ndarray:
    """`values[indexes]`, with `fill` for the unrated rows or tokens that lie past its end."""
    if not len(values):
        return np.full(indexes.shape, fill)
    return np.where(indexes < len(values), values.take(indexes, mode="clip"), np.array(fill))
