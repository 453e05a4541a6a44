"""The constants of a judge."""

import dataclasses
from collections.abc import Mapping

# These measurements have a curve of their own, since raters may have a limit in mind.
_CURVES = (
    *("length", "sentences", "repeated pairs", "mean log-prob"),
    *("covers the turn", "drawn from the turn", "covers the prompt", "drawn from the prompt"),
)
# How much of the worth each kernel is expected to explain, before any rating is seen.
_KERNELS = {
    "tokens": 0.6,
    "pairs": 0.5,
    "taken from": 0.4,
    "put in": 0.4,
    "prompt_state * taken from": 3,  # Which part of a prompt to take up depends on what it asks.
    "prompt_state * put in": 3,
    "measurements": 1,
    "radial steps": 1.5,
    "radial reply_peaks": 0.7,
    "reply_states": 1.5,
    "radial reply_states": 2.2,
    "prompt_state * reply_states": 1,  # With the next: what suits one case may not suit another.
    "turn * words": 1.5,
    "rubric words": 0.7,  # A few words among thousands, so a few ratings can show what each does.
    "turn * rubric words": 3,
    "prompt": 0.5,  # These two keep an easy prompt from passing for a good reply.
    "prompt_state": 0.3,
    **{f"steps of {name}": 0.25 for name in _CURVES},
}
# These join them where a sentence encoder reads the replies too.
ENCODER_KERNELS = {"likeness": 1.5, "radial reply_meaning": 1, "turn_meaning * reply_meaning": 1.5}


@dataclasses.dataclass(frozen=True, kw_only=True)
class JudgeRecipe:
    kernels: Mapping[str, float] = dataclasses.field(default_factory=_KERNELS.copy)
    # The shares of the ratings' variance that are expected to be due to the reply and to the rater,
    signal: float = 0.35
    leniency: float = 0.1
    prior_strength: float = 2.0  # and how many observed effects that expectation is worth.
    least_noise: float = 0.02  # Likewise a share.
    anchors: int = 2048  # Up to this many rated replies, the fit is exact.
    tuning_observations: int = 1200  # On which the kernels' weights and the noise are fitted,
    tuning_replies: int = 4000  # unless they read more replies than this,
    tuning_steps: int = 14  # in this many steps.
    jitter: float = 1e-4  # Keeps the anchors' kernel invertible where two of them are alike.
    reach: float = 1.5  # Standard deviations past the rated measurements, over which credit fades.
    range_replies: int = 100  # Few replies show little of the range: this many double the reach.
    folds: int = 5
    evidence: float = 2.0  # Standard errors of held-out skill, below which it is not trusted.
