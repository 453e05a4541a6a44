"""`compare`: a paired test on two models' rated replies to the same prompts."""

import math
from typing import Any

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, name_of
from bpg_jax.data.reading import read_rated
from bpg_jax.data.records import Record
from bpg_jax.data.scales import clash
from bpg_jax.errors import UserError
from bpg_jax.evaluation.statistics.comparing import Compared, compare_records
from bpg_jax.options import overridden


def compare(
    baseline: Data,
    candidate: Data,
    *,
    gap: float | None = None,
    columns: Columns = Columns(),
    **flags: Any,
) -> Compared:
    """Pairs two files of rated replies by prompt, and tests the mean difference.

    Several replies to one prompt are averaged. `gap` is the smallest difference worth finding: it
    sizes the further ratings that an inconclusive test needs, and changes no verdict.
    """
    [columns] = overridden(flags, columns)
    if gap is not None and not 0 < gap < math.inf:
        raise UserError(f"--gap={gap} is out of range. It must be above 0.")
    old, new = read_rated(baseline, columns), read_rated(candidate, columns)
    names = name_of(baseline), name_of(candidate)
    names = names if names[0] != names[1] else ("the baseline", "the candidate")
    if why := clash(dict(zip(names, map(_on_no_stated_scale, (old, new)), strict=True))):
        raise UserError(why)
    return compare_records(old, new, gap=gap)


def _on_no_stated_scale(records: list[Record]) -> set[float]:
    given = (entry for record in records for entry in record.feedback if entry.kind == "rating")
    return {x.value for x in given if not (x.scale or x.criterion or x.by_model)}
