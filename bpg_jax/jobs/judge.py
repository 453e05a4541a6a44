"""`judge`: a small model of the ratings, and how far it can be trusted."""

import dataclasses
from typing import Any

from bpg_jax.data.audit import rating_warnings
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, name_of
from bpg_jax.data.grouping import conversation_ids
from bpg_jax.data.notes import counted
from bpg_jax.data.ratings import single_ratings
from bpg_jax.data.reading import read_feedback
from bpg_jax.data.text_audit import TextAudit
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.inference.features import observe_examples
from bpg_jax.jobs.inputs import usable_examples, warn, weighed
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.judging.folder import new_judge_folder, save_judge
from bpg_jax.judging.options import JudgeOptions
from bpg_jax.judging.recipe import JudgeRecipe
from bpg_jax.judging.summary import JudgeSummary
from bpg_jax.models.folder import load_model
from bpg_jax.options import overridden
from bpg_jax.training.rewards import varied_ratings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judged(JudgeSummary):
    out: str
    replies: int
    ratings: int

    def __str__(self) -> str:
        read = f"Read {counted(self.ratings, 'rating')} of {counted(self.replies, 'reply')}."
        advice = self.tastes_in_words() if self.trusted else ["More ratings may help."]
        return "\n".join([read, self.fit_in_words(), *advice, f"The judge is in {self.out}."])


def judge(
    model: PathLike,
    data: Data,
    out: PathLike,
    options: JudgeOptions = JudgeOptions(),
    *,
    columns: Columns = Columns(),
    overwrite: bool = False,
    **flags: Any,
) -> Judged:
    """Fits a judge to the ratings in `data`, on the frozen states of `model`.

    Any bot may have written the replies. `train` fits the same judge for itself.
    """
    options, columns = overridden(flags, options, columns)
    folder = new_judge_folder(out, overwrite=overwrite)
    records, reader = read_feedback(data, columns), load_model(model, **options.keywords)
    rated, recipe = usable_examples(reader, records), JudgeRecipe()
    rated = weighed(rated) if options.weigh_raters else rated
    varied_ratings(rated.records, centre_raters=options.centre_raters)
    if not conversation_ids(rated.records).any():
        raise UserError(
            f"The ratings in {name_of(data)} cover one conversation, so none can be held out. "
            "Rate more."
        )
    warn(rating_warnings(rated.records) + TextAudit(rated.records).warnings())
    logprobs, states, _ = observe_examples(reader, rated)
    fitted = fit_judge(
        rated, logprobs, states, recipe, centre_raters=options.centre_raters, seed=options.seed
    )
    save_judge(folder, fitted, reader, recipe)
    ratings = int(single_ratings(enumerate(rated.records)).is_distinct.sum())
    return Judged(out=str(out), replies=len(rated), ratings=ratings, **vars(fitted.summary))
