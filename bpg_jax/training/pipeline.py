"""From rated replies to a model, one way: each stage reads only what earlier ones made.

records ──prepare──> Experience ──fit_judge──> Judge ────────┐
                         └──learn_from_log──> weights ──rehearse──> Model
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import conversation_ids
from bpg_jax.data.records import Prompt
from bpg_jax.errors import UserError
from bpg_jax.inference.sampling import Reply
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.judging.judge import Judge
from bpg_jax.models.policy import Model
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.training.change import Change
from bpg_jax.training.critic import critic_setup
from bpg_jax.training.cross_validation import FromLog, learn_from_log
from bpg_jax.training.experience import Experience, prepare
from bpg_jax.training.fitting import Metrics
from bpg_jax.training.imitation import best_from_elsewhere, to_imitate
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rehearsal import Rehearsed, rehearse
from bpg_jax.training.rewards import varied_ratings
from bpg_jax.training.rounds import MEAN_REWARD, Rounds
from bpg_jax.training.vetting import Vetting


@dataclasses.dataclass(frozen=True)
class Outcome:
    model: Model  # The starting model itself, if nothing was learned.
    sources: list[str]  # Where each reply's q came from.
    judge: Judge | None
    from_log: FromLog
    rehearsed: Rehearsed | None
    vetting: Vetting
    replies: list[Reply]  # The model's greedy replies to the vetting's prompts.

    @property
    def history(self) -> list[Metrics]:
        return self.from_log.history + (self.rehearsed.history if self.rehearsed else [])

    @property
    def learned_from(self) -> list[str]:
        if not (self.rehearsed and self.rehearsed.kept):
            return ["log"] * bool(self.from_log.epoch)
        return [*["log"] * self.from_log.says_more, "rehearsal"]


def check_trainable(rated: Examples, recipe: Recipe) -> None:
    """Refuses, before anything is written, ratings that `improve` could not use."""
    varied_ratings(rated.records, centre_raters=recipe.centre_raters)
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
    prompts: Sequence[Prompt] = (),
    behaviour_model: Model | None = None,
    unrated: Examples | None = None,
    cache_gb: float,
    folder: RunFolder | None = None,
) -> Outcome:
    """Rehearsal answers `prompts` or, if there are none, the rated replies' own."""
    change = Change(start, train_all=recipe.train_all)
    prompts = list(dict.fromkeys(prompts or (record.prompt for record in rated.records)))
    experience, seen = prepare(
        start, rated, recipe, behaviour_model=behaviour_model, unrated=unrated, cache_gb=cache_gb
    )
    vetting = Vetting.of(start, prompts, experience.lengths, recipe.vetting, recipe.seed)

    judge = None
    if recipe.rehearses:
        observed = seen.logprobs[: len(rated)], seen.states[: len(rated)]
        settings: dict[str, Any] = {"centre_raters": recipe.centre_raters, "seed": recipe.seed}
        judge = fit_judge(rated, *observed, recipe.judge, **settings)

    from_log = FromLog(change.start, 0, False, [])
    if _learns_from_log(experience, judge, recipe, is_large=start.is_large):
        from_log = learn_from_log(change, experience, seen.cache, recipe, vetting, folder)

    rehearsed = None
    if judge and judge.summary.trusted:
        share = recipe.rehearsal_size(start.is_large).best_share
        best = best_from_elsewhere(rated, experience.sources, seen, judge, share)
        imitated = to_imitate(rated, best, unrated, recipe)
        rounds = Rounds(start, judge, prompts, rated, recipe, vetting, imitated)
        critic = critic_setup(start, experience, seen.cache, MEAN_REWARD, recipe)
        rehearsed = rehearse(change, from_log, rounds, critic, vetting, recipe, folder)

    model = start
    if rehearsed and rehearsed.kept:
        model = change.applied(rehearsed.trainable)
    elif from_log.epoch:
        model = change.applied(from_log.trainable)
    replies = vetting.before if model is start else vetting.replies(model)
    return Outcome(model, experience.sources.tolist(), judge, from_log, rehearsed, vetting, replies)


def _learns_from_log(
    experience: Experience, judge: Judge | None, recipe: Recipe, *, is_large: bool
) -> bool:
    """Whether BPG is tried on the logged replies. Their held-out ratings then decide."""
    if judge is None or recipe.tempers:
        return True
    if (experience.sources == "starting_model").mean() > recipe.most_guessed:
        return False  # The ratios would correct nothing, so these replies teach through the judge.
    # Rehearsal ends in about the same place without it, and for a large model it takes the longer.
    return not (is_large and judge.summary.trusted)
