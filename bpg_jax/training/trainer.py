"""Takes a learner through entries. One trainer serves every model and every method."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from bpg_jax.data.batching import Packed, Room
from bpg_jax.inference.features import packed_features
from bpg_jax.inference.footprint import part_of
from bpg_jax.inference.scoring import make_batch
from bpg_jax.models.policy import Params
from bpg_jax.runtime import devices, memory
from bpg_jax.training import steps
from bpg_jax.training.advantages import Settings
from bpg_jax.training.change import Change
from bpg_jax.training.critic import CriticSetup, initial_critic
from bpg_jax.training.footprint import learned_at_once
from bpg_jax.training.optimiser import Rates, make_optimiser
from bpg_jax.training.pool import Entry, Update, packer_of
from bpg_jax.training.steps import Learner, Method, Minibatch, Targets, Totals


class Trainer:
    def __init__(
        self,
        change: Change,
        method: Method,
        settings: Settings,
        *,
        critic: CriticSetup | None = None,
        penalised: bool = False,
    ) -> None:
        self.change = change
        self.program = steps.Program(change.base.policy, method, change.train_all)
        origin = change.origin if penalised else None
        self.constants = devices.replicate(steps.Constants(change.frozen, origin, settings, critic))
        self._tokens_at_once = learned_at_once(change.base, train_all=change.train_all)
        # One part's scratch memory seldom fits in the hole that the last one left.
        self._tidies = change.base.is_large and devices.is_cpu()

    def new_learner(self, trainable: Params | None = None) -> Learner:
        """By default, at the base's own weights."""
        start, setup = self.change.start if trainable is None else trainable, self.constants.critic
        shapes = jax.eval_shape(make_optimiser(self.change.roles, Rates(0.0), None).init, start)
        state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)  # Adam starts at 0.
        critic = setup and initial_critic(setup, self.constants.settings.mean_reward)
        return devices.replicate(Learner(_copied(start), state, critic, zero_totals()))

    def update(self, learner: Learner, update: Update) -> Learner:
        """A batch that is too large for the memory goes through in parts, to the same effect."""
        program, constants, pending = self.program, self.constants, None
        room = part_of(update.room, self._tokens_at_once)
        for number, entries in enumerate(update.batches, 1):
            parts = [entries] if room == update.room else _cut(entries, room)
            # A critic learns once a batch, so each part starts from the same one.
            first, critics = _copied(learner.critic) if len(parts) > 1 else None, []
            for part in parts:
                if first:
                    learner = learner._replace(critic=devices.replicate(_copied(first)))
                if self._tidies:
                    jax.block_until_ready(learner)
                    memory.release()
                data, _ = minibatch(part, room, update.weight)
                if number == len(update.batches) and part is parts[-1]:
                    learner = steps.update(program, learner, pending, constants, data, update.rates)
                else:
                    learner, pending = steps.accumulate(program, learner, pending, constants, data)
                critics += [_copied(learner.critic)] if first else []
            if first:
                learner = learner._replace(critic=devices.replicate(_mean(critics, parts)))
        return learner

    def predict(self, learner: Learner, entries: Sequence[Entry], room: Room) -> list[np.ndarray]:
        """For each entry, [2, T]: its tokens' log-probs and values."""
        results, room = {}, part_of(room, self._tokens_at_once)
        for rows in packer_of(entries, room).in_order():
            data, packed = minibatch([entries[row] for row in rows], room)
            outputs = np.stack(steps.predict(self.program, learner, self.constants, data), axis=2)
            is_real = packed.rows >= 0
            for row, output in zip(rows[packed.rows[is_real]], outputs[is_real], strict=True):
                results[row] = output[:, : len(entries[row].reply)]
        return [results[row] for row in range(len(entries))]


def minibatch(entries: Sequence[Entry], room: Room, weight: float = 1) -> tuple[Minibatch, Packed]:
    """Entries that fit in `room`, on the devices."""
    tokens = packer_of(entries, room)
    packed = tokens.pack(np.arange(len(entries)), devices.count())

    def behaviour_of(row: int) -> np.ndarray:
        entry = entries[row]
        return np.zeros(len(entry.reply)) if entry.behaviour is None else entry.behaviour

    by_row = [
        (x.is_rewarded, x.reward, x.imitation, x.keeping, x.power, x.temperature, weight)
        for x in entries
    ]
    columns = np.array([*by_row, (0, 0, 0, 0, 1, 1, 0)], np.float32).T  # Row -1 fills the batch.
    targets = Targets(packed.lay(behaviour_of, packed.replies), *columns[:, packed.rows])
    trunks = [entry.trunk for entry in entries if entry.trunk]
    features = packed_features(trunks, packed) if len(trunks) == len(entries) else None
    return devices.shard(Minibatch(make_batch(tokens, packed), features, targets)), packed


def _cut(entries: Sequence[Entry], room: Room) -> list[Sequence[Entry]]:
    return [[entries[row] for row in rows] for rows in packer_of(entries, room).in_order()]


def _copied(tree: Any) -> Any:
    """Steps overwrite their input."""
    return jax.tree.map(np.array, tree)


def _mean(critics: Sequence[Any], parts: Sequence[Sequence[Entry]]) -> Any:
    """A critic's step is a mean over rewarded tokens, so the whole batch's is this mean of them."""
    tokens = [sum(len(x.reply) for x in part if x.is_rewarded) for part in parts]
    shares = np.array(tokens if any(tokens) else [1] * len(parts), np.float32)
    return jax.tree.map(lambda *each: np.average(each, axis=0, weights=shares), *critics)


def zero_totals() -> Totals:
    return Totals._make(np.zeros((), np.float32) for _ in Totals._fields)
