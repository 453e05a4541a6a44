"""The GTD(λ) critic as training uses it: on whitened features, starting from the constant."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logit

from bpg_jax.core.critic import CriticState
from bpg_jax.data.batching import shuffled
from bpg_jax.inference.features import FeatureCache, features_of
from bpg_jax.models.policy import Model
from bpg_jax.runtime import devices
from bpg_jax.training.experience import Experience
from bpg_jax.training.recipe import Recipe


class CriticSetup(NamedTuple):
    centre: Array  # [C]
    whitener: Array  # [C, C]
    alpha: float
    beta: float

    def features(self, raw: Array) -> Array:
        """[N, C] to [N, C + 1]; the last feature is the constant 1."""
        return jnp.pad((raw - self.centre) @ self.whitener, [(0, 0), (0, 1)], constant_values=1)


def critic_setup(
    model: Model,
    experience: Experience,
    cache: FeatureCache | None,
    mean_reward: float,
    recipe: Recipe,
) -> CriticSetup | None:
    """Whitens the features' strong directions, and leaves the faint ones to learn slowly.

    The constant critic needs none.
    """
    if recipe.critic != "gtd":
        return None
    rows = shuffled(np.arange(experience.rated), recipe.seed, 0)
    tokens, parts = experience.tokens, []
    for batch in tokens.batches(rows):
        packed = tokens.pack(batch, devices.count())
        used: Any = np.asarray(features_of(model, tokens, packed, cache).reply)[packed.replies.used]
        parts.append(np.asarray(model.policy.critic_features(used)))
        if sum(map(len, parts)) >= recipe.gtd.sample_tokens:
            break
    sample = np.concatenate(parts)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample, rowvar=False, bias=True)))
    whitener = axes / np.sqrt(variances + recipe.gtd.damping * variances.mean() + 1e-12)
    rate = (
        recipe.gtd.rate / max(mean_reward * (1 - mean_reward), 0.1) ** 2
    )  # Undoes the slope of V.
    return CriticSetup(jnp.asarray(sample.mean(axis=0)), jnp.asarray(whitener), rate, rate / 4)


def initial_critic(setup: CriticSetup, mean_reward: float) -> CriticState:
    zeros = jnp.zeros(len(setup.centre) + 1)
    return CriticState(xi=zeros.at[-1].set(logit(np.clip(mean_reward, 0.01, 0.99))), w=zeros + 0)
