"""`rate_with`: a program's ratings of existing replies."""

import dataclasses
from typing import Any

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_replies
from bpg_jax.data.records import FEEDBACK_FIELDS
from bpg_jax.data.writing import Written, records_file, write_records
from bpg_jax.files import PathLike
from bpg_jax.options import overridden
from bpg_jax.rating.programs import RatingFunction, ask_each, name_of_program


@dataclasses.dataclass(frozen=True)
class RatedByProgram(Written):
    replies: int
    unreadable: int  # These are left without a rating.

    def __str__(self) -> str:
        left = f" {self.unreadable:,} got no rating." if self.unreadable else ""
        return f"Wrote {counted(self.replies, 'model-labelled reply')} to {self.home}.{left}"


def rate_with(
    function: RatingFunction,
    data: Data,
    out: PathLike | None = None,
    *,
    rater: str | None = None,
    columns: Columns = Columns(),
    overwrite: bool = False,
    **flags: Any,
) -> RatedByProgram:
    """The records of `data`, in order, each with `function(prompt, reply)` as its only rating.

    The reply is text. The prompt is as `data` has it: text, or a list of `{role, content}`. None or
    NaN leaves a reply unrated. A `ModelRater` is such a function.
    """
    [columns] = overridden(flags, columns)
    target, records = (
        records_file(out, data, columns, overwrite=overwrite),
        read_replies(data, columns),
    )
    marks = {"rater": rater or name_of_program(function), "labelled_by": "model"}
    with ask_each(function, records, target) as ratings:
        rows = [
            {name: value for name, value in record.fields.items() if name not in FEEDBACK_FIELDS}
            | {"rating": rating}
            | marks
            for record, rating in zip(records, ratings, strict=True)
        ]
        write_records(target, rows)
    return RatedByProgram(target and str(out), len(rows), ratings.count(None), records=rows)
