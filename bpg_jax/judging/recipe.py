"""The constants of a judge."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class JudgeRecipe:
    anchors: int = 2048  # Up to this many rated replies, the fit is exact.
    tuning_observations: int = 1500  # On which the kernels' weights and the noise are fitted,
    tuning_replies: int = 5000  # unless they read more replies than this,
    tuning_rounds: int = 12  # in this many steps.
    least_noise: float = 0.02  # As a share of the ratings' variance.
    jitter: float = 1e-4  # Keeps the anchors' kernel invertible where two of them are alike.
    folds: int = 5
    evidence: float = 3.0  # Standard errors of held-out skill, below which it is not trusted.
