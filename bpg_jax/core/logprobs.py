"""Per-token log-probabilities, from logits or straight from hidden states."""

import functools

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

    Past `max_logits`, tokens go through in chunks and the backward pass recomputes each chunk's
    logits, so memory does not grow with N times the vocabulary.
    """
    chex.assert_equal_shape_prefix([hidden, tokens, temperatures], 1)
    chex.assert_shape(kernel, (len(bias), hidden.shape[1]))
    count = len(hidden)
    chunks = -(-count * len(bias) // max_logits)
    if chunks == 1:
        return _fused(dtype, hidden, kernel, bias, tokens, temperatures)

    def split(x: Array) -> Array:
        x = jnp.pad(x, [(0, -count % chunks)] + [(0, 0)] * (x.ndim - 1), mode="edge")
        return x.reshape(chunks, -1, *x.shape[1:])

    one = jax.checkpoint(lambda part: _fused(dtype, part[0], kernel, bias, *part[1:]))
    return jax.lax.map(one, (split(hidden), split(tokens), split(temperatures))).ravel()[:count]


def _forward(
    dtype: str, hidden: Array, kernel: Array, bias: Array, tokens: Array, temperatures: Array
) -> tuple[Array, tuple[Array, ...]]:
    logits = product("nh,vh->nv", hidden, kernel, dtype) + bias
    peak = logits.max(axis=1)
    masses = jnp.exp((logits - peak[:, None]) * (1 / temperatures)[:, None])
    total = masses.sum(axis=1)
    picked = jnp.take_along_axis(logits, tokens[:, None], axis=1, mode="clip")[:, 0]
    logprobs = (picked - peak) / temperatures - jnp.log(total)
    return logprobs, (hidden, kernel, tokens, temperatures, masses, total)


def _backward(dtype: str, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array | None, ...]:
    """One pass over the vocabulary, where autodiff would make several and a scatter."""
    hidden, kernel, tokens, temperatures, masses, total = saved
    chosen = tokens[:, None] == jnp.arange(masses.shape[1])
    errors = (chosen - masses * (1 / total)[:, None]) * (cotangent / temperatures)[:, None]
    d_hidden = product("nv,vh->nh", errors, kernel, dtype)
    d_kernel = product("nv,nh->vh", errors, hidden, dtype)
    return d_hidden, d_kernel, errors.sum(axis=0), None, None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _fused(dtype: str, *arrays: Array) -> Array:
    return _forward(dtype, *arrays)[0]


_fused.defvjp(_forward, _backward)
