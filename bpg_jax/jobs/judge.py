"""`judge`: a small model of the ratings, and how far it can be trusted."""

import dataclasses
from typing import Any

from bpg_jax.data.audit import rating_warnings
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_feedback
from bpg_jax.data.table import table_of
from bpg_jax.data.text_audit import TextAudit
from bpg_jax.files import PathLike
from bpg_jax.inference.readings import read
from bpg_jax.jobs import planning
from bpg_jax.jobs.guard import guarded
from bpg_jax.jobs.inputs import usable_examples, warn, weighed
from bpg_jax.judging.criteria import weights_in
from bpg_jax.judging.fitting import fit_judge, refuse_too_few
from bpg_jax.judging.folder import StoredJudge, new_judge_folder, save_judge
from bpg_jax.judging.options import JudgeOptions
from bpg_jax.judging.scorecard import WordModel
from bpg_jax.judging.summary import JudgeSummary
from bpg_jax.models.encoder import load_encoder
from bpg_jax.models.folder import load_model, with_system
from bpg_jax.options import overridden


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judged(JudgeSummary):
    out: str
    replies: int
    ratings: int

    def __str__(self) -> str:
        read = f"Read {counted(self.ratings, 'rating')} of {counted(self.replies, 'reply')}."
        advice = self.tastes_in_words() if self.trusted else ["More ratings may help."]
        return "\n".join([read, self.fit_in_words(), *advice, f"The judge is in {self.out}."])


@guarded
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
    records, criteria = read_feedback(data, columns), weights_in(columns)
    encoder = load_encoder(options.encoder)
    usual = planning.usual(model)
    loading = dataclasses.replace(options, dtype=options.dtype or usual.dtype).keywords
    # With adapters, the judge's copy of the model is saved without its weights.
    reader = load_model(model, lora_rank=usual.lora_rank, replies=records, **loading)
    reader = with_system(reader, columns.system)
    rated = usable_examples(reader, records)
    rated = weighed(rated) if options.weigh_raters else rated
    refuse_too_few(rated.records, criteria)
    warn(rating_warnings(rated.records) + TextAudit(rated.records).warnings())
    fitted = fit_judge(
        rated,
        read(reader, rated),
        criteria=criteria,
        encoder=encoder,
        centre_raters=options.centre_raters,
        weigh_raters=options.weigh_raters,
        seed=options.seed,
    )
    seen = frozenset(prompt_key(record.prompt) for record in rated.records)
    save_judge(folder, StoredJudge(fitted, reader, WordModel.fit(rated.records), seen), model)
    ratings = len(table_of(rated.records))
    return Judged(out=str(out), replies=len(rated), ratings=ratings, **vars(fitted.summary))
