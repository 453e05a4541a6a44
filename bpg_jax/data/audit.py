"""What is worth knowing about a set of ratings before training on it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.notes import counted, shown
from bpg_jax.data.raters import NO_PATTERN, has_no_pattern
from bpg_jax.data.ratings import by_measure, leniency, tamed, winsorised
from bpg_jax.data.records import Record
from bpg_jax.data.scales import deviation, unit_of
from bpg_jax.data.table import COMPARISON, CORRECTION, RATING, Table, table_of

_FEW_REPLIES = 60
_LOPSIDED = 0.9
_LOW_AGREEMENT = 0.1
_ENOUGH_TO_JUDGE_AGREEMENT = 30  # Replies with several ratings.
_MOST_BARS = 11


class Agreement(NamedTuple):
    correlation: float | None  # Between two ratings of one reply; None if it cannot be known.
    replies: int  # How many replies have several ratings.


@dataclasses.dataclass(frozen=True)
class Measured:
    """The ratings on one scale and criterion, by people or by a model."""

    kind: str  # "rating" or "conversation"
    scale: str | None
    criterion: str | None
    labelled_by: str  # "people" or "model"
    ratings: int
    mean: float
    histogram: dict[str, int]
    used: bool  # Whether it is about the criterion that is learned.


def measured(table: Table) -> list[Measured]:
    """The main measure first."""
    found, rows_of = [], by_measure(table)
    for number in sorted(rows_of, key=lambda x: x != table.main):
        rows, (kind, scale, criterion, by_model) = rows_of[number], table.measure_names[number]
        if table.kinds[rows[0]] < COMPARISON:
            values, who = table.values[rows], "model" if by_model else "people"
            figures = len(values), float(values.mean()), histogram(values)
            is_used = bool(table.on_criterion[rows[0]])
            found.append(Measured(kind, scale, criterion, who, *figures, is_used))
    return found


def rating_warnings(records: Sequence[Record]) -> list[str]:
    """Sentences on whatever limits what can be learned from these (merged) records."""
    table = table_of(records)
    return warnings_about(table, agreement(table))


def warnings_about(table: Table, agreed: Agreement) -> list[str]:
    if not len(table):
        return [
            table.unmatched
            or "No reply is rated. Name the ratings with --rating_column or --ratings_file, or "
            "collect some with `bpg rate`."
        ]
    found = [*filter(None, [table.unmatched]), *_about_criteria(table)]
    table = table.only(table.on_criterion)
    if nothing := _no_signal(table):
        return [*found, nothing]
    found += _nearly_alike(table)
    if (rated := int(np.count_nonzero(np.bincount(table.cells.replies)))) < _FEW_REPLIES:
        found.append(f"Only {counted(rated, 'rated reply')}: expect little to be learned.")
    values, tame = table.values, tamed(table)
    if wild := int((tame != values).sum()):
        found.append(
            f"{counted(wild, 'rating')} far outside the rest, the furthest "
            f"{values[np.abs(values - tame).argmax()]:g}, will be pulled in to the range "
            f"{tame.min():g} to {tame.max():g}."
        )
    if agreed.replies >= _ENOUGH_TO_JUDGE_AGREEMENT and (agreed.correlation or 0) < _LOW_AGREEMENT:
        found.append(
            f"Two ratings of one reply barely agree (correlation {agreed.correlation or 0:.2f}). "
            "Clearer instructions for raters may help more than further ratings."
        )
    if repeats := repeated_ratings(table):
        found.append(
            f"{counted(repeats, 'rating')} came from a rater who had already rated that reply. "
            "All are counted; remove the rows if they were exported twice."
        )
    return found


def _about_criteria(table: Table) -> Iterator[str]:
    if table.undecided:
        yield table.undecided
    elif table.criterion and (others := table.other_criteria):
        yield (
            f"The bot is judged by {shown(table.criterion)}, and not by "
            f"{', '.join(map(shown, others[:5]))}. To mix them, give weights with --criteria."
        )


def _no_signal(table: Table) -> str | None:
    if has_no_pattern(table):
        return NO_PATTERN
    if np.ptp(table.values) or (table.values[table.kinds >= COMPARISON] > 0).any():
        return None
    if (table.kinds >= COMPARISON).all():
        return "Every comparison is a tie, so there is no signal to learn from."
    return (
        f"Every rating is {table.values[0]:g}, so there is no signal to learn from. Check "
        "--rating_column, or rate both good and bad replies."
    )


def _nearly_alike(table: Table) -> Iterator[str]:
    values = table.values[table.measures == table.main]
    levels, counts = np.unique(values, return_counts=True)
    usual, others = levels[counts.argmax()], len(values) - counts.max()
    if (
        counts.max() < _LOPSIDED * len(values)
        or table.measure_names[table.main].kind == "correction"
    ):
        return
    share = f"{counts.max() / len(values):.1%}"
    if table.measure_names[table.main].kind == "comparison":
        if usual == 0:
            yield (
                f"Nearly all comparisons are ties ({share}), and the bot can learn only from the "
                f"other {others:,}. Compare replies that differ more."
            )
        return
    remedy = (
        "Rate replies to harder prompts, or ask raters to keep the top rating for the best"
        if usual >= values.mean()
        else "Add good replies, such as raters' corrections, or start from a stronger model"
    )
    yield (
        f"Nearly all ratings are alike: {share} of the ratings are {usual:g}, and the bot can "
        f"learn only from the other {others:,}. {remedy}; or have raters choose between two "
        "replies, which parts them even when both get the same rating."
    )


def agreement(table: Table) -> Agreement:
    """The one-way intraclass correlation on the main measure, less outliers and leniency.

    It is the share of a rating's variance that is due to the reply. A named rater counts once for
    each reply, since agreeing with oneself shows nothing.
    """
    if not len(table):
        return Agreement(None, 0)
    table = table.only((table.measures == table.main) & (table.kinds < CORRECTION))
    values, items = tamed(table), table.replies
    if (table.kinds == COMPARISON).any():  # Of each pair of replies, with a side drawn by chance.
        low, high = np.sort([table.replies, table.rivals], axis=0)
        items = np.unique(low * (high.max() + 1) + high, return_inverse=True)[1]
        sides = np.random.default_rng(0).choice([-1, 1], len(items))[items]
        values = values * sides * np.where(table.replies == low, 1, -1)
    keep = _first_by_each_rater(items, table.raters)
    keep &= np.bincount(items, keep)[items] > 1
    _, replies, sizes = np.unique(items[keep], return_inverse=True, return_counts=True)
    total, groups = len(replies), len(sizes)
    if groups < 2:
        return Agreement(None, groups)
    values = (values[keep] - leniency(table.only(keep), values[keep])) / unit_of(values)
    if not deviation(values):
        return Agreement(None, groups)
    means = np.bincount(replies, values) / sizes
    between = (sizes * (means - values.mean()) ** 2).sum() / (groups - 1)
    within = ((values - means[replies]) ** 2).sum() / (total - groups)
    size = (total - (sizes**2).sum() / total) / (groups - 1)
    return Agreement(float((between - within) / (between + (size - 1) * within)), groups)


def repeated_ratings(table: Table) -> int:
    """How many ratings are not a named rater's first of that reply, on those terms."""
    table = table.only(table.kinds == RATING)
    who = np.where(table.raters < 0, -1, table.raters * len(table.measure_names) + table.measures)
    return int((~_first_by_each_rater(table.replies, who)).sum())


def _first_by_each_rater(items: np.ndarray, raters: np.ndarray) -> np.ndarray:
    first = raters < 0
    if not first.all():
        first[np.unique(items * (raters.max() + 2) + raters, return_index=True)[1]] = True
    return first


def histogram(values: np.ndarray) -> dict[str, int]:
    """Counts by rating or, on a fine scale, by range. Outliers fall in the end ranges."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= _MOST_BARS:
        return {f"{level:.15g}": int(count) for level, count in zip(levels, counts, strict=True)}
    tame = winsorised(values)
    edges = np.linspace(tame.min(), tame.max(), _MOST_BARS)
    places = np.searchsorted(edges[1:-1], tame, side="right")
    edges[[0, -1]] = levels[[0, -1]]
    bars: dict[str, int] = {}
    for index, count in enumerate(np.bincount(places, minlength=_MOST_BARS - 1)):
        label = f"{edges[index]:g} to {edges[index + 1]:g}"
        bars[label] = bars.get(label, 0) + int(count)
    return bars
