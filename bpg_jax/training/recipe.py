"""Every number that shapes a run of `train`: its flags, resolved, and the constants behind them."""

import dataclasses
from typing import Any

from bpg_jax.training.options import TrainOptions

# What a flag left at None becomes.
PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "trace": "truncated",
        "lam": 1.0,
        "clip": 1.0,
        "critic": "gtd",
        "folds": 3,
        "penalty": 1.0,
        "bias_learning_rate": 0.04,
        "ratio_power": 0.1,
        "anchor": 0.25,
        "centre_raters": True,
        "centre_prompts": True,
    },
    "paper": {
        "trace": "paper",
        "lam": 0.5,
        "clip": 5.0,
        "critic": "constant",
        "folds": 1,
        "penalty": 0.0,
        "bias_learning_rate": 3e-4,
        "ratio_power": 1.0,
        "anchor": 0.0,
        "centre_raters": False,
        "centre_prompts": False,
    },
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticRecipe:
    rate: float = 0.005
    damping: float = 1.0  # Directions with less than this times the mean variance stay faint.
    sample_tokens: int = 10_000  # From which the features' scale is measured.
    warm_up: int = 2  # Passes over the ratings before the policy moves.


@dataclasses.dataclass(frozen=True, kw_only=True)
class PenaltyRecipe:
    """The pull toward the starting weights, while learning from the logged replies."""

    # At the last epoch, times the number of rated replies: a prior counts for less as evidence
    # grows. The first epoch's are `span` times as strong.
    weight: float = 1.0
    bias: float = 0.03
    span: float = 100.0
    scale: float = 0.3  # A model that has become certain has no gradient left, so this one stays.
    sharpening_scale: float = 0.02
    scale_rate: float = 1.5  # Times the bias's, so that the scale settles within an epoch.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectionRecipe:
    """Which epoch on the logged replies is kept. Margins are in standard errors."""

    evidence: float = 2.5  # Over no change. Each epoch is another chance for noise to pass.
    margin: float = 0.75  # Over the epoch kept so far, which moved less.
    over_sharpening: float = 1.5  # Only a change to what the model says can harm greedy replies.
    patience: int = 3  # Epochs without a better score, after which training stops.
    diagnosed: int = 256  # Replies scored for the metrics, where none is held out.


@dataclasses.dataclass(frozen=True, kw_only=True)
class VettingRecipe:
    """The greedy replies that show whether a model has broken down."""

    prompts: int = 128
    prompts_if_large: int = 32
    shortest_limit: int = 64  # Tokens.
    # The rise in the share of replies with each fault that counts as breaking down. Sound replies
    # repeat a phrase now and then, the more so the longer they are.
    unfinished: float = 0.1
    empty: float = 0.1
    repeating: float = 0.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The first fields are those of `TrainOptions`, with a preset's value for each one unset."""

    dtype: str
    trainable_layers: int | None
    seed: int
    method: str
    preset: str
    critic: str
    epochs: int
    batch_size: int | None
    accumulate: int
    learning_rate: float
    clip: float
    ml_weight: float
    train_all: bool
    trace: str
    lam: float
    folds: int
    penalty: float
    bias_learning_rate: float
    ratio_power: float
    anchor: float
    centre_raters: bool
    centre_prompts: bool

    unrated_per_rated: int = 4  # The most that are read from --ml_data.
    gtd: CriticRecipe = CriticRecipe()
    penalties: PenaltyRecipe = PenaltyRecipe()
    selection: SelectionRecipe = SelectionRecipe()
    vetting: VettingRecipe = VettingRecipe()

    @classmethod
    def of(cls, options: TrainOptions) -> "Recipe":
        given = dataclasses.asdict(options)
        unset = {k: v for k, v in PRESETS[options.preset].items() if given[k] is None}
        if options.method in ("filtered", "rwr", "topr"):  # These judge by the mean rating alone.
            unset["critic"] = "constant"
        return cls(**given | unset)

    def as_json(self) -> dict[str, dict[str, Any]]:
        """The "options", which flags set, and the rest of the "recipe"."""
        values = dataclasses.asdict(self)
        flags = {field.name: values.pop(field.name) for field in dataclasses.fields(TrainOptions)}
        return {"options": flags, "recipe": values}
