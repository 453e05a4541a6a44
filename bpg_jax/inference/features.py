"""The frozen layers' output for each reply, and what the layers above make of it."""

import functools
import shutil
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bpg_jax.data.batching import Packed, Packer
from bpg_jax.inference.footprint import for_reading
from bpg_jax.inference.readings import Readings, pooled_states
from bpg_jax.inference.scoring import make_batch, reply_logprobs
from bpg_jax.models.policy import Batch, Features, Model, Params, Policy
from bpg_jax.runtime import devices, memory
from bpg_jax.terminal import log, progress

_DISK_SHARE = 0.5  # Of the free space, at most. Checkpoints need some too.


class Trunk(NamedTuple):
    """One reply's, with a row for each token. It holds while nothing trainable feeds the trunk."""

    prompt: np.ndarray
    reply: np.ndarray
    states: np.ndarray  # For the judge. They have no columns unless they were asked for.


@memory.shrinking
def trunks_of(
    model: Model, tokens: Packer, budget_gb: float, *, states: bool = False
) -> list[Trunk] | None:
    """Kept in memory up to `budget_gb`, and then on disk. None where they fit nowhere."""
    if not budget_gb:
        return None
    tokens = for_reading(model, tokens)
    params, batches, shards = devices.replicate(model.params), tokens.in_order(), devices.count()
    first = devices.shard(make_batch(tokens, tokens.pack(batches[0], shards)))
    widths = [x.shape[-1] for x in _trunk.eval_shape(model.policy, states, params, first)]
    sides = tokens.prompts, tokens.replies, tokens.replies
    if not (arrays := _empty([len(side.ids) for side in sides], widths, budget_gb)):
        return None
    with progress("reading replies", len(tokens), unit="reply") as bar:
        for rows in batches:
            packed = tokens.pack(rows, shards)
            parts = _trunk(model.policy, states, params, devices.shard(make_batch(tokens, packed)))
            slots = packed.prompts, packed.replies, packed.replies
            for where, part, array in zip(slots, parts, arrays, strict=True):
                where.store(part, into=array)
            bar.update(len(rows))
    by_reply = (side.split(array) for side, array in zip(sides, arrays, strict=True))
    return [Trunk(*parts) for parts in zip(*by_reply, strict=True)]


def packed_features(trunks: Sequence[Trunk], packed: Packed) -> Features:
    """Host arrays [S, capacity, ...] for the rows of `packed`."""
    return Features(
        packed.lay(lambda row: trunks[row].prompt, packed.prompts),
        packed.lay(lambda row: trunks[row].reply, packed.replies),
    )


@memory.shrinking
def read_trunks(
    model: Model, tokens: Packer, trunks: Sequence[Trunk], temperatures: Sequence[float] = ()
) -> Readings:
    """What `readings.read` gives, from the layers above the trunk alone."""
    params, logprobs = devices.replicate(model.params), np.empty(len(tokens.replies.ids), "float32")
    by_row = np.array(temperatures if len(temperatures) else [1] * len(tokens), np.float32)
    pooled: dict[int, np.ndarray] = {}
    tokens = for_reading(model, tokens)
    for rows in tokens.in_order():
        packed = tokens.pack(rows, devices.count())
        data = packed_features(trunks, packed), make_batch(tokens, packed), by_row[packed.rows]
        shards = devices.shard((data, packed.lay(lambda row: trunks[row].states, packed.replies)))
        scores, summaries = _head(model.policy, params, shards)
        packed.replies.store(scores, into=logprobs)
        is_real = packed.rows >= 0
        pooled.update(zip(packed.rows[is_real], np.asarray(summaries)[is_real], strict=True))
    return Readings(tokens.replies.split(logprobs), np.stack([pooled[x] for x in sorted(pooled)]))


def _empty(counts: list[int], widths: list[int], budget_gb: float) -> list[np.ndarray]:
    if (needed := 4e-9 * np.dot(counts, widths)) <= budget_gb:
        return [np.empty(shape, np.float32) for shape in zip(counts, widths, strict=True)]
    folder = tempfile.gettempdir()
    if 1e9 * needed < _DISK_SHARE * shutil.disk_usage(folder).free:
        log.info(f"The frozen layers' outputs need {needed:.1f} GB, so they are kept in {folder}.")
        return list(map(_on_disk, counts, widths))
    log.info(
        f"The frozen layers' outputs need {needed:.1f} GB, so each epoch recomputes them. "
        "A larger --cache_gb, or a TMPDIR with more room, is faster."
    )
    return []


def _on_disk(rows: int, width: int) -> np.ndarray:
    """The file has no name, so it goes with the process however that ends."""
    if not width:
        return np.empty((rows, 0), np.float32)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.float32, "w+", shape=(rows, width)))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _trunk(policy: Policy, with_states: bool, params: Params, shards: Batch) -> tuple[Array, ...]:
    def one(params: Params, batch: Batch) -> tuple[Array, ...]:
        features, states = policy.trunk_and_states(params, batch)
        return devices.gather((*features, states if with_states else states[:, :0]))

    return devices.on_each_shard(one)(params, shards)


@functools.partial(jax.jit, static_argnums=0)
def _head(policy: Policy, params: Params, shards: Any) -> tuple[Array, Array]:
    def one(params: Params, shard: Any) -> tuple[Array, Array]:
        (features, batch, temperatures), states = shard
        logprobs = reply_logprobs(policy, params, features, batch, temperatures)
        return devices.gather((logprobs, pooled_states(states, batch.replies)))

    return devices.on_each_shard(one)(params, shards)
