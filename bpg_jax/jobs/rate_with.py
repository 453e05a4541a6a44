"""`rate_with`: a program's ratings of existing replies."""

import dataclasses
from typing import Any

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_replies
from bpg_jax.data.writing import Written, records_file, write_records
from bpg_jax.files import PathLike
from bpg_jax.jobs.guard import guarded
from bpg_jax.options import overridden
from bpg_jax.rating.blind import Scale, read_rubric
from bpg_jax.rating.programs import Asking, RatingFunction, name_of_program, terms_of_program


@dataclasses.dataclass(frozen=True)
class RatedByProgram(Written):
    replies: int
    unreadable: int  # These are left without a rating.

    def __str__(self) -> str:
        left = f" {self.unreadable:,} got no rating." if self.unreadable else ""
        return f"Wrote {counted(self.replies, 'model-labelled reply')} to {self.home}.{left}"


@guarded
def rate_with(
    function: RatingFunction,
    data: Data,
    out: PathLike | None = None,
    *,
    rater: str | None = None,
    rubric: PathLike | None = None,
    criterion: str | None = None,
    columns: Columns = Columns(),
    overwrite: bool = False,
    **flags: Any,
) -> RatedByProgram:
    """The records of `data`, in order, each with `function(prompt, reply)` as its only rating.

    The reply is text. The prompt is as `data` has it: text, or a list of `{role, content}`. None or
    NaN leaves a reply unrated. A `ModelRater` is such a function. `rubric`, `criterion`, and a
    scale given as `worst` and `best`, are recorded with the ratings.
    """
    scale, columns = overridden(flags, Scale(), columns)
    stated = scale if flags.keys() & vars(scale) else None
    terms = terms_of_program(function, stated, read_rubric(rubric))
    terms = dataclasses.replace(terms, criterion=criterion)
    name, records = rater or name_of_program(function), read_replies(data, columns)
    asking = Asking(function, records, records_file(out, data, columns, overwrite=True))
    may_replace = overwrite or (out is not None and asking.may_replace([out], name))
    target = records_file(out, data, columns, overwrite=may_replace)
    with asking.ratings(terms.scale) as ratings:
        rows = [
            terms.row(record.fields, name, rating=rating)
            for record, rating in zip(records, ratings, strict=True)
        ]
        write_records(target, rows)
    return RatedByProgram(target and str(out), len(rows), ratings.count(None), records=rows)
