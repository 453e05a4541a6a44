"""Every number that shapes a run of `train`: its flags, resolved, and the constants behind them."""

import dataclasses
from typing import Any

from bpg_jax.judging.recipe import JudgeRecipe
from bpg_jax.training.options import TrainOptions

_BY_MEAN_RATING = ("filtered", "rwr", "topr")  # The methods that have no critic.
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
        "weigh_raters": True,
        "centre_prompts": True,
        "divide_by_length": False,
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
        "weigh_raters": False,
        "centre_prompts": False,
        "divide_by_length": True,
    },
}
# What a run.json that has no "recipe" leaves unsaid.
_BEFORE_RECIPES: dict[str, dict[str, Any]] = {
    "options": {"divide_by_length": True, "rounds": 0, "weigh_raters": False},
    "recipe": {"vetting": {"prompts_if_large": 32, "distinct": 1.0}},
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
    prompts_if_large: int = 64
    shortest_limit: int = 64  # Tokens.
    # The rise in the share of replies with each fault that counts as breaking down. Sound replies
    # repeat a phrase now and then, the more so the longer they are.
    unfinished: float = 0.1
    empty: float = 0.1
    repeating: float = 0.25
    distinct: float = 0.25  # The fall in the number of distinct replies, as a share of the start's.


@dataclasses.dataclass(frozen=True, kw_only=True)
class RehearsalSize:
    rounds: int
    epochs: int  # The rounds are split into this many, and the model is checked after each.
    prompts: int  # In a round.
    replies: int  # To each prompt.
    batch: int  # Replies of the logged length in an update.
    # What a stock reply loses, in deviations of the ratings. Few replies show less likeness.
    stock_cost: float = 1.0
    best_share: float = 0.0  # Of the log, to imitate. It makes up for drawing few replies.


@dataclasses.dataclass(frozen=True, kw_only=True)
class RehearsalRecipe:
    small: RehearsalSize = RehearsalSize(rounds=60, epochs=6, prompts=32, replies=8, batch=64)
    large: RehearsalSize = RehearsalSize(
        rounds=15, epochs=3, prompts=16, replies=4, batch=16, stock_cost=4.0, best_share=0.25
    )
    most_prompts: int = 20_000  # That are read from --prompts.
    best_weight: float = 1.0  # What --ml_weight is to --ml_data, for the log's best replies.
    length_room: float = 1.25  # A reply is cut at this times the rated ones' 95th percentile.
    # What a reply loses, in standard deviations of the ratings:
    fault_cost: float = 1.0  # for being empty or cut, if no rated reply was,
    repeat_cost: float = 1.0  # for repeating a phrase, if no rated reply did,
    distance_cost: float = 2.0  # and, over `Rounds.reach`, for each nat of distance from the start.
    least_distance_cost: float = 0.02
    most_distance: float = 0.3  # Nats a reply, times the reach.
    # The weights' step size is --learning_rate at this width, and falls as the model widens.
    usual_width: int = 400
    least_width: int = 64
    bias_rate: float = 0.05  # Times --bias_learning_rate.
    averaged_share: float = 0.1  # The moving average spans this share of the rounds.
    caution: float = 1.5  # Standard errors taken off the judge's gain before it is believed.
    least_gain: float = 0.1  # In deviations of the ratings. Its own blind spots can fake as much.
    patience: int = 3  # Epochs without one to keep, after which rehearsal stops.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The first fields are those of `TrainOptions`, with a preset's value for each one unset."""

    dtype: str
    max_prompt_tokens: int | None
    max_reply_tokens: int | None
    trainable_layers: int | None
    lora_rank: int | None
    shard_weights: bool | None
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
    weigh_raters: bool
    centre_prompts: bool
    divide_by_length: bool
    rounds: int | None

    tempers: bool  # Whether --ratio_power or --anchor was given, so that a guessed q is wanted.

    most_guessed: float = 0.5  # The share of guessed q past which only the judge reads the log.
    unrated_per_rated: int = 4  # The most that are read from --ml_data.
    gtd: CriticRecipe = CriticRecipe()
    penalties: PenaltyRecipe = PenaltyRecipe()
    selection: SelectionRecipe = SelectionRecipe()
    vetting: VettingRecipe = VettingRecipe()
    judge: JudgeRecipe = JudgeRecipe()
    rehearsal: RehearsalRecipe = RehearsalRecipe()

    @property
    def loss(self) -> str:
        if self.method in _BY_MEAN_RATING:
            return self.method
        return "bpg_over_length" if self.divide_by_length else "bpg"

    @property
    def rehearses(self) -> bool:
        """Whether the run fits a judge and, if that can be trusted, rehearses."""
        is_default = self.method == "bpg" and self.preset == "default"
        return is_default and self.folds > 1 and self.rounds != 0

    def rehearsal_size(self, is_large: bool) -> RehearsalSize:
        size = self.rehearsal.large if is_large else self.rehearsal.small
        return dataclasses.replace(
            size, rounds=self.rounds or size.rounds, batch=self.batch_size or size.batch
        )

    @classmethod
    def of(cls, options: TrainOptions, begun: dict[str, Any] | None = None) -> "Recipe":
        """A run that has `begun`, whose run.json this is, keeps the constants it began with."""
        given, defaults = dataclasses.asdict(options), PRESETS[options.preset]
        if begun is not None and "recipe" not in begun:
            defaults = defaults | _BEFORE_RECIPES["options"]
        unset = {name: value for name, value in defaults.items() if given[name] is None}
        if options.method in _BY_MEAN_RATING:
            unset["critic"] = "constant"
        recipe = cls(
            **given | unset, tempers=options.ratio_power is not None or options.anchor is not None
        )
        return _replaced(recipe, (_BEFORE_RECIPES | begun)["recipe"]) if begun else recipe

    def as_json(self, begun: dict[str, Any] | None = None) -> dict[str, dict[str, Any]]:
        """The "options", which flags set, and the rest of the "recipe", in the form of `begun`."""
        values = dataclasses.asdict(self)
        flags = {field.name: values.pop(field.name) for field in dataclasses.fields(TrainOptions)}
        del flags["shard_weights"]  # It changes no result, so it may differ on resuming.
        if begun is not None and "recipe" not in begun:
            implied = _BEFORE_RECIPES["options"].items()
            return {"options": dict(item for item in flags.items() if item not in implied)}
        return {"options": flags, "recipe": values}


def _replaced(constants: Any, stored: dict[str, Any]) -> Any:
    changes = {
        name: _replaced(getattr(constants, name), value) if isinstance(value, dict) else value
        for name, value in stored.items()
    }
    return dataclasses.replace(constants, **changes)
