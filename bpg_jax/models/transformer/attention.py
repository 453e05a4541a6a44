"""Causal grouped-query attention, with or without a window. Queries come already scaled."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bpg_jax.core.products import product
from bpg_jax.terminal import log

_MAX_SCORES = 2**24  # Held at once. Rows, and a long row's queries, are taken in groups.


class Kernel(NamedTuple):
    window: int | None
    dtype: str
    platform: str

    def sees(self, distances: Array) -> Array:
        """Whether a query sees a key that lies this many tokens before it."""
        return (distances >= 0) & (distances < (self.window or 2**30))


def attend(
    queries: Array, keys: Array, values: Array, kernel: Kernel, first: Array | None = None
) -> Array:
    """Queries [B, T, heads, D] to keys and values [B, S, groups, D].

    Key s is at position s, and query t of row b at `first[b] + t`, or at t. No real query sees
    padding, which always lies later.
    """
    may_fuse = first is None and (kernel.platform, kernel.dtype) == ("gpu", "bfloat16")
    if may_fuse and _can_fuse(queries.shape, keys.shape, kernel.window):
        return _fused(queries, keys, values, kernel.window)
    rows, length, heads, size = queries.shape
    span, at_once = keys.shape[1], max(_MAX_SCORES // (heads * keys.shape[1]), 1)  # Queries.
    pieces = -(-length // at_once)

    def one_row(row: tuple[Array, Array, Array, Array]) -> Array:
        q, k, v, start = row

        def some(part: tuple[Array, Array]) -> Array:
            visible = kernel.sees(part[1][:, None] - jnp.arange(span))
            return _read(part[0], k.swapaxes(0, 1), v.swapaxes(0, 1), visible, kernel.dtype)

        if pieces == 1:
            return some((q, start + jnp.arange(length)))
        q = jnp.pad(q, [(0, -length % pieces), (0, 0), (0, 0)])
        parts = q.reshape(pieces, -1, heads, size), (start + jnp.arange(len(q))).reshape(pieces, -1)
        return jax.lax.map(jax.checkpoint(some), parts).reshape(q.shape)[:length]

    arrays = queries, keys, values, jnp.zeros(rows, int) if first is None else first
    if at_once >= rows * length:
        return jax.vmap(one_row)(arrays)
    return jax.lax.map(jax.checkpoint(one_row), arrays, batch_size=max(at_once // length, 1))


def _read(queries: Array, keys: Array, values: Array, visible: Array, dtype: str) -> Array:
    """[T, heads, D] to [groups, S, D], under a mask [T, S]."""
    return Softmax.of(queries, keys, values, visible, dtype).mean(queries.shape)


class Softmax(NamedTuple):
    """A softmax-weighted mean that can take in further keys (Milakov and Gimelshein, 2018).

    A group's heads are rows of one matrix: on a CPU, XLA has no bfloat16 product for more axes.
    """

    peak: Array  # [groups, heads in a group * T, 1]
    mass: Array
    total: Array

    @classmethod
    def of(
        cls, queries: Array, keys: Array, values: Array, visible: Array, dtype: str
    ) -> "Softmax":
        groups, heads = len(keys), queries.shape[1]
        stacked = queries.swapaxes(0, 1).reshape(groups, -1, queries.shape[2])
        scores = product("gnd,gsd->gns", stacked, keys, dtype)
        scores = jnp.where(jnp.tile(visible, (heads // groups, 1)), scores, -jnp.inf)
        # The peak stays finite where nothing is visible.
        peak = jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True, initial=-1e30))
        weights = jnp.exp(scores - peak)
        total = product("gns,gsd->gnd", weights, values, dtype)
        return cls(peak, weights.sum(axis=-1, keepdims=True), total)

    def plus(self, other: "Softmax") -> "Softmax":
        peak = jnp.maximum(self.peak, other.peak)
        own, its = jnp.exp(self.peak - peak), jnp.exp(other.peak - peak)
        return Softmax(
            peak, own * self.mass + its * other.mass, own * self.total + its * other.total
        )

    def mean(self, shape: tuple[int, ...]) -> Array:
        length, heads, size = shape
        means = self.total / jnp.where(self.mass > 0, self.mass, 1)
        return means.reshape(heads, length, size).swapaxes(0, 1)


def _fused(queries: Array, keys: Array, values: Array, window: int | None) -> Array:
    rounded = (part.astype(jnp.bfloat16) for part in (queries, keys, values))
    behind = (window - 1, 0) if window and window < keys.shape[1] else None
    return jax.nn.dot_product_attention(
        *rounded, scale=1.0, is_causal=True, local_window_size=behind, implementation="cudnn"
    ).astype(jnp.float32)


@functools.cache
def _can_fuse(queries: tuple[int, ...], keys: tuple[int, ...], window: int | None) -> bool:
    """cuDNN's limits depend on its version and on the card, so it is asked."""
    shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (queries, keys, keys))
    gradient = jax.grad(lambda *arrays: _fused(*arrays, window).sum())  # type: ignore[call-arg]
    try:
        jax.jit(gradient).lower(*shapes).compile()
    except Exception as error:  # JAX's checks and XLA's raise different types.
        log.debug("Attention is not fused: %r", error)
        return False
    return True
