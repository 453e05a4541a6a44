"""`predict`: existing replies, with the ratings that a judge expects them to get."""

import dataclasses

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.reading import read_replies
from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.inference.features import observe_examples
from bpg_jax.jobs.inputs import whole_examples
from bpg_jax.judging.description import describe
from bpg_jax.judging.folder import load_judge
from bpg_jax.terminal import log


@dataclasses.dataclass(frozen=True)
class Predicted:
    out: str
    replies: int
    mean_predicted_rating: float

    def __str__(self) -> str:
        return (
            f"Wrote {self.replies:,} replies to {self.out}. The judge expects a mean rating of "
            f"{self.mean_predicted_rating:.3g}. That is a forecast, and no rater's verdict."
        )


def predict(
    judge: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    columns: Columns = Columns(),
    overwrite: bool = False,
) -> Predicted:
    """Writes the records of `data`, in order, with `predicted_rating` and `predicted_error`.

    Both are on the ratings' own scale. The error is a standard deviation: the judge's doubt about
    the mean rating of replies like this one. A single rating's noise comes on top of it.
    """
    target, folder = files.new_file(out, overwrite=overwrite), files.as_path(judge)
    if target.resolve() == files.as_path(data).resolve() or target.is_relative_to(folder):
        raise UserError(f"--out={out} would replace an input. Choose another --out.")
    records, (fitted, model) = read_replies(data, columns), load_judge(judge)
    if not fitted.summary.trusted:
        log.warning(fitted.summary.fit_in_words())
    examples = whole_examples(model, records)
    logprobs, states, _ = observe_examples(model, examples)
    ratings, errors = fitted.predict(describe(examples, logprobs, states, fitted.rarity))
    rows = (
        {**record.fields, "predicted_rating": float(rating), "predicted_error": float(error)}
        for record, rating, error in zip(records, ratings, errors, strict=True)
    )
    write_records(target, rows)
    return Predicted(str(out), len(records), float(ratings.mean()))
