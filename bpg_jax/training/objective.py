"""A batch's loss: the chosen method and likelihood, each with a weight for every row."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bpg_jax.core import losses


class Objective(NamedTuple):
    """What is compiled into a step. The method "ml" has no rated rows."""

    method: str
    trace: str = "truncated"


class Knobs(NamedTuple):
    """What may change between steps at no cost."""

    mean_reward: float = 0.0
    reward_deviation: float = 1.0
    mean_length: float = 1.0
    lam: float = 1.0
    clip: float = 5.0


class Caution(NamedTuple):
    """How an update treats the rows whose q is a guess."""

    ratio_power: float = 1.0
    anchor: float = 0.0  # The weight of their likelihood.


class Signals(NamedTuple):
    """What is known about a batch besides its tokens."""

    rewards: Array  # [B], from 0 to 1
    rated_weights: Array  # [B], 0 on unrated rows
    likelihood_weights: Array  # [B]
    ratio_powers: Array  # [B], from 0 (every ratio is 1) to 1 (q is known)
    temperatures: Array  # [B]
    behaviour: Array  # [N], log q
    start: Array  # [N], the starting model's log-probs


def tempered(logprobs: Array, behaviour: Array, powers: Array) -> Array:
    """The log q, [B, T], under which each row's ratios are (π / q) ** power."""
    return powers[:, None] * behaviour + (1 - powers[:, None]) * jax.lax.stop_gradient(logprobs)


def batch_loss(
    objective: Objective,
    knobs: Knobs,
    signals: Signals,
    logprobs: Array,
    behaviour: Array,
    values: Array,
    mask: Array,
) -> Array:
    """The weighted sum over rows; the last four arguments are [B, T].

    Every method is brought to the scale of one token and one standard deviation of reward, so that
    one penalty and one `ml_weight` mean the same for all of them.
    """
    totals = logprobs.sum(axis=1)
    likelihood = -(signals.likelihood_weights * totals).sum() / knobs.mean_length
    advantages = (signals.rewards - knobs.mean_reward) / knobs.reward_deviation
    match objective.method:
        case "ml":
            return likelihood
        case "filtered":
            rated = losses.filtered_loss(totals, advantages) / knobs.mean_length
        case "rwr":
            rated = losses.rwr_loss(totals, advantages, tau=1.0) / knobs.mean_length
        case "topr":
            rated = losses.topr_loss(totals, behaviour.sum(axis=1), advantages) / knobs.mean_length
        case _:
            one = functools.partial(
                losses.bpg_loss, lam=knobs.lam, clip=knobs.clip, trace=objective.trace
            )
            behaviour = tempered(logprobs, behaviour, signals.ratio_powers)
            rated = jax.vmap(one)(logprobs, behaviour, signals.rewards, values, mask)
            rated = rated / knobs.reward_deviation
    rated = jnp.where(signals.rated_weights > 0, rated, 0)
    return (signals.rated_weights * rated).sum() + likelihood
