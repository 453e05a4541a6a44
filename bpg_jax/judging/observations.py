"""Every kind of feedback, as a noisy reading of a weighted sum of replies' worth.

    value = slope(measure) * (Σ share * worth(reply) + level(measure) + leniency(rater)) + noise

A rating reads one reply, a conversation's rating the mean of its turns, and a comparison the
difference between two replies, where level and leniency cancel. All these terms are fitted
together, so a kind rater is told from a better bot as far as shared or similar replies allow.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bpg_jax.core.judge import Sums
from bpg_jax.data.ratings import by_measure, tamed
from bpg_jax.data.scales import deviation
from bpg_jax.data.table import COMPARISON, RATING, Table

_MOST_RATERS = 512  # The leniency of any who rated less than these is left as noise.
_WIN = 2**0.5  # The standard deviation of a difference between two standardised ratings.


class RatingScale(NamedTuple):
    mean: float
    deviation: float
    lowest: float
    highest: float


# With comparisons alone, a rating is the chance of being preferred to an average reply.
_CHANCES = RatingScale(0.5, 0.5 / _WIN, 0.0, 1.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Observations:
    """A reply's ratings on one measure are one observation. Every other judgement is its own."""

    weights: sparse.csr_array  # [observations, replies]
    targets: np.ndarray  # In standard deviations of their measure.
    measures: np.ndarray  # 0 is the one that `scale` describes.
    is_contrast: np.ndarray  # For each measure.
    votes: np.ndarray  # The judgements behind each target, discounted by their raters' reliability.
    raters: sparse.csr_array  # [observations, L]: the share of each rater on each measure.
    rater_measures: np.ndarray  # [L]
    disputes: Sums  # What the differences between ratings of one reply say about those L.
    scale: RatingScale

    @property
    def replies(self) -> np.ndarray:
        """One of each observation's. They are all from one conversation."""
        return self.weights.indices[self.weights.indptr[:-1]]

    @property
    def noises(self) -> np.ndarray:
        """[2, measures, observations]: a part that is the reply's own, and a part for each vote."""
        own = self.measures == np.arange(len(self.is_contrast))[:, None]
        return np.array([own, own / self.votes])

    def of_their_replies(self, rows: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """These observations' weights on just the replies that they read, and those replies."""
        weights = self.weights[rows]
        replies = np.unique(weights.indices)
        return weights[:, replies], replies

    def levels(self, rows: np.ndarray) -> np.ndarray:
        """[rows, measures that need a level]. The first measure's is part of the worth."""
        return 1.0 * (self.measures[rows, None] == np.flatnonzero(~self.is_contrast[1:]) + 1)

    def leniencies(self, rows: np.ndarray) -> np.ndarray:
        """[rows, L]. They are measured from their mean, so that worth is what the panel gives."""
        means = self.raters.sum(axis=0) / np.bincount(self.measures)[self.rater_measures]
        is_own = self.measures[rows, None] == self.rater_measures
        return self.raters[rows].toarray() - is_own * means


def observations_of(
    table: Table, reliability: np.ndarray, replies: int, *, centre_raters: bool, seed: int
) -> Observations | None:
    """`reliability` weighs the table's rows. None if no measure tells any two replies apart."""
    values, kept = tamed(table), np.zeros(len(table), bool)
    for rows in by_measure(table).values():
        rows = rows[reliability[rows] > 0]
        if len(rows):
            is_choice = table.kinds[rows[0]] >= COMPARISON
            kept[rows] = values[rows].any() if is_choice else deviation(values[rows]) > 0
    if not kept.any():
        return None
    table, values, reliability = table.only(kept), values[kept], reliability[kept]
    values, measures, is_contrast, scale = _standardised(table, values)
    # Which side comes first is drawn by chance, so that foretelling it is a correlation as well.
    signs = np.random.default_rng(seed).choice([-1, 1], len(table))
    signs = np.where(is_contrast[measures], signs, 1)

    own = replies * len(is_contrast) + np.arange(len(table))
    keys = np.where(table.kinds == RATING, table.replies * len(is_contrast) + measures, own)
    _, firsts, rows = np.unique(keys, return_index=True, return_inverse=True)
    votes = np.bincount(rows, reliability)
    mean_of = sparse.csr_array((signs * reliability / votes[rows], (rows, np.arange(len(table)))))
    targets = mean_of @ values

    is_named = centre_raters & (table.raters >= 0) & ~is_contrast[measures]
    who, rater_measures = _rater_columns(table.raters, measures, is_named)
    raters, weighted = sparse.csr_array(mean_of @ who), who.T * reliability
    disputes = Sums(
        (weighted @ who - (raters.T * votes) @ raters).toarray(),
        weighted @ (values - targets[rows]),
    )
    weights = sparse.csr_array(sparse.diags_array(1.0 * signs) @ table.weights(replies))[firsts]
    return Observations(
        weights=weights,
        targets=targets,
        measures=measures[firsts],
        is_contrast=is_contrast,
        votes=votes,
        raters=raters,
        rater_measures=rater_measures,
        disputes=disputes,
        scale=scale,
    )


def _standardised(
    table: Table, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, RatingScale]:
    """The values, each row's measure, which measures are contrasts, and the first's scale."""
    rows_of = by_measure(table)
    groups = [rows_of.pop(table.main), *rows_of.values()]
    is_contrast = np.array([table.kinds[rows[0]] >= COMPARISON for rows in groups])
    standard, measures = _WIN * values, np.zeros(len(table), int)
    for number, rows in enumerate(groups):
        measures[rows] = number
        if not is_contrast[number]:
            standard[rows] = (values[rows] - values[rows].mean()) / deviation(values[rows])
    main = values[groups[0]]
    scale = RatingScale(*map(float, (main.mean(), deviation(main), main.min(), main.max())))
    return standard, measures, is_contrast, _CHANCES if is_contrast[0] else scale


def _rater_columns(
    raters: np.ndarray, measures: np.ndarray, is_named: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """A column for each rater on each measure, with a 1 in their rows; and each one's measure."""
    count, rows = measures.max() + 1, np.flatnonzero(is_named)
    keys, columns, sizes = np.unique(
        (raters * count + measures)[rows], return_inverse=True, return_counts=True
    )
    every = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(raters), len(keys)))
    busiest = np.argsort(-sizes, kind="stable")[:_MOST_RATERS]
    return every[:, busiest], keys[busiest] % count
