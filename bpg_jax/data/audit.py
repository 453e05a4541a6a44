"""What is worth knowing about a set of ratings before training on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.notes import counted
from bpg_jax.data.ratings import COMPARISON, SINGLE, Ratings, centred, single_ratings, winsorised
from bpg_jax.data.records import Record

_FEW_REPLIES = 200
_LOPSIDED = 0.95
_LOW_AGREEMENT = 0.1
_ENOUGH_TO_JUDGE_AGREEMENT = 30  # Replies with several ratings.
_MOST_BARS = 11


class Agreement(NamedTuple):
    correlation: float | None  # Between two ratings of one reply; None if it cannot be known.
    replies: int  # How many replies have several ratings.


def rating_warnings(records: Sequence[Record]) -> list[str]:
    """Sentences on whatever limits what can be learned from these (merged) records."""
    return warnings_about(single_ratings(enumerate(records)))


def warnings_about(ratings: Ratings) -> list[str]:
    rated, ratings = len(np.unique(ratings.replies)), ratings.only(ratings.is_distinct)
    values = ratings.values
    if not len(values):
        return [
            "No reply is rated. Name the ratings with --rating_column or --ratings_file, or "
            "collect some with `bpg rate`."
        ]
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) == 1:
        return [
            f"Every rating is {levels[0]:g}, so there is no signal to learn from. Check "
            "--rating_column, or rate both good and bad replies."
        ]
    found = []
    if counts.max() >= _LOPSIDED * len(values):
        found.append(
            f"{counts.max() / len(values):.1%} of the ratings are {levels[counts.argmax()]:g}. "
            f"All the signal is in the other {len(values) - counts.max():,}."
        )
    if rated < _FEW_REPLIES:
        found.append(f"Only {counted(rated, 'rated reply')}: expect little to be learned.")
    tame = winsorised(values)
    if wild := int((tame != values).sum()):
        found.append(
            f"{counted(wild, 'rating')} far outside the rest, the furthest "
            f"{values[np.abs(values - tame).argmax()]:g}, will be pulled in to the range "
            f"{tame.min():g} to {tame.max():g}."
        )
    correlation, replies = agreement(ratings)
    if replies >= _ENOUGH_TO_JUDGE_AGREEMENT and (correlation or 0) < _LOW_AGREEMENT:
        found.append(
            f"Two ratings of one reply barely agree (correlation {correlation or 0:.2f}). "
            "Clearer instructions for raters may help more than further ratings."
        )
    if repeats := repeated_ratings(ratings):
        found.append(
            f"{counted(repeats, 'rating')} came from a rater who had already rated that reply. "
            "All are counted; remove the rows if they were exported twice."
        )
    return found


def agreement(ratings: Ratings) -> Agreement:
    """The one-way intraclass correlation, once outliers and raters' offsets are removed.

    It is the share of a rating's variance that is due to the reply. A named rater counts once for
    each reply, since agreeing with oneself shows nothing.
    """
    ratings = ratings.only(ratings.kinds == ratings.kinds.min(initial=COMPARISON))
    ratings = ratings.only(ratings.is_distinct)
    values = centred(winsorised(ratings.values), ratings.raters)
    keep = _first_by_each_rater(ratings)
    keep &= np.bincount(ratings.replies, keep)[ratings.replies] > 1
    values = values[keep]
    _, replies, sizes = np.unique(ratings.replies[keep], return_inverse=True, return_counts=True)
    total, groups = len(values), len(sizes)
    if groups < 2 or np.ptp(values) == 0:
        return Agreement(None, groups)
    means = np.bincount(replies, values) / sizes
    between = (sizes * (means - values.mean()) ** 2).sum() / (groups - 1)
    within = ((values - means[replies]) ** 2).sum() / (total - groups)
    size = (total - (sizes**2).sum() / total) / (groups - 1)
    return Agreement(float((between - within) / (between + (size - 1) * within)), groups)


def repeated_ratings(ratings: Ratings) -> int:
    """How many ratings are not a named rater's first of that reply."""
    return int((~_first_by_each_rater(ratings)).sum())


def _first_by_each_rater(ratings: Ratings) -> np.ndarray:
    first = (ratings.raters < 0) | (ratings.kinds != SINGLE)  # A reply may meet several rivals.
    pairs = ratings.replies * (ratings.raters.max(initial=0) + 2) + ratings.raters
    first[np.unique(pairs, return_index=True)[1]] = True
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
