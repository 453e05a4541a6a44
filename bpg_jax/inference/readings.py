"""What a frozen model makes of replies, remembered on disk so that none is read twice."""

import contextlib
import functools
import hashlib
import os
import pathlib
import tempfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import Array

from bpg_jax import files
from bpg_jax.core.ragged import Ragged
from bpg_jax.data.batching import Packer, Shape, usual
from bpg_jax.data.examples import Examples
from bpg_jax.inference.footprint import for_reading
from bpg_jax.inference.scoring import make_batch, reply_logprobs
from bpg_jax.models.policy import Batch, Model, Params, Policy
from bpg_jax.runtime import devices, memory
from bpg_jax.terminal import progress

MOST_BYTES = 2**31  # Past this, the entries that were used longest ago go.
_VERSION = 1  # Of what an entry holds. Raise it when `pooled_states` or a policy's states change.
_CHUNK, _BATCH = 64, 32  # Rows in an entry, and in one pass.


class Readings(NamedTuple):
    logprobs: list[np.ndarray]  # Of each reply's tokens, at temperature 1.
    states: np.ndarray  # [replies, P, S], from `pooled_states`.

    def take(self, rows: Iterable[int]) -> "Readings":
        kept = list(rows)
        return Readings([self.logprobs[row] for row in kept], self.states[kept])

    @classmethod
    def joined(cls, parts: Sequence["Readings"]) -> "Readings":
        logprobs = [scores for part in parts for scores in part.logprobs]
        return cls(logprobs, np.concatenate([part.states for part in parts]))


def pooled_states(states: Array, replies: Ragged) -> Array:
    """[N, S] to [B, 4, S]: after the prompt, the reply's mean, at its end, and its maximum.

    The state at a token has seen the tokens before it, and not that one.
    """
    count, seen = len(replies.lengths), replies.used & (replies.positions > 0)
    weights = (replies.rows == jnp.arange(count)[:, None]) & seen
    totals = jnp.matmul(weights, jnp.where(seen[:, None], states, 0), precision="highest")
    means = totals / jnp.maximum(replies.lengths - 1, 1)[:, None]
    peaks = jax.ops.segment_max(jnp.where(seen[:, None], states, -jnp.inf), replies.rows, count)
    peaks = jnp.where(replies.lengths[:, None] > 1, peaks, 0)
    return jnp.stack([states[replies.starts], means, states[replies.lasts], peaks], axis=1)


def read(model: Model, examples: Examples) -> Readings:
    """One pass of the whole model over the rows that it has not read before.

    Rows are remembered in fixed chunks, under `model.name`, which must identify the weights. So a
    run that is resumed gets the same bits, and one with rows appended reads only the end again.
    """
    # Hosts must all make the same passes, whatever their own disks hold.
    shelf = None if devices.is_distributed() else _Shelf.open()
    shapes, parts = (_shape(examples.prompts), _shape(examples.replies)), []
    with progress("reading replies", len(examples), unit="reply") as bar:
        for first in range(0, len(examples), _CHUNK):
            chunk = examples.take(range(first, min(first + _CHUNK, len(examples))))
            key = _key(model, chunk)
            if (arrays := shelf.get(key) if shelf else None) is None:
                arrays = _computed(model, Packer(chunk.prompts, chunk.replies, _BATCH, shapes))
                if shelf:
                    shelf.put(key, arrays)
            ends = np.cumsum([len(ids) for ids in chunk.replies])
            parts.append(Readings(np.split(arrays["logprobs"], ends[:-1]), arrays["states"]))
            bar.update(len(chunk))
    return Readings.joined(parts)


def _shape(sequences: Sequence[np.ndarray]) -> Shape:
    """Coarse, so that logs which are much alike share a compiled program."""
    lengths = usual(np.array([len(ids) for ids in sequences]))
    return Shape.of(1.1 * min(_BATCH, len(sequences)) * lengths.mean(), lengths.max(), bits=3)


def _key(model: Model, chunk: Examples) -> str:
    digest = hashlib.sha256(f"{_VERSION} {model.name} {model.policy.dtype}".encode())
    for ids in (*chunk.prompts, *chunk.replies):
        digest.update(np.r_[len(ids), ids].astype(np.int64).tobytes())
    return digest.hexdigest()


@memory.shrinking
def _computed(model: Model, tokens: Packer) -> dict[str, np.ndarray]:
    tokens = for_reading(model, tokens)
    params, logprobs = devices.replicate(model.params), np.empty(len(tokens.replies.ids), "float32")
    states: dict[int, np.ndarray] = {}
    for rows in tokens.in_order():
        packed = tokens.pack(rows, devices.count())
        pooled, scores = _read(model.policy, params, devices.shard(make_batch(tokens, packed)))
        packed.replies.store(scores, into=logprobs)
        is_real = packed.rows >= 0
        states.update(zip(packed.rows[is_real], np.asarray(pooled)[is_real], strict=True))
    return {"logprobs": logprobs, "states": np.stack([states[row] for row in sorted(states)])}


@functools.partial(jax.jit, static_argnums=0)
def _read(policy: Policy, params: Params, shards: Batch) -> tuple[Array, Array]:
    def one(params: Params, batch: Batch) -> tuple[Array, Array]:
        features, states = policy.trunk_and_states(params, batch)
        ones = jnp.ones(len(batch.replies.lengths))
        logprobs = reply_logprobs(policy, params, features, batch, ones)
        return devices.gather((pooled_states(states, batch.replies), logprobs))

    return devices.on_each_shard(one)(params, shards)


class _Shelf:
    """Files in the user's cache folder, each of them a checksum and then some arrays.

    Other processes use the folder too, and a disk may be full, so any step may fail. That only
    costs a pass of the model.
    """

    def __init__(self, folder: pathlib.Path) -> None:
        self._folder, self._room = folder, 0

    @classmethod
    def open(cls) -> "_Shelf | None":
        return cls(folder) if (folder := files.cache_folder("readings")) else None

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        with contextlib.suppress(OSError):
            stored = (self._folder / key).read_bytes()
            if stored[:32] == hashlib.sha256(key.encode() + stored[32:]).digest():
                os.utime(self._folder / key)
                return safetensors.numpy.load(stored[32:])
        return None

    def put(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        body = safetensors.numpy.save(arrays)
        with contextlib.suppress(OSError):
            if self._room < len(body):
                self._make_room(max(len(body), MOST_BYTES // 16))
            self._room -= len(body)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:  # Mode 600.
                file.write(hashlib.sha256(key.encode() + body).digest() + body)
            os.replace(file.name, self._folder / key)

    def _make_room(self, needed: int) -> None:
        entries = [(entry.stat(), entry) for entry in self._folder.iterdir()]
        self._room = MOST_BYTES - sum(status.st_size for status, _ in entries)
        for status, entry in sorted(entries, key=lambda item: item[0].st_mtime_ns):
            if self._room >= needed:
                return
            entry.unlink(missing_ok=True)
            self._room += status.st_size
