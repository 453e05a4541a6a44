"""The flags of `train`, resolved: which course they ask for, and a value for each one unset."""

import dataclasses
from typing import Any

from bpg_jax.errors import UserError
from bpg_jax.training.options import TrainOptions
from bpg_jax.training.steps import Method

_BY_REWARD_ALONE = ("filtered", "rwr", "topr")  # The methods that have no critic.
_RL_ALONE = ("step_prompts", "passes", "keep_weight")
_USUAL: dict[str, Any] = {
    "trace": "truncated",
    "lam": 1.0,
    "folds": 3,
    "penalty": 1.0,
    "ratio_power": 0.1,
    "anchor": 0.25,
    "centre_raters": True,
    "weigh_raters": True,
    "centre_prompts": True,
    "divide_by_length": False,
}
# What a flag left at None becomes.
PRESETS: dict[str, dict[str, Any]] = {
    "practice": _USUAL | {"critic": "group", "clip": 2.0, "epochs": 3, "bias_learning_rate": 0.01},
    "log": _USUAL | {"critic": "gtd", "clip": 1.0, "epochs": 9, "bias_learning_rate": 0.04},
    "paper": {
        "trace": "paper",
        "lam": 0.5,
        "folds": 1,
        "penalty": 0.0,
        "ratio_power": 1.0,
        "anchor": 0.0,
        "centre_raters": False,
        "weigh_raters": False,
        "centre_prompts": False,
        "divide_by_length": True,
        "critic": "constant",
        "clip": 5.0,
        "epochs": 9,
        "bias_learning_rate": 3e-4,
    },
}
LOG_ALONE = "--rounds=0, --folds=1, --preset=paper or a --method other than bpg"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(TrainOptions):
    """The options, with none of these left unset."""

    trace: str
    lam: float
    folds: int
    penalty: float
    ratio_power: float
    anchor: float
    centre_raters: bool
    weigh_raters: bool
    centre_prompts: bool
    divide_by_length: bool
    critic: str
    clip: float
    epochs: int
    bias_learning_rate: float

    def __post_init__(self) -> None:
        """The options were checked as they were made."""

    @property
    def on_log(self) -> bool:
        return _is_on_log(self)

    @property
    def changes(self) -> dict[str, Any]:
        """The options that differ from their defaults. Sharding changes no result."""
        unset = dataclasses.asdict(TrainOptions()) | _preset(self)
        given = dataclasses.asdict(self) | {"shard_weights": None}
        return {name: value for name, value in given.items() if value != unset[name]}

    @property
    def compiled(self) -> Method:
        of_bpg = "group" if self.critic == "group" else "returns"
        advantages = self.method if self.method in _BY_REWARD_ALONE else of_bpg
        return Method(advantages, self.trace, self.divide_by_length)

    @classmethod
    def of(cls, options: TrainOptions) -> "Recipe":
        """Refuses a flag that would do nothing, unless it only gives the default."""
        on_log, given = _is_on_log(options), dataclasses.asdict(options)
        preset = _preset(options)
        recipe = cls(**given | {name: x for name, x in preset.items() if given[name] is None})

        idle: dict[str, str] = {}
        if not on_log:
            idle |= dict.fromkeys(
                ("folds", "anchor", "ratio_power", "centre_prompts"), f"without {LOG_ALONE}"
            )
        elif options.rounds:
            raise UserError(f"--rounds counts steps of RL, and there are none with {LOG_ALONE}.")
        elif name := next((x for x in _RL_ALONE if given[x] != getattr(TrainOptions(), x)), None):
            raise UserError(f"--{name} is for RL, and there is none with {LOG_ALONE}.")
        elif recipe.critic == "group":
            raise UserError(
                f"--critic=group compares fresh replies, and there are none with {LOG_ALONE}."
            )
        elif options.encoder:
            raise UserError(f"--encoder is for the judge, and there is none with {LOG_ALONE}.")
        if recipe.critic == "group":
            idle |= dict.fromkeys(("lam", "trace"), "with --critic=group")
        if options.method in _BY_REWARD_ALONE:
            idle |= dict.fromkeys(
                ("critic", "lam", "trace", "clip"), f"with --method={options.method}"
            )
        if options.method != "bpg":
            idle |= dict.fromkeys(("anchor", "ratio_power"), f"with --method={options.method}")
        for name, when in idle.items():
            if getattr(recipe, name) != preset[name]:
                raise UserError(f"--{name} does nothing {when}. Leave it out.")
        return recipe


def _preset(options: TrainOptions) -> dict[str, Any]:
    if options.preset == "paper":
        return PRESETS["paper"]
    if options.method in _BY_REWARD_ALONE:
        return PRESETS["log"] | {"critic": "constant"}
    if _is_on_log(options):
        return PRESETS["log"]
    needs_values = options.lam not in (None, 1) or options.trace == "paper"
    return PRESETS["practice"] | ({"critic": "gtd"} if needs_values else {})


def _is_on_log(options: TrainOptions) -> bool:
    is_default = options.method == "bpg" and options.preset == "default"
    return not is_default or options.folds == 1 or options.rounds == 0
