"""The constants of a judge."""

import dataclasses
from collections.abc import Mapping

# How much of the worth each kernel is expected to explain, before any rating is seen.
_KERNELS = {
    "tokens": 1,
    "pairs": 1,
    "prompt": 1,
    "measurements": 1,
    "radial measurements": 1,
    "prompt_state": 1,
    "reply_states": 1,
    "radial reply_states": 1,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class JudgeRecipe:
    kernels: Mapping[str, float] = dataclasses.field(default_factory=_KERNELS.copy)
    # The shares of the ratings' variance that are expected to be due to the reply and to the rater,
    signal: float = 0.3
    leniency: float = 0.1
    prior_strength: float = 1.0  # and how many observed effects that expectation is worth.
    least_noise: float = 0.02  # Likewise a share.
    anchors: int = 2048  # Up to this many rated replies, the fit is exact.
    tuning_observations: int = 1200  # On which the kernels' weights and the noise are fitted,
    tuning_replies: int = 4000  # unless they read more replies than this,
    tuning_steps: int = 12  # in this many steps.
    jitter: float = 1e-4  # Keeps the anchors' kernel invertible where two of them are alike.
    folds: int = 5
    evidence: float = 2.5  # Standard errors of held-out skill, below which it is not trusted.
