"""The frozen layers' output for a set of examples, computed once where it fits in memory."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from bpg_jax.data.batching import Packed, Packer
from bpg_jax.inference.scoring import make_batch, reply_logprobs
from bpg_jax.models.policy import Batch, Features, Model, Params, Policy
from bpg_jax.runtime import devices
from bpg_jax.terminal import log, progress


class FeatureCache(NamedTuple):
    """In host memory, a row for each token of a `Packer`. Nothing trainable may feed the trunk."""

    prompt: np.ndarray
    reply: np.ndarray

    def take(self, packed: Packed) -> Features:
        arrays: list = [self.prompt[packed.prompts.indexes], self.reply[packed.replies.indexes]]
        return Features(*arrays)


def cache_features(model: Model, tokens: Packer, budget_gb: float) -> FeatureCache | None:
    """None where the features would take more than `budget_gb`."""
    if not budget_gb:
        return None
    batches = tokens.in_order()
    first = devices.shard(make_batch(tokens, tokens.pack(batches[0], devices.count())))
    widths = [x.shape[-1] for x in _trunk.eval_shape(model.policy, model.params, first)]
    counts = [len(tokens.prompts.ids), len(tokens.replies.ids)]
    if (needed := 4e-9 * np.dot(counts, widths)) > budget_gb:
        log.info(
            f"The frozen features need {needed:.1f} GB, so each epoch recomputes them. "
            "A larger --cache_gb is faster."
        )
        return None
    cache = FeatureCache(*(np.empty(s, np.float32) for s in zip(counts, widths, strict=True)))
    with progress("frozen features", len(tokens), unit="reply") as bar:
        for rows in batches:
            packed = tokens.pack(rows, devices.count())
            features = features_of(model, tokens, packed, None)
            packed.prompts.store(features.prompt, into=cache.prompt)
            packed.replies.store(features.reply, into=cache.reply)
            bar.update(len(rows))
    return cache


def features_of(
    model: Model, tokens: Packer, packed: Packed, cache: FeatureCache | None
) -> Features:
    if cache is not None:
        return cache.take(packed)
    batch = devices.shard(make_batch(tokens, packed))
    return _trunk(model.policy, devices.replicate(model.params), batch)


@functools.partial(jax.jit, static_argnums=0)
def _trunk(policy: Policy, params: Params, shards: Batch) -> Features:
    run = devices.on_each_shard(lambda params, batch: devices.gather(policy.trunk(params, batch)))
    return run(params, shards)


def logprobs_of(
    model: Model, tokens: Packer, cache: FeatureCache | None, temperatures: np.ndarray
) -> np.ndarray:
    """Every reply token's log-prob, at its row's temperature."""
    params, logprobs = devices.replicate(model.params), np.empty(len(tokens.replies.ids), "float32")
    for rows in tokens.in_order():
        packed = tokens.pack(rows, devices.count())
        features = features_of(model, tokens, packed, cache)
        shards = devices.shard((features, make_batch(tokens, packed), temperatures[packed.rows]))
        packed.replies.store(_head(model.policy, params, shards), into=logprobs)
    return logprobs


@functools.partial(jax.jit, static_argnums=0)
def _head(policy: Policy, params: Params, shards: tuple[Features, Batch, Array]) -> Array:
    def one(params: Params, shard: tuple[Features, Batch, Array]) -> Array:
        return devices.gather(reply_logprobs(policy, params, *shard))

    return devices.on_each_shard(one)(params, shards)
