"""`predict`: existing replies, with the ratings that a judge expects them to get."""

import dataclasses
from typing import Any

import numpy as np

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.feedback import merge_repeats
from bpg_jax.data.grouping import were_seen
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_replies
from bpg_jax.data.records import Record
from bpg_jax.data.writing import Written, records_file, write_records
from bpg_jax.files import PathLike
from bpg_jax.inference.readings import read
from bpg_jax.jobs.guard import guarded
from bpg_jax.jobs.inputs import whole_examples
from bpg_jax.judging.folder import StoredJudge, load_judge
from bpg_jax.judging.scorecard import Scorecard, scorecard
from bpg_jax.models.options import Loading
from bpg_jax.options import overridden
from bpg_jax.terminal import log


@dataclasses.dataclass(frozen=True)
class Predicted(Written):
    replies: int
    mean_predicted_rating: float
    scorecard: Scorecard | None  # Where enough of the replies are rated, and new to the judge.

    def __str__(self) -> str:
        forecast = (
            f"Wrote {counted(self.replies, 'reply')} to {self.home}. The judge expects a mean "
            f"rating of {self.mean_predicted_rating:.3g}. That is a forecast, and no rater's "
            "verdict."
        )
        return f"{forecast}\n{self.scorecard}" if self.scorecard else forecast


@guarded
def predict(
    judge: PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    columns: Columns = Columns(),
    overwrite: bool = False,
    **flags: Any,
) -> Predicted:
    """Writes the records of `data`, in order, with `predicted_rating` and `predicted_error`.

    Both are on the ratings' own scale. The error is a standard deviation: the judge's doubt about
    the mean rating of replies like this one. A single rating's noise comes on top of it.
    """
    columns, loading = overridden(flags, columns, Loading())
    target = records_file(out, data, columns, overwrite=overwrite)
    records, stored = read_replies(data, columns), load_judge(judge, loading)
    fitted, model = stored.judge, stored.model
    if not fitted.summary.trusted:
        log.warning(fitted.summary.fit_in_words())
    examples = whole_examples(model, records)
    ratings, errors = fitted.predict(fitted.describe(examples, read(model, examples)))
    rows = [
        {**record.fields, "predicted_rating": float(rating), "predicted_error": float(error)}
        for record, rating, error in zip(records, ratings, errors, strict=True)
    ]
    write_records(target, rows)
    card = _scorecard(stored, records, ratings)
    return Predicted(target and str(out), len(records), float(ratings.mean()), card, records=rows)


def _scorecard(stored: StoredJudge, records: list[Record], ratings: np.ndarray) -> Scorecard | None:
    """Conversations that the judge learned from would flatter it, so they are left out."""
    if stored.rival is None:  # A folder of format 1 does not say which those are.
        return None
    predicted = {record.identity: x for record, x in zip(records, ratings, strict=True)}
    rated = merge_repeats([record for record in records if record.feedback])
    new = [x for x, seen in zip(rated, were_seen(rated, stored.seen), strict=True) if not seen]
    if len(new) < len(rated):
        known = counted(len(rated) - len(new), "rated reply")
        log.info(f"The judge learned from the prompts of {known}, so those are no test of it.")
    return scorecard(new, np.array([predicted[x.identity] for x in new]), stored.rival)
