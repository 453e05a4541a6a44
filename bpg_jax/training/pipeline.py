"""From rated replies to a model, one way: each stage reads only what earlier ones made."""

import dataclasses

from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import conversation_ids
from bpg_jax.errors import UserError
from bpg_jax.inference.sampling import Reply
from bpg_jax.models.policy import Model
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.training.change import Change
from bpg_jax.training.cross_validation import FromLog, learn_from_log
from bpg_jax.training.experience import prepare
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rewards import rewards_of
from bpg_jax.training.vetting import Vetting


@dataclasses.dataclass(frozen=True)
class Outcome:
    model: Model  # The starting model itself, if nothing was learned.
    sources: list[str]  # Where each reply's q came from.
    from_log: FromLog
    vetting: Vetting
    replies: list[Reply]  # The model's greedy replies to the vetting's prompts.


def check_trainable(rated: Examples, recipe: Recipe) -> None:
    """Refuses, before anything is written, ratings that `improve` could not use."""
    rewards_of(rated.records, centre_raters=recipe.centre_raters, centre_prompts=False)
    if (count := conversation_ids(rated.records).max() + 1) < recipe.folds:
        raise UserError(
            f"The ratings from {rated.records[0].place} on cover {count} conversation(s), too few "
            f"to split into {recipe.folds} folds. Rate more, or train unchecked with --folds=1."
        )


def improve(
    start: Model,
    rated: Examples,
    recipe: Recipe,
    *,
    behaviour_model: Model | None = None,
    unrated: Examples | None = None,
    cache_gb: float,
    folder: RunFolder | None = None,
) -> Outcome:
    change = Change(start, train_all=recipe.train_all)
    experience, cache = prepare(
        start, rated, recipe, behaviour_model=behaviour_model, unrated=unrated, cache_gb=cache_gb
    )
    vetting = Vetting.of(start, rated, recipe.vetting, recipe.seed)
    from_log = learn_from_log(change, experience, cache, recipe, vetting, folder)
    model = change.applied(from_log.trainable) if from_log.epoch else start
    replies = vetting.before if model is start else vetting.replies(model)
    return Outcome(model, experience.sources.tolist(), from_log, vetting, replies)
