"""The parts of a Llama block. Parameters have the names and shapes of Hugging Face's files."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from bpg_jax.core.products import product
from bpg_jax.models.llama_layouts import Trie

# Attention takes rows in groups whose scores have at most this many elements.
_MAX_SCORES = 2**24
_FEW_TOKENS = 64
CACHE_BLOCK = 32


class Linear(nn.Module):
    features: int
    use_bias: bool
    dtype: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        weight = self.param("weight", nn.initializers.normal(0.02), (self.features, x.shape[1]))
        if len(x) <= _FEW_TOKENS and self.dtype == "float32":
            # A CPU repacks the right operand on every call, so that had better be the small one.
            # The barrier stops XLA from swapping them back.
            y = jax.lax.optimization_barrier(product("oi,ni->on", weight, x, self.dtype)).T
        else:
            y = product("ni,oi->no", x, weight, self.dtype)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y


class RMSNorm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return normalise(x, self.epsilon) * self.param("weight", nn.initializers.ones, x.shape[1:])


class FeedForward(nn.Module):
    width: int
    use_bias: bool
    dtype: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        gate = Linear(self.width, self.use_bias, self.dtype, name="gate_proj")(x)
        up = Linear(self.width, self.use_bias, self.dtype, name="up_proj")(x)
        return Linear(x.shape[1], self.use_bias, self.dtype, name="down_proj")(nn.silu(gate) * up)


def normalise(x: Array, epsilon: float) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)


def rotate(x: Array, turns: tuple[Array, Array]) -> Array:
    """Rotary positions (Su et al., 2021) on [N, heads, D], given cosines and sines [N, D/2]."""
    cos, sin = (part[:, None] for part in turns)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def attend(queries: Array, keys: Array, values: Array, first: Array, dtype: str) -> Array:
    """Causal grouped-query attention of queries [B, T, heads, D] to keys [B, groups, S, D].

    Key s is at position s and query t of row b at `first[b] + t`. Every query sees key 0, so an
    empty row gives no NaN; no real query sees padding, which always lies later.
    """
    rows, length, heads, size = queries.shape
    _, groups, span, _ = keys.shape

    def one_row(row: tuple[Array, Array, Array, Array]) -> Array:
        q, k, v, start = row
        # A group's heads become rows of one matrix. On a CPU, XLA has no bfloat16 product for more.
        q = q.reshape(length, groups, -1).swapaxes(0, 1).reshape(groups, -1, size) * size**-0.5
        visible = jnp.arange(span) <= start + jnp.arange(length).repeat(heads // groups)[:, None]
        scores = jnp.where(visible, product("gnd,gsd->gns", q, k, dtype), -jnp.inf)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        attended = product("gns,gsd->gnd", weights, v, dtype) / weights.sum(axis=-1, keepdims=True)
        return attended.reshape(groups, length, -1).swapaxes(0, 1).reshape(length, heads, size)

    at_once = max(1, _MAX_SCORES // (heads * length * span))
    if at_once >= rows:
        return jax.vmap(one_row)((queries, keys, values, first))
    return jax.lax.map(jax.checkpoint(one_row), (queries, keys, values, first), batch_size=at_once)


def attend_in_trie(projected: tuple[Array, Array, Array], trie: Trie, dtype: str) -> Array:
    """`attend` among a trie's nodes: queries [C, K, heads, D], to keys [C, K, groups, D].

    It goes chunk by chunk with a running softmax, and skips the chunks that a chunk cannot see. So
    its cost follows the tokens that a batch really has, and not the longest that it might have.
    """
    queries, keys, values = projected
    count, width, heads, size = queries.shape
    groups, seen = keys.shape[2], trie.chunks_seen()
    keys, values = keys.swapaxes(1, 2), values.swapaxes(1, 2)

    def one_chunk(chunk: Array) -> Array:
        query = queries[chunk].reshape(width, groups, -1, size).transpose(1, 2, 0, 3)
        query = query.reshape(groups, -1, size) * size**-0.5

        def read(softmax: _Softmax, other: Array) -> _Softmax:
            visible = jnp.tile(trie.sees(chunk, other), (heads // groups, 1))
            scores = product("gnd,gsd->gns", query, keys[other], dtype)
            return softmax.plus(scores, visible, values[other], "gns,gsd->gnd", dtype)

        @jax.checkpoint
        def step(softmax: _Softmax, other: Array) -> tuple[_Softmax, None]:
            return jax.lax.cond(seen[chunk, other], read, lambda x, _: x, softmax, other), None

        attended = jax.lax.scan(step, _Softmax.empty(query), jnp.arange(count))[0].mean()
        return attended.reshape(heads, width, size).swapaxes(0, 1)

    return jax.lax.map(one_chunk, jnp.arange(count))


def attend_to_cache(query: Array, keys: Array, values: Array, at: Array, dtype: str) -> Array:
    """`attend` for one query [B, heads, D] a row, at position `at`.

    A cache has room for the longest possible reply, and is mostly empty. This reads the filled
    blocks alone.
    """
    rows, groups, _, size = keys.shape
    query = query.reshape(rows, groups, -1, size) * size**-0.5

    def read_block(block: Array, softmax: _Softmax) -> _Softmax:
        start = block * CACHE_BLOCK
        k, v = (jax.lax.dynamic_slice_in_dim(x, start, CACHE_BLOCK, 2) for x in (keys, values))
        visible = start + jnp.arange(CACHE_BLOCK) <= at[:, None, None, None]
        scores = product("bgid,bgsd->bgis", query, k, dtype)
        return softmax.plus(scores, visible, v, "bgis,bgsd->bgid", dtype)

    softmax = jax.lax.fori_loop(0, at.max() // CACHE_BLOCK + 1, read_block, _Softmax.empty(query))
    return softmax.mean().reshape(rows, -1, size)


class _Softmax(NamedTuple):
    """A softmax-weighted mean, taken a block of keys at a time (Milakov and Gimelshein, 2018)."""

    peak: Array
    mass: Array
    total: Array

    @classmethod
    def empty(cls, queries: Array) -> "_Softmax":
        zeros = jnp.zeros_like(queries[..., :1])
        return cls(
            zeros - 1e30, zeros, jnp.zeros_like(queries)
        )  # Finite, in case a block is unseen.

    def plus(
        self, scores: Array, visible: Array, values: Array, subscripts: str, dtype: str
    ) -> "_Softmax":
        scores = jnp.where(visible, scores, -jnp.inf)
        peak = jax.lax.stop_gradient(jnp.maximum(self.peak, scores.max(axis=-1, keepdims=True)))
        weights, decay = jnp.exp(scores - peak), jnp.exp(self.peak - peak)
        mass = decay * self.mass + weights.sum(axis=-1, keepdims=True)
        return _Softmax(
            peak, mass, decay * self.total + product(subscripts, weights, values, dtype)
        )

    def mean(self) -> Array:
        return self.total / jnp.where(self.mass > 0, self.mass, 1)
