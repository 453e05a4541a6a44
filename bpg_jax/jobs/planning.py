"""The flags that a run leaves to the hardware: filled in once, kept with the run, and said."""

import dataclasses
from typing import Any

from bpg_jax.data.notes import counted
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.models.huggingface.families.reading import read_architecture
from bpg_jax.models.policy import Model
from bpg_jax.models.sources import Source
from bpg_jax.models.transformer.loading import count_weights
from bpg_jax.models.transformer.policy import TransformerPolicy
from bpg_jax.runtime import devices
from bpg_jax.runtime.plan import Hardware, choose
from bpg_jax.training.options import TrainOptions
from bpg_jax.training.recipe import Recipe

_WHAT_IS_TRAINED = ("lora_rank", "trainable_layers")
_BEFORE_PLANS = {"dtype": "float32", "lora_rank": 0}


def planned(
    model: PathLike, recipe: Recipe, begun: dict[str, Any] | None
) -> tuple[Recipe, dict[str, Any]]:
    """The recipe with its unset flags filled in, and those, to be stored as the run's "plan".

    `begun` describes the run that this one resumes. Its plan stands, on any hardware. Sharding
    changes no result, so it is left to each loading of the model.
    """
    source, unused = Source.open(model), {"shard_weights"}
    if is_lstm := source.about.get("kind") == "lstm":
        weights, layers = 0, 1
    else:
        architecture = read_architecture(source.location.folder / "config.json")
        weights, layers = count_weights(architecture), len(architecture.layers)
        if "bias_learning_rate" in recipe.changes and not recipe.on_log:
            raise UserError(
                "--bias_learning_rate does nothing in a transformer's RL. Leave it out."
            )
    if is_lstm or source.stored:  # A model folder says what is trained in it.
        unused |= {*_WHAT_IS_TRAINED}
    if recipe.on_log:
        unused |= {"step_prompts", "batch_size", "passes"}
    if recipe.on_log or recipe.rounds:
        unused |= {"minutes"}

    given = {name: value for name, value in vars(recipe).items() if value is not None}
    kept = begun.get("plan", _BEFORE_PLANS) if begun else {}
    if kept.get("trainable_layers", 0) > layers:  # Another model's run, which will be refused.
        kept = {}
    chosen = choose(Hardware.present(), weights, layers, kept | given)._asdict()
    plan = {name: value for name, value in chosen.items() if name not in {*given, *unused}}
    return dataclasses.replace(recipe, **plan), plan


def usual(model: PathLike) -> Recipe:
    """As `train` would run it with no flags. Replies read in its dtype are not read again there."""
    return planned(model, Recipe.of(TrainOptions()), None)[0]


def in_words(model: Model, recipe: Recipe, minutes: float | None) -> str:
    policy = model.policy
    parts = [f"{policy.dtype} (--dtype)"]
    if devices.is_spread(model.params):
        parts.append("frozen weights split over the devices (--shard_weights)")
    if isinstance(policy, TransformerPolicy) and not recipe.train_all:
        top, rank = policy.trainable_layers, policy.lora_rank
        layers = f"all {top}" if top == policy.layers else f"the top {top} of {policy.layers}"
        parts.append(
            f"adapters of rank {rank} in {layers} layers (--lora_rank, --trainable_layers)"
            if rank
            else f"{layers} layers trained in full (--trainable_layers)"
        )
    if recipe.step_prompts:
        parts.append(f"{counted(recipe.step_prompts, 'prompt')} a step (--step_prompts)")
    if recipe.passes:
        parts.append(f"{counted(recipe.passes, 'pass')} over their replies (--passes)")
    if recipe.batch_size:
        parts.append(f"{counted(recipe.batch_size, 'reply')} a batch (--batch_size)")
    if minutes:
        parts.append(f"up to {minutes:g} minutes (--minutes)")
    return f"On {Hardware.present().name}: {'; '.join(parts)}."
