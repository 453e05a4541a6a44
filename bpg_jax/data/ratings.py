"""From single noisy ratings to one number for each reply."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.fields.numbers import folded
from bpg_jax.data.records import Record

# A rater's offset is estimated as if they had also given this many average ratings.
_PRIOR_RATINGS = 5
_SMALL_SCALE = 10  # No rating of this size or less is an outlier.


class Ratings(NamedTuple):
    """Every single rating, as parallel arrays."""

    values: np.ndarray
    replies: np.ndarray  # The number of the reply that was rated.
    raters: np.ndarray  # The number of the rater, or -1 where none is named.


def single_ratings(numbered: Iterable[tuple[int, Record]]) -> Ratings:
    """Takes each record with its reply's number, and keeps no record in memory."""
    values: list[float] = []
    replies: list[int] = []
    raters: list[int] = []
    numbers: dict[str, int] = {}

    @functools.cache
    def number(name: str | None) -> int:
        """ "Ana" and "ana" are one rater."""
        return -1 if name is None else numbers.setdefault(folded(name), len(numbers))

    for reply, record in numbered:
        values += record.ratings
        replies += [reply] * len(record.ratings)
        raters += map(number, record.raters or [None] * len(record.ratings))
    return Ratings(np.array(values, float), np.array(replies, int), np.array(raters, int))


def mean_ratings(records: Sequence[Record], *, centre_raters: bool) -> np.ndarray:
    """Each record's mean rating on the file's scale, outliers pulled in; NaN if it has none."""
    ratings = single_ratings(enumerate(records))
    values = winsorised(ratings.values)
    if centre_raters:
        values = centred(values, ratings.raters)
    counts = np.bincount(ratings.replies, minlength=len(records))
    totals = np.bincount(ratings.replies, values, minlength=len(records))
    return totals / np.where(counts > 0, counts, np.nan)


def winsorised(values: np.ndarray) -> np.ndarray:
    """Moves each wild outlier to the nearest rating that is not one.

    With [low, high] the middle 90% of the ratings, an outlier lies further outside it than twice
    its width, and further than either end is from 0. Scales within +-10, and scales of two values,
    have no outliers however lopsided their use.
    """
    if len(np.unique(values)) <= 2:
        return values
    low = np.quantile(values, 0.05, method="higher")
    high = np.quantile(values, 0.95, method="lower")
    margin = max(2 * (high - low), abs(low), abs(high))
    if margin == 0:
        return values
    floor, ceiling = min(low - margin, -_SMALL_SCALE), max(high + margin, _SMALL_SCALE)
    tame = values[(floor <= values) & (values <= ceiling)]
    return np.clip(values, tame.min(), tame.max())


def centred(values: np.ndarray, raters: np.ndarray) -> np.ndarray:
    """Removes each named rater's offset, shrunk toward 0 for few ratings. The mean is kept."""
    named = raters >= 0
    if not named.any():
        return values
    who, given = raters[named], values[named]
    offsets = np.bincount(who, given - given.mean()) / (np.bincount(who) + _PRIOR_RATINGS)
    result = values.copy()
    result[named] -= offsets[who] - offsets[who].mean()
    return result
