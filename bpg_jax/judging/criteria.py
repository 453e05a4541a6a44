"""Several criteria, such as helpfulness and toxicity, and the weights that make them one rating."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bpg_jax.data.columns import Columns
from bpg_jax.data.fields.criteria import Criteria
from bpg_jax.data.fields.numbers import folded
from bpg_jax.data.notes import shown
from bpg_jax.data.table import Table
from bpg_jax.errors import UserError
from bpg_jax.judging.observations import RatingScale

_UNNAMED = "overall"  # What --criteria calls the feedback that names no criterion.


def weights_in(columns: Columns) -> dict[str, float] | None:
    return Criteria(columns.criteria).weights if columns.criteria else None


def rows_by_criterion(
    table: Table, criteria: Mapping[str, float] | None
) -> list[tuple[float, np.ndarray]]:
    """The weight of each criterion that counts, and which rows are about it."""
    if not criteria or not any(measure.criterion for measure in table.measure_names):
        if len(table) and table.undecided:
            raise UserError(table.undecided)
        return [(1.0, table.on_criterion)]
    names = [folded(measure.criterion or _UNNAMED) for measure in table.measure_names]
    found = []
    for name, weight in criteria.items():
        rows = np.array([x == folded(name) for x in names], bool)[table.measures]
        if not rows.any():
            known = dict.fromkeys(x.criterion or _UNNAMED for x in table.measure_names)
            raise UserError(
                f"--criteria names {shown(name)}, on which nothing is rated. Choose from: "
                f"{', '.join(map(shown, known))}."
            )
        found += [(weight, rows)] if weight else []
    return found


def combined_scale(
    weights: Sequence[float], scales: Sequence[RatingScale]
) -> tuple[RatingScale, np.ndarray]:
    """The scale of the criteria's weighted mean, and the share of each one's deviation in it."""
    shares = np.array(weights) / np.abs(weights).sum()
    means, deviations, *ends = shares * np.transpose(scales)
    deviation, (lowest, highest) = math.hypot(*deviations), np.sort(ends, axis=0).sum(axis=1)
    return RatingScale(
        *map(float, (means.sum(), deviation, lowest, highest))
    ), deviations / deviation
