"""How much each token of a reply with a reward is pushed up or down: one function a method."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.core.losses import bpg_advantages
from bpg_jax.core.returns import importance_ratios


class Settings(NamedTuple):
    """What may change between updates with nothing compiled anew."""

    mean_length: float = 1.0
    lam: float = 1.0
    clip: float = 5.0
    # Where rewards lie on the critic's scale, which runs from 0 to 1.
    mean_reward: float = 0.5
    reward_deviation: float = 1 / 6

    def for_critic(self, rewards: Array) -> Array:
        return jnp.clip(self.mean_reward + self.reward_deviation * rewards, 0, 1)


class Rewarded(NamedTuple):
    """One reply. All but the reward are [T]."""

    logprobs: Array
    behaviour: Array  # log q
    reward: Array  # Less its baseline, in standard deviations.
    values: Array
    mask: Array


def leads(rewards: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each reward less its group's mean. An unknown one, NaN, becomes 0.

    Among replies to one prompt this cancels all that the prompt itself earns.
    """
    known = np.isfinite(rewards)
    filled = np.where(known, rewards, 0)
    means = np.bincount(groups, filled) / np.maximum(np.bincount(groups, known), 1)
    return known * (filled - means[groups])


def relative(rewards: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The `leads`, in standard deviations."""
    centred = leads(rewards, groups)
    return centred / max(centred.std(), 1e-3)


def _group(reply: Rewarded, settings: Settings, trace: str) -> Array:
    """The reward, whose baseline was the replies to the same prompt, under capped ratios."""
    ratios = importance_ratios(reply.logprobs, reply.behaviour, reply.mask, clip=settings.clip)
    return ratios * reply.reward


def _returns(reply: Rewarded, settings: Settings, trace: str) -> Array:
    """λ-returns less the critic's values, which are constant or learned by GTD(λ)."""
    scaled = reply._replace(reward=settings.for_critic(reply.reward))
    advantages = bpg_advantages(*scaled, lam=settings.lam, clip=settings.clip, trace=trace)
    return advantages / settings.reward_deviation


def _filtered(reply: Rewarded, settings: Settings, trace: str) -> Array:
    return reply.mask * (reply.reward > 0)


def _rwr(reply: Rewarded, settings: Settings, trace: str) -> Array:
    """Reward-weighted regression. The weight stops at e^5, which only very skewed ratings reach."""
    return reply.mask * jnp.exp(jnp.minimum(reply.reward, 5))


def _topr(reply: Rewarded, settings: Settings, trace: str) -> Array:
    """Tapered off-policy REINFORCE: a bad reply is pushed down less as it becomes unlikely."""
    taper = jnp.exp(jnp.minimum((reply.logprobs - reply.behaviour).sum(), 0))
    return reply.mask * reply.reward * jnp.where(reply.reward > 0, 1, taper)


ADVANTAGES: dict[str, Callable[[Rewarded, Settings, str], Array]] = {
    "group": _group,
    "returns": _returns,
    "filtered": _filtered,
    "rwr": _rwr,
    "topr": _topr,
}
