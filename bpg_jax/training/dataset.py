"""Training examples in host memory, with their frozen features where those fit."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from bpg_jax.data.batching import Packed, Packer
from bpg_jax.data.examples import Examples
from bpg_jax.inference.scoring import make_batch
from bpg_jax.models.policy import Batch, Features, Model, Params, Policy
from bpg_jax.runtime import devices
from bpg_jax.terminal import log, progress
from bpg_jax.training.objective import Caution, Signals
from bpg_jax.training.steps import Feed


class Dataset:
    """Rows start unrated. Whoever has ratings fills in the per-row and per-token arrays."""

    def __init__(self, model: Model, examples: Examples, batch_size: int, cache_gb: float) -> None:
        self.packer = Packer(examples.prompts, examples.replies, batch_size)
        self.rewards = np.zeros(len(examples), np.float32)
        self.rated_weights = np.zeros(len(examples), np.float32)
        self.likelihood_weights = np.ones(len(examples), np.float32)
        self.ratio_powers = np.ones(len(examples), np.float32)
        self.guessed = np.zeros(len(examples), bool)  # Rows that an update's `Caution` applies to.
        self.temperatures = np.ones(len(examples), np.float32)
        self.behaviour = np.zeros(len(self.packer.replies.ids), np.float32)
        self.start = np.zeros_like(self.behaviour)
        self._policy, self._params = model.policy, devices.replicate(model.params)
        self._cache: Features | None = None
        if cache_gb:
            self._cache = self._build_cache(cache_gb)

    def __len__(self) -> int:
        return len(self.rewards)

    def pack(self, rows: np.ndarray) -> Packed:
        return self.packer.pack(rows, devices.count())

    def feed(self, packed: Packed, weight: float = 1.0, caution: Caution = Caution()) -> Feed:
        """The batch on the devices, with its rows' losses multiplied by `weight`."""
        rows, tokens, guessed = packed.rows, packed.replies.indexes, self.guessed[packed.rows]
        weights = np.where(rows < 0, 0, weight).astype(np.float32)
        signals: list[Any] = [
            self.rewards[rows],
            self.rated_weights[rows] * weights,
            np.where(guessed, caution.anchor, self.likelihood_weights[rows]) * weights,
            np.where(guessed, caution.ratio_power, self.ratio_powers[rows]),
            self.temperatures[rows],
            self.behaviour[tokens],
            self.start[tokens],
        ]
        batch = make_batch(self.packer, packed)
        return devices.shard(Feed(batch, self._cached(packed), Signals(*signals)))

    def features(self, rows: np.ndarray) -> Iterator[tuple[Packed, Features]]:
        for batch in self.packer.batches(rows):
            packed = self.pack(batch)
            yield (
                packed,
                self._cached(packed) or _trunk(self._policy, self._params, self._batch(packed)),
            )

    def _cached(self, packed: Packed) -> Features | None:
        if self._cache is None:
            return None
        prompt, reply = self._cache
        return Features(prompt[packed.prompts.indexes], reply[packed.replies.indexes])

    def _batch(self, packed: Packed) -> Batch:
        return devices.shard(make_batch(self.packer, packed))

    def _build_cache(self, budget_gb: float) -> Features | None:
        first = self._batch(self.pack(self.packer.batches(np.arange(len(self)))[0]))
        widths = [x.shape[-1] for x in _trunk.eval_shape(self._policy, self._params, first)]
        counts = [len(self.packer.prompts.ids), len(self.packer.replies.ids)]
        if (needed := 4e-9 * np.dot(counts, widths)) > budget_gb:
            log.info(
                f"The frozen features need {needed:.1f} GB, so each epoch recomputes them. "
                "A larger --cache_gb is faster."
            )
            return None
        cache: Any = [np.empty(shape, np.float32) for shape in zip(counts, widths, strict=True)]
        with progress("frozen features", len(self), unit="reply") as bar:
            for packed, features in self.features(np.arange(len(self))):
                packed.prompts.store(features.prompt, into=cache[0])
                packed.replies.store(features.reply, into=cache[1])
                bar.update(int((packed.rows >= 0).sum()))
        return Features(*cache)


@functools.partial(jax.jit, static_argnums=0)
def _trunk(policy: Policy, params: Params, shards: Batch) -> Features:
    run = devices.on_each_shard(lambda params, batch: devices.gather(policy.trunk(params, batch)))
    return run(params, shards)
