"""`predict`: existing replies, with the ratings that a judge expects them to get."""

import dataclasses
from typing import Any

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_replies
from bpg_jax.data.writing import Written, records_file, write_records
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.inference.features import observe_examples
from bpg_jax.jobs.inputs import whole_examples
from bpg_jax.judging.description import describe
from bpg_jax.judging.folder import load_judge
from bpg_jax.models.options import Loading
from bpg_jax.options import overridden
from bpg_jax.terminal import log


@dataclasses.dataclass(frozen=True)
class Predicted(Written):
    replies: int
    mean_predicted_rating: float

    def __str__(self) -> str:
        return (
            f"Wrote {counted(self.replies, 'reply')} to {self.home}. The judge expects a mean "
            f"rating of {self.mean_predicted_rating:.3g}. That is a forecast, and no rater's "
            "verdict."
        )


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
    columns, loading = overridden(flags, columns, Loading(dtype=None))  # type: ignore[arg-type]
    target = records_file(out, data, columns, overwrite=overwrite)
    if target and target.is_relative_to(files.as_path(judge)):
        raise UserError(f"--out={out} is inside the judge's folder. Choose another --out.")
    records, (fitted, model) = read_replies(data, columns), load_judge(judge, loading)
    if not fitted.summary.trusted:
        log.warning(fitted.summary.fit_in_words())
    examples = whole_examples(model, records)
    logprobs, states, _ = observe_examples(model, examples)
    ratings, errors = fitted.predict(describe(examples, logprobs, states, fitted.rarity))
    rows = [
        {**record.fields, "predicted_rating": float(rating), "predicted_error": float(error)}
        for record, rating, error in zip(records, ratings, errors, strict=True)
    ]
    write_records(target, rows)
    return Predicted(target and str(out), len(records), float(ratings.mean()), records=rows)
