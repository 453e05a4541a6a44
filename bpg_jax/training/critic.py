"""The GTD(λ) critic as training uses it: on whitened features, starting from the constant."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logit

from bpg_jax.core.critic import CriticState
from bpg_jax.data.batching import Packer
from bpg_jax.inference.features import trunks_of
from bpg_jax.models.policy import Model
from bpg_jax.training.pool import Entry

_RATE = 0.005
_SAMPLE = 256  # Replies, from which the features' scale is measured.


class CriticSetup(NamedTuple):
    centre: Array  # [C]
    whitener: Array  # [C, C]
    alpha: float
    beta: float

    def features(self, raw: Array) -> Array:
        """[N, C] to [N, C + 1]; the last feature is the constant 1."""
        return jnp.pad((raw - self.centre) @ self.whitener, [(0, 0), (0, 1)], constant_values=1)


def critic_setup(model: Model, entries: Sequence[Entry], mean_reward: float) -> CriticSetup:
    """Whitens the features' strong directions. Those under the mean variance learn slowly."""
    some = entries[:: -(-len(entries) // _SAMPLE)]
    tokens = Packer([x.prompt for x in some], [x.reply for x in some], 16)
    trunks = [x.trunk for x in some if x.trunk] or trunks_of(model, tokens, np.inf) or []
    features: Any = np.concatenate([trunk.reply for trunk in trunks])
    sample = np.asarray(model.policy.critic_features(features))
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample, rowvar=False, bias=True)))
    whitener = axes / np.sqrt(variances + variances.mean() + 1e-12)
    rate = _RATE / max(mean_reward * (1 - mean_reward), 0.1) ** 2  # Undoes the slope of V.
    return CriticSetup(jnp.asarray(sample.mean(axis=0)), jnp.asarray(whitener), rate, rate / 4)


def initial_critic(setup: CriticSetup, mean_reward: float) -> CriticState:
    zeros = jnp.zeros(len(setup.centre) + 1)
    return CriticState(xi=zeros.at[-1].set(logit(np.clip(mean_reward, 0.01, 0.99))), w=zeros + 0)
