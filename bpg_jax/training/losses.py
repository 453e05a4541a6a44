"""The methods' losses, one function each, and the normalisation that they share."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bpg_jax.core import losses


class Objective(NamedTuple):
    """What is compiled into a step."""

    loss: str | None  # A key of `LOSSES`, or None where no row is rated.
    trace: str = "truncated"


class LossSettings(NamedTuple):
    """What may change between steps at no cost."""

    mean_reward: float = 0.0
    reward_deviation: float = 1.0
    mean_length: float = 1.0
    lam: float = 1.0
    clip: float = 5.0


class Targets(NamedTuple):
    """What is known about a batch besides its tokens."""

    rewards: Array  # [B], from 0 to 1
    rated_weights: Array  # [B], 0 on unrated rows
    likelihood_weights: Array  # [B]
    ratio_powers: Array  # [B], from 0 (every ratio is 1) to 1 (plain ratios)
    temperatures: Array  # [B]
    behaviour: Array  # [N], log q
    start: Array  # [N], the starting model's log-probs


class RatedReply(NamedTuple):
    """One row of a batch. All but the reward are [T], and 0 where masked."""

    logprobs: Array
    behaviour: Array
    reward: Array
    values: Array
    mask: Array

    def advantage(self, settings: LossSettings) -> Array:
        return (self.reward - settings.mean_reward) / settings.reward_deviation


def _bpg(reply: RatedReply, settings: LossSettings, trace: str) -> Array:
    """The policy gradient itself."""
    return _bpg_over_length(reply, settings, trace) * reply.mask.sum() / settings.mean_length


def _bpg_over_length(reply: RatedReply, settings: LossSettings, trace: str) -> Array:
    """The paper's, in which a long reply's tokens count for less."""
    loss = losses.bpg_loss(*reply, lam=settings.lam, clip=settings.clip, trace=trace)
    return loss * settings.mean_length / settings.reward_deviation


def _filtered(reply: RatedReply, settings: LossSettings, trace: str) -> Array:
    return losses.filtered_loss(reply.logprobs.sum(), reply.advantage(settings))


def _rwr(reply: RatedReply, settings: LossSettings, trace: str) -> Array:
    return losses.rwr_loss(reply.logprobs.sum(), reply.advantage(settings), tau=1.0)


def _topr(reply: RatedReply, settings: LossSettings, trace: str) -> Array:
    return losses.topr_loss(reply.logprobs.sum(), reply.behaviour.sum(), reply.advantage(settings))


# Each is summed over a reply's tokens, with rewards in standard deviations.
LOSSES: dict[str, Callable[[RatedReply, LossSettings, str], Array]] = {
    "bpg": _bpg,
    "bpg_over_length": _bpg_over_length,
    "filtered": _filtered,
    "rwr": _rwr,
    "topr": _topr,
}


def tempered(logprobs: Array, behaviour: Array, powers: Array) -> Array:
    """The log q, [B, T], under which each row's ratios are (π / q) ** power."""
    return powers[:, None] * behaviour + (1 - powers[:, None]) * jax.lax.stop_gradient(logprobs)


def batch_loss(
    objective: Objective,
    settings: LossSettings,
    targets: Targets,
    logprobs: Array,
    behaviour: Array,
    values: Array,
    mask: Array,
) -> Array:
    """The weighted sum over rows; the last four arguments are [B, T].

    Dividing by the mean length brings every loss to the scale of one token, so that one penalty
    and one `ml_weight` mean the same for all of them.
    """
    rows = -targets.likelihood_weights * logprobs.sum(axis=1)
    if objective.loss is not None:
        behaviour = tempered(logprobs, behaviour, targets.ratio_powers)
        replies = RatedReply(logprobs, behaviour, targets.rewards, values, mask)
        loss = LOSSES[objective.loss]
        rated = jax.vmap(lambda reply: loss(reply, settings, objective.trace))(replies)
        rows += targets.rated_weights * jnp.where(targets.rated_weights > 0, rated, 0)
    return rows.sum() / settings.mean_length
