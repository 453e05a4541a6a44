"""Per-token log-probabilities, from logits or straight from hidden states."""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from bpg_jax.core.products import product

MAX_LOGITS = 2**25  # Held at once by `output_logprobs`: 128 MB in float32.


@jax.jit
def token_logprobs(logits: Array, tokens: Array, mask: Array) -> Array:
    """log softmax(logits[t])[tokens[t]] for one reply: [T, V], [T], [T] to [T], 0 where masked."""
    chex.assert_rank([logits, tokens], [2, 1])
    chex.assert_equal_shape_prefix([logits, tokens, mask], 1)
    mask = mask.astype(bool)
    logits = jnp.where(mask[:, None], logits, 0).astype(jnp.promote_types(logits.dtype, "float32"))
    picked = jnp.take_along_axis(logits, jnp.where(mask, tokens, 0)[:, None], axis=1)[:, 0]
    return jnp.where(mask, picked - jax.nn.logsumexp(logits, axis=1), 0)


def output_logprobs(
    hidden: Array,
    kernel: Array,
    bias: Array,
    tokens: Array,
    temperatures: Array,
    *,
    dtype: str = "float32",
    max_logits: int = MAX_LOGITS,
) -> Array:
    """The log-probs [N] of `tokens` under softmax((hidden @ kernel.T + bias) / temperatures).

    Past `max_logits`, tokens go through in chunks, so memory does not grow with N times the
    vocabulary. A frozen kernel's logits are computed only once, gradient and all.
    """
    chex.assert_equal_shape_prefix([hidden, tokens, temperatures], 1)
    chex.assert_shape(kernel, (len(bias), hidden.shape[1]))
    count = len(hidden)
    chunks = -(-count * len(bias) // max_logits)

    def split(x: Array) -> Array:
        x = jnp.pad(x, [(0, -count % chunks)] + [(0, 0)] * (x.ndim - 1), mode="edge")
        return x.reshape(chunks, -1, *x.shape[1:])

    parts = _Chunk(split(hidden), split(tokens), split(temperatures))
    return _chunked(dtype, kernel, bias, parts).ravel()[:count]


class _Chunk(NamedTuple):
    hidden: Array
    tokens: Array
    temperatures: Array


def _softmax(dtype: str, kernel: Array, bias: Array, chunk: _Chunk) -> tuple[Array, Array, Array]:
    """The tokens' log-probs [n], and every token's probability as masses [n, V] over a total."""
    logits = product("nh,vh->nv", chunk.hidden, kernel, dtype) + bias
    peak = logits.max(axis=1)
    masses = jnp.exp((logits - peak[:, None]) * (1 / chunk.temperatures)[:, None])
    total = masses.sum(axis=1)
    picked = jnp.take_along_axis(logits, chunk.tokens[:, None], axis=1, mode="clip")[:, 0]
    return (picked - peak) / chunk.temperatures - jnp.log(total), masses, total[:, None]


def _forward(dtype: str, kernel: Array, bias: Array, parts: _Chunk) -> tuple[Array, Any]:
    """A log-prob's slope in the hidden state is its token's row less the expected row, over T."""

    def one(chunk: _Chunk) -> tuple[Array, Array]:
        logprobs, masses, total = _softmax(dtype, kernel, bias, chunk)
        own = jnp.take(kernel, chunk.tokens, axis=0, mode="clip").astype(dtype)
        expected = product("nv,vh->nh", masses, kernel, dtype) / total
        return logprobs, (own - expected) / chunk.temperatures[:, None]

    logprobs, slopes = jax.lax.map(one, parts)
    return logprobs, (kernel, bias, parts, slopes)


def _backward(dtype: str, saved: Any, cotangent: Array) -> tuple[Array, Array, Any]:
    """The loop computes the logits again. Where the output layer is frozen, JAX drops it."""
    kernel, bias, parts, slopes = saved

    def add(sums: tuple[Array, Array], part: tuple[_Chunk, Array]) -> tuple[Any, None]:
        chunk, weights = part
        _, masses, total = _softmax(dtype, kernel, bias, chunk)
        chosen = chunk.tokens[:, None] == jnp.arange(len(bias))
        errors = (chosen - masses * (1 / total)) * (weights / chunk.temperatures)[:, None]
        d_kernel = product("nv,nh->vh", errors, chunk.hidden, dtype)
        return (sums[0] + d_kernel, sums[1] + errors.sum(axis=0)), None

    zeros = jnp.zeros(kernel.shape), jnp.zeros(bias.shape)
    (d_kernel, d_bias), _ = jax.lax.scan(add, zeros, (parts, cotangent))
    d_hidden = cotangent[..., None] * slopes
    return d_kernel.astype(kernel.dtype), d_bias, _Chunk(d_hidden, None, None)  # type: ignore[arg-type]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _chunked(dtype: str, kernel: Array, bias: Array, parts: _Chunk) -> Array:
    return jax.lax.map(lambda chunk: _softmax(dtype, kernel, bias, chunk)[0], parts)


_chunked.defvjp(_forward, _backward)
