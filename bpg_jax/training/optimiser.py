"""Adam on the trainable parameters, each role with its own step size and pull toward the start."""

from typing import Any, NamedTuple

import jax
import optax

from bpg_jax.models.policy import Params
from bpg_jax.training.change import split

_ADAPTER_RATE = 10  # Times the weights', in up to this many layers.
_FEW_LAYERS = 2


class Rates(NamedTuple):
    """Traced values, so that a schedule or a search over them compiles nothing new."""

    weight: float
    bias: float = 0.0
    scale: float = 0.0
    weight_penalty: float = 0.0  # The loss gains penalty / 2 times the squared distance moved.
    bias_penalty: float = 0.0
    scale_penalty: float = 0.0
    max_norm: float | None = None
    momentum: float = 0.9


def make_optimiser(roles: Any, rates: Rates, start: Params | None) -> optax.GradientTransformation:
    """An optimiser for the trainable half of `split`.

    The frozen half never enters it, so nothing can decay it or count it in a norm. (A bare
    `optax.masked` over the whole tree would add the raw gradient to the frozen leaves.)
    """
    roles, _ = split(roles, roles)
    # Adam moves every layer's adapters as far, and their effects add up.
    adapted = sum("adapter" in jax.tree.leaves(part) for part in roles.values())
    adapter_rate = _ADAPTER_RATE * (_FEW_LAYERS / max(adapted, _FEW_LAYERS)) ** 0.5

    def only(role: str, rate: float) -> optax.GradientTransformation:
        return optax.masked(optax.scale(-rate), jax.tree.map(lambda r: r == role, roles))

    def pull(gradients: Params, params: Params) -> Params:
        if start is None:
            return gradients
        penalties = {
            "weight": rates.weight_penalty,
            "adapter": rates.weight_penalty / adapter_rate,
            "bias": rates.bias_penalty,
            "scale": rates.scale_penalty,
        }
        return jax.tree.map(
            lambda g, now, then, role: g + penalties[role] * (now - then),
            *(gradients, params, start, roles),
        )

    return optax.chain(
        optax.identity() if rates.max_norm is None else optax.clip_by_global_norm(rates.max_norm),
        optax.stateless(pull),
        optax.scale_by_adam(b1=rates.momentum, b2=0.99),
        only("weight", rates.weight),
        only("adapter", adapter_rate * rates.weight),
        only("bias", rates.bias),
        only("scale", rates.scale),
    )
