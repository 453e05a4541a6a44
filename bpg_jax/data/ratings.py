"""From the table of feedback to one number for each reply, for what cannot fit a judge."""

from collections.abc import Callable, Sequence

import numpy as np

from bpg_jax.data.records import Record
from bpg_jax.data.scales import bounds, deviation, unit_of
from bpg_jax.data.table import COMPARISON, Table, table_of

# A rater's leniency is estimated as if they had also matched the others this many times.
PRIOR_RATINGS = 2
_SOLVER_STEPS = 200
_SMALL_SCALE = 10  # Steps from 0.


def mean_ratings(records: Sequence[Record], *, centre_raters: bool) -> np.ndarray:
    """Each record's mean rating on the main scale, outliers pulled in; NaN if it has none.

    A model's ratings count only for replies that no person judged. `centre_raters` takes off each
    rater's leniency, as far as replies that several rated show it.
    """
    table = table_of(records).about_worth()
    if not len(table):
        return np.full(len(records), np.nan)
    values, is_rating = on_main_scale(table), table.kinds < COMPARISON
    if centre_raters:
        values = values - leniency(table, values, same_replies(records))
    # A win is worth a standard deviation more than a loss. With no ratings, that is 1 and 0.
    ratings = values[(table.measures == table.main) & is_rating]
    middle, step = (
        (ratings.mean(), deviation(ratings) or unit_of(ratings)) if len(ratings) else (0.5, 1)
    )
    rows, replies, shares = table.cells
    said = np.where(
        is_rating[rows], values[rows], middle + step * np.sign(shares) * values[rows] / 2
    )
    by_model = table.by_model[rows]
    counts = ~by_model | (np.bincount(replies, ~by_model)[replies] == 0)
    sizes = np.bincount(replies, counts, len(records))
    means = np.bincount(replies, said * counts, len(records)) / np.where(sizes > 0, sizes, np.nan)
    # A reply whose rival was left out is neither good nor bad.
    is_alone = [any(x.kind in ("comparison", "correction") for x in r.feedback) for r in records]
    return np.where(np.isnan(means) & is_alone, middle, means)


def same_replies(records: Sequence[Record]) -> np.ndarray:
    """A number for each record, equal where the same text answers the same prompt."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault((x.prompt, x.reply), len(numbers)) for x in records], int)


def by_measure(table: Table) -> dict[int, np.ndarray]:
    """The rows of each measure that has any."""
    order = np.argsort(table.measures, kind="stable")
    numbers, starts = np.unique(table.measures[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=False))


def tamed(table: Table) -> np.ndarray:
    """The values with outliers pulled in, measure by measure. A stated scale has none."""
    values = table.values.copy()
    for number, rows in by_measure(table).items():
        if not bounds(table.measure_names[number].scale):
            values[rows] = winsorised(values[rows])
    return values


def on_main_scale(table: Table) -> np.ndarray:
    """Ratings go end to end where both scales state their ends, and otherwise by their mean and
    spread. Comparisons stay as they are.
    """
    values, rows_of, main = tamed(table), by_measure(table), table.measure_names[table.main]
    model, ends = values[rows_of[table.main]], bounds(main.scale)
    for number, rows in rows_of.items():
        measure, own = table.measure_names[number], values[rows]
        is_alike = (measure.kind, measure.scale) == (main.kind, main.scale)
        if table.kinds[rows[0]] >= COMPARISON or (is_alike and (ends or measure == main)):
            continue
        if ends and (own_ends := bounds(measure.scale)):
            values[rows] = np.interp(own, own_ends, ends)
        elif table.kinds[rows_of[table.main][0]] >= COMPARISON:  # People compared; a model rated.
            values[rows] = 0.5 + _standard(own) / 2
        else:
            values[rows] = model.mean() + (deviation(model) or unit_of(model)) * _standard(own)
    return values


def _standard(values: np.ndarray) -> np.ndarray:
    spread = deviation(values)
    return (values - values.mean()) / spread if spread else np.zeros(len(values))


def leniency(table: Table, values: np.ndarray, replies: np.ndarray | None = None) -> np.ndarray:
    """For each row, how much higher its rater rates on its measure than others rate the same thing.

    This is ridge regression of `values` on raters, with a free term for each reply. So a rater who
    shares no reply has no leniency, however high their ratings: their replies may be the better
    ones. The mean is 0. `replies` maps the table's replies to those that count as one.
    """
    rated = table.kinds < COMPARISON
    about = table.replies[rated] if replies is None else replies[table.replies[rated]]
    items = about * 2 + table.kinds[rated]  # A conversation is not its first turn.
    keys = (table.raters[rated] + 1) * len(table.measure_names) + table.measures[rated]
    who, found = np.unique(keys, return_inverse=True)[1], np.zeros(len(table))
    if not who.any():
        return found
    sizes, unit = np.bincount(items)[items], unit_of(values[rated])

    def excess(x: np.ndarray) -> np.ndarray:
        """Each rater's total, over what the same replies got on average."""
        return np.bincount(who, x - np.bincount(items, x)[items] / sizes)

    offsets = ridge_solution(lambda x: excess(x[who]), excess(values[rated] / unit))
    # People set the level, where there are any, and a model is brought to it.
    anchors = ~table.by_model[rated] if not table.by_model[rated].all() else slice(None)
    found[rated] = (offsets[who] - offsets[who][anchors].mean()) * unit
    return found


def ridge_solution(normal: Callable[[np.ndarray], np.ndarray], totals: np.ndarray) -> np.ndarray:
    """The x with normal(x) + PRIOR_RATINGS * x = totals. A crowd is too large for a matrix."""
    from scipy.sparse import linalg  # `check` starts sooner without it.

    shape = (len(totals), len(totals))
    system = linalg.LinearOperator(shape, lambda x: normal(x) + PRIOR_RATINGS * x, dtype=float)
    return linalg.cg(system, totals, rtol=1e-10, maxiter=_SOLVER_STEPS)[0]


def winsorised(values: np.ndarray) -> np.ndarray:
    """Moves each wild outlier to the nearest rating that is not one.

    With [low, high] the middle 90% of the ratings, an outlier lies further outside it than twice
    its width, and further than either end is from 0. Scales of two values, of ten steps either
    side of 0, and of fractions from 0 to 1 have no outliers, however lopsided their use.
    """
    levels = np.unique(values)
    if len(levels) <= 2 or (levels[0] >= 0 and 0.1 < levels[-1] <= 1):
        return values
    low = np.quantile(values, 0.05, method="higher")
    high = np.quantile(values, 0.95, method="lower")
    margin = max(2 * (high - low), abs(low), abs(high))
    if margin == 0:
        return values
    small = _SMALL_SCALE * np.median(np.diff(levels)[: max(len(levels) // 2, 1)]) * (1 + 1e-9)
    floor, ceiling = min(low - margin, -small), max(high + margin, small)
    tame = values[(floor <= values) & (values <= ceiling)]
    return np.clip(values, tame.min(), tame.max())
