"""The loss of one reply, and BPG's advantages for it. Batch them with `jax.vmap`."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bpg_jax.core.returns import importance_ratios, lambda_returns


def policy_loss(logprobs: Array, advantages: Array, mask: Array) -> Array:
    """-Σ_t stop_gradient(A_t) log π_t. Every method is a choice of A, and likelihood is A = 1."""
    chex.assert_equal_shape([logprobs, advantages, mask])
    weights = jax.lax.stop_gradient(jnp.where(mask, advantages, 0))
    return -jnp.sum(weights * jnp.where(mask, logprobs, 0))


def bpg_advantages(
    logprobs: Array,
    behaviour_logprobs: Array,
    reward: ArrayLike,
    values: Array,
    mask: Array,
    *,
    lam: ArrayLike,
    clip: ArrayLike,
    trace: str,
) -> Array:
    """A_t = ρ_t (G_t - V_t), from Kandasamy et al. (2017)."""
    chex.assert_equal_shape([logprobs, behaviour_logprobs, values, mask])
    ratios = importance_ratios(logprobs, behaviour_logprobs, mask, clip=clip)
    return ratios * (lambda_returns(reward, values, ratios, mask, lam=lam, trace=trace) - values)


@functools.partial(jax.jit, static_argnames="trace")
def bpg_loss(
    logprobs: Array,
    behaviour_logprobs: Array,
    reward: ArrayLike,
    values: Array,
    mask: Array,
    *,
    lam: ArrayLike,
    clip: ArrayLike,
    trace: str,
) -> Array:
    """The paper's loss: -(1/T) Σ_t stop_gradient(ρ_t (G_t - V_t)) log π_t."""
    reply = logprobs, behaviour_logprobs, reward, values, mask
    advantages = bpg_advantages(*reply, lam=lam, clip=clip, trace=trace)
    return policy_loss(logprobs, advantages, mask) / jnp.maximum(mask.sum(), 1)
