"""Takes learners through a dataset. One trainer serves every model and every method."""

import dataclasses
import itertools
from collections.abc import Sequence

import jax
import numpy as np

from bpg_jax.data.batching import Packer
from bpg_jax.models.folder import fingerprint
from bpg_jax.models.policy import Model, Params
from bpg_jax.runtime import devices
from bpg_jax.training import steps
from bpg_jax.training.critic import critic_setup, initial_critic
from bpg_jax.training.dataset import Dataset
from bpg_jax.training.objective import Caution, Knobs, Objective
from bpg_jax.training.optimiser import Rates, make_optimiser, merge, roles_of, split
from bpg_jax.training.steps import Learner, Totals

_CRITIC_SAMPLE = 10_000  # Tokens.


class Trainer:
    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        objective: Objective,
        knobs: Knobs,
        *,
        train_all: bool = False,
        penalised: bool = False,
        packer: Packer | None = None,
    ) -> None:
        """`packer` shapes the updates' batches, where they differ from the dataset's own."""
        self.model, self.dataset, self._packer = model, dataset, packer or dataset.packer
        self.plan = steps.Plan(model.policy, objective, train_all)
        self._roles = roles_of(model.policy, model.params, train_all=train_all)
        self.start, frozen = split(model.params, self._roles)
        fixed = steps.Fixed(frozen, self.start if penalised else None, knobs, None)
        self.fixed = devices.replicate(fixed)

    def new_learner(self) -> Learner:
        optimiser = make_optimiser(self._roles, Rates(0.0), None)
        shapes = jax.eval_shape(optimiser.init, self.start)
        state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)  # Adam starts at 0.
        trainable = jax.tree.map(np.array, self.start)  # A copy: steps overwrite their input.
        critic = self.fixed.critic and initial_critic(
            self.fixed.critic, self.fixed.knobs.mean_reward
        )
        return devices.replicate(Learner(trainable, state, critic, zero_totals()))

    def prepare_critic(self, rows: np.ndarray) -> None:
        """Scales the critic's features by those of the first of `rows`. Later learners have one."""
        sample: list[np.ndarray] = []
        for packed, features in self.dataset.features(rows):
            used = np.asarray(features.reply)[packed.replies.used]
            sample.append(np.asarray(self.model.policy.critic_features(used)))  # type: ignore[arg-type]
            if sum(map(len, sample)) >= _CRITIC_SAMPLE:
                break
        setup = critic_setup(np.concatenate(sample), float(self.fixed.knobs.mean_reward))
        self.fixed = self.fixed._replace(critic=devices.replicate(setup))

    def warm_critic(self, learner: Learner, rows: np.ndarray) -> Learner:
        for batch in self.dataset.packer.batches(rows):
            feed = self.dataset.feed(self.dataset.pack(batch))
            learner = learner._replace(
                critic=steps.update_critic(self.plan, learner, self.fixed, feed)
            )
        return learner

    def batches(self, order: np.ndarray) -> list[np.ndarray]:
        return self._packer.batches(order)

    def update(
        self,
        learner: Learner,
        batches: Sequence[np.ndarray],
        rates: Rates,
        weight: float,
        caution: Caution = Caution(),
    ) -> Learner:
        """One step of the optimiser on the sum of `batches`' losses, each row's times `weight`."""
        pending = None
        feeds = (
            self.dataset.feed(self._packer.pack(rows, devices.count()), weight, caution)
            for rows in batches
        )
        for feed in itertools.islice(feeds, len(batches) - 1):
            learner, pending = steps.accumulate(self.plan, learner, pending, self.fixed, feed)
        return steps.update(self.plan, learner, pending, self.fixed, next(feeds), rates)

    def predict(
        self, learners: Sequence[Learner], parts: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Per-token log-probs and values, each learner's for its own rows, and 0 for the rest."""
        results = np.zeros((2, len(self.dataset.start)), np.float32)
        for learner, rows in zip(learners, parts, strict=True):
            for batch in self.dataset.packer.batches(rows):
                packed = self.dataset.pack(batch)
                outputs = steps.predict(self.plan, learner, self.fixed, self.dataset.feed(packed))
                for output, result in zip(outputs, results, strict=True):
                    packed.replies.store(output, into=result)
        return results[0], results[1]

    def model_with(self, trainable: Params) -> Model:
        params = merge(devices.replicate(trainable), self.fixed.frozen)
        return dataclasses.replace(self.model, params=params, name=fingerprint(params))


def zero_totals() -> Totals:
    return Totals._make(np.zeros((), np.float32) for _ in Totals._fields)
