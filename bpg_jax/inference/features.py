"""What a model's frozen layers make of a set of examples, computed once where that fits."""

import functools
import shutil
import tempfile
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.core.ragged import Ragged
from bpg_jax.data.batching import Packed, Packer
from bpg_jax.data.examples import Examples
from bpg_jax.inference.scoring import BATCH_SIZE, make_batch, reply_logprobs
from bpg_jax.models.policy import Batch, Features, Model, Params, Policy
from bpg_jax.runtime import devices
from bpg_jax.terminal import log, progress

_DISK_SHARE = 0.5  # Of the free space, at most. Checkpoints need some too.


class FeatureCache(NamedTuple):
    """In memory or on disk, a row for each token of a `Packer`. Nothing trainable may feed it."""

    prompt: np.ndarray
    reply: np.ndarray

    def take(self, packed: Packed) -> Features:
        arrays: list = [self.prompt[packed.prompts.indexes], self.reply[packed.replies.indexes]]
        return Features(*arrays)

    def store(self, packed: Packed, features: Features) -> None:
        packed.prompts.store(features.prompt, into=self.prompt)
        packed.replies.store(features.reply, into=self.reply)


class Observation(NamedTuple):
    logprobs: list[np.ndarray]  # Of each reply's tokens, at temperature 1.
    states: np.ndarray  # [replies, 3, S]: after the prompt, averaged over the reply, and after it.
    cache: FeatureCache | None


def observe(model: Model, tokens: Packer, cache_gb: float, *, quiet: bool = False) -> Observation:
    """One pass of the whole model, which serves the judge, the critic and the updates."""
    params, logprobs = devices.replicate(model.params), np.empty(len(tokens.replies.ids), "float32")
    cache = states = None
    with progress("reading replies", len(tokens), unit="reply", quiet=quiet) as bar:
        for rows in tokens.in_order():
            packed = tokens.pack(rows, devices.count())
            features, pooled, scores = _observe(model.policy, params, _batch(tokens, packed))
            if states is None:
                states = np.empty((len(tokens), *pooled.shape[2:]), np.float32)
                cache = _empty_cache(tokens, features, cache_gb)
            if cache is not None:
                cache.store(packed, features)
            packed.replies.store(scores, into=logprobs)
            states[packed.rows[packed.rows >= 0]] = np.asarray(pooled)[packed.rows >= 0]
            bar.update(len(rows))
    assert states is not None
    return Observation(tokens.replies.split(logprobs), states, cache)


def observe_examples(model: Model, examples: Examples) -> Observation:
    """With no cache, so that memory grows by a few vectors a reply."""
    return observe(model, Packer(examples.prompts, examples.replies, BATCH_SIZE), cache_gb=0)


def cache_features(model: Model, tokens: Packer, budget_gb: float) -> FeatureCache | None:
    """`observe`'s cache alone. None where it fits nowhere."""
    if not budget_gb:
        return None
    batches = tokens.in_order()
    first = _batch(tokens, tokens.pack(batches[0], devices.count()))
    cache = _empty_cache(tokens, _trunk.eval_shape(model.policy, model.params, first), budget_gb)
    if cache is not None:
        with progress("reading replies", len(tokens), unit="reply") as bar:
            for rows in batches:
                packed = tokens.pack(rows, devices.count())
                cache.store(packed, features_of(model, tokens, packed, None))
                bar.update(len(rows))
    return cache


def features_of(
    model: Model, tokens: Packer, packed: Packed, cache: FeatureCache | None
) -> Features:
    if cache is not None:
        return cache.take(packed)
    return _trunk(model.policy, devices.replicate(model.params), _batch(tokens, packed))


def logprobs_of(
    model: Model, tokens: Packer, cache: FeatureCache | None, temperatures: np.ndarray
) -> list[np.ndarray]:
    """Each reply's log-probs, at its own temperature."""
    params, logprobs = devices.replicate(model.params), np.empty(len(tokens.replies.ids), "float32")
    for rows in tokens.in_order():
        packed = tokens.pack(rows, devices.count())
        features = features_of(model, tokens, packed, cache)
        shards = devices.shard((features, make_batch(tokens, packed), temperatures[packed.rows]))
        packed.replies.store(_head(model.policy, params, shards), into=logprobs)
    return tokens.replies.split(logprobs)


def pooled_states(states: Array, replies: Ragged) -> Array:
    """[N, S] to [B, 3, S]. The state at a token has seen the tokens before it, and not that one."""
    seen = replies.used & (replies.positions > 0)
    weights = (replies.rows == jnp.arange(len(replies.lengths))[:, None]) & seen
    totals = jnp.matmul(weights, jnp.where(seen[:, None], states, 0), precision="highest")
    means = totals / jnp.maximum(replies.lengths - 1, 1)[:, None]
    return jnp.stack([states[replies.starts], means, states[replies.lasts]], axis=1)


def _empty_cache(tokens: Packer, like: Features, budget_gb: float) -> FeatureCache | None:
    counts, widths = [len(tokens.prompts.ids), len(tokens.replies.ids)], [x.shape[-1] for x in like]
    if (needed := 4e-9 * np.dot(counts, widths)) <= budget_gb:
        return FeatureCache(*(np.empty(s, np.float32) for s in zip(counts, widths, strict=True)))
    if not budget_gb:
        return None
    folder = tempfile.gettempdir()
    if 1e9 * needed < _DISK_SHARE * shutil.disk_usage(folder).free:
        log.info(f"The frozen layers' outputs need {needed:.1f} GB, so they are kept in {folder}.")
        return FeatureCache(*map(_on_disk, counts, widths))
    log.info(
        f"The frozen layers' outputs need {needed:.1f} GB, so each epoch recomputes them. "
        "A larger --cache_gb, or a TMPDIR with more room, is faster."
    )
    return None


def _on_disk(rows: int, width: int) -> np.ndarray:
    """The file has no name, so it goes with the process however that ends."""
    if not width:
        return np.empty((rows, 0), np.float32)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float32, "w+", shape=(rows, width))


def _batch(tokens: Packer, packed: Packed) -> Batch:
    return devices.shard(make_batch(tokens, packed))


@functools.partial(jax.jit, static_argnums=0)
def _observe(policy: Policy, params: Params, shards: Batch) -> tuple[Features, Array, Array]:
    def one(params: Params, batch: Batch) -> tuple[Features, Array, Array]:
        features, states = policy.trunk_and_states(params, batch)
        ones = jnp.ones(len(batch.replies.lengths))
        logprobs = reply_logprobs(policy, params, features, batch, ones)
        return devices.gather((features, pooled_states(states, batch.replies), logprobs))

    return devices.on_each_shard(one)(params, shards)


@functools.partial(jax.jit, static_argnums=0)
def _trunk(policy: Policy, params: Params, shards: Batch) -> Features:
    run = devices.on_each_shard(lambda params, batch: devices.gather(policy.trunk(params, batch)))
    return run(params, shards)


@functools.partial(jax.jit, static_argnums=0)
def _head(policy: Policy, params: Params, shards: tuple[Features, Batch, Array]) -> Array:
    def one(params: Params, shard: tuple[Features, Batch, Array]) -> Array:
        return devices.gather(reply_logprobs(policy, params, *shard))

    return devices.on_each_shard(one)(params, shards)
