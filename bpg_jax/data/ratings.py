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


SINGLE, CONVERSATION, COMPARISON = range(3)  # The first kind that a file has sets its scale.


class Ratings(NamedTuple):
    """Every single rating, as parallel arrays. A conversation's is repeated for each turn."""

    values: np.ndarray
    replies: np.ndarray  # The number of the reply that was rated.
    raters: np.ndarray  # The number of the rater, or -1 where none is named.
    kinds: np.ndarray
    leaders: np.ndarray  # The index of the first rating of the same comparison or conversation.
    names: list[str]  # Of the raters.

    @property
    def is_distinct(self) -> np.ndarray:
        return (self.kinds != CONVERSATION) | (self.leaders == np.arange(len(self.values)))

    def only(self, kept: np.ndarray) -> "Ratings":
        """A group whose leader goes must go with it."""
        leaders = (np.cumsum(kept) - 1)[self.leaders[kept]]
        return Ratings(
            self.values[kept],
            self.replies[kept],
            self.raters[kept],
            self.kinds[kept],
            leaders,
            self.names,
        )


def single_ratings(numbered: Iterable[tuple[int, Record]]) -> Ratings:
    """Takes each record with its reply's number, and keeps no record in memory."""
    values: list[float] = []
    replies: list[int] = []
    raters: list[int] = []
    grouped: list[tuple[int, int, int]] = []  # Index, kind and leader.
    names: dict[str, tuple[int, str]] = {}
    firsts: dict[int, int] = {}

    @functools.cache
    def number(name: str | None) -> int:
        """ "Ana" and "ana" are one rater."""
        return -1 if name is None else names.setdefault(folded(name), (len(names), name))[0]

    for reply, record in numbered:
        for index, group in enumerate(record.groups, len(values)):
            if group:
                kind = COMPARISON if group.kind == "comparison" else CONVERSATION
                grouped.append((index, kind, firsts.setdefault(hash(group), index)))
        values += record.ratings
        replies += [reply] * len(record.ratings)
        raters += map(number, record.raters or [None] * len(record.ratings))
    kinds, leaders = np.full(len(values), SINGLE), np.arange(len(values))
    indexes, *found = np.array(grouped, int).reshape(-1, 3).T
    kinds[indexes], leaders[indexes] = found
    arrays = np.array(values, float), np.array(replies, int), np.array(raters, int)
    return Ratings(*arrays, kinds, leaders, [name for _, name in names.values()])


def mean_ratings(records: Sequence[Record], *, centre_raters: bool) -> np.ndarray:
    """Each record's mean rating on the file's scale, outliers pulled in; NaN if it has none."""
    ratings = single_ratings(enumerate(records))
    values = adjusted(ratings, centre_raters=centre_raters)
    counts = np.bincount(ratings.replies, minlength=len(records))
    totals = np.bincount(ratings.replies, values, minlength=len(records))
    return totals / np.where(counts > 0, counts, np.nan)


def adjusted(ratings: Ratings, *, centre_raters: bool) -> np.ndarray:
    """On one scale, with outliers pulled in and, if asked, each rater's offset removed."""
    distinct, values = ratings.is_distinct, ratings.values.copy()
    main = distinct & (ratings.kinds == ratings.kinds.min(initial=COMPARISON))
    values[main] = winsorised(values[main])
    if (wholes := distinct & ~main & (ratings.kinds == CONVERSATION)).any():
        tame = winsorised(values[wholes])
        values[wholes] = values[main].mean() + values[main].std() * (tame - tame.mean()) / (
            tame.std() or 1
        )
    if (sides := ~main & (ratings.kinds == COMPARISON)).any() and not 0 <= values[
        main
    ].min() <= values[main].max() <= 1:
        # A win is worth a standard deviation, unless the other ratings run from 0 to 1 too.
        values[sides] = values[main].mean() + (values[main].std() or 1) * (values[sides] - 0.5)
    if centre_raters:
        values[distinct] = centred(values[distinct], ratings.raters[distinct])
    return np.where(distinct, values, values[ratings.leaders])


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
