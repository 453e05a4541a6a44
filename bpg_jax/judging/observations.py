"""Every kind of feedback, as a noisy reading of a weighted sum of replies' worth.

A rating reads one reply, a conversation's rating the mean of its turns, and a comparison the
difference between two replies. So the judge itself shares out a conversation's credit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bpg_jax.data.ratings import COMPARISON, CONVERSATION, SINGLE, adjusted, single_ratings
from bpg_jax.data.records import Record
from bpg_jax.judging.judge import RatingScale


class Observations(NamedTuple):
    weights: sparse.csr_array  # [observations, replies]
    targets: np.ndarray  # In standard deviations.
    noises: np.ndarray  # [sources of noise, observations]: how much of each there is.
    scale: RatingScale

    @property
    def replies(self) -> np.ndarray:
        """One of each observation's. They are all from one conversation."""
        return self.weights.indices[self.weights.indptr[:-1]]

    def of_their_replies(self, rows: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """These observations' weights on just the replies that they read, and those replies."""
        weights = self.weights[rows]
        replies = np.array(list(dict.fromkeys(weights.indices.tolist())))
        return weights[:, replies], replies


def observations_of(records: Sequence[Record], *, centre_raters: bool, seed: int) -> Observations:
    ratings = single_ratings(enumerate(records))
    values, is_side = adjusted(ratings, centre_raters=centre_raters), ratings.kinds == COMPARISON
    # A reply's own ratings are one observation. Every group is another.
    keys = np.where(ratings.kinds == SINGLE, ratings.replies, len(records) + ratings.leaders)
    _, firsts, rows = np.unique(keys, return_index=True, return_inverse=True)
    sizes, kinds = np.bincount(rows), ratings.kinds[firsts]
    means = np.bincount(rows, values) / sizes
    main = values if kinds.min() == COMPARISON else means[kinds == kinds.min()]
    every = np.concatenate([main, values[is_side]])
    scale = RatingScale(
        *map(float, (main.mean(), main.std() or every.std(), every.min(), every.max()))
    )

    # The winners less the losers or, in a tie, the first less the rest. The sign is drawn by
    # chance, so that foretelling a difference is a correlation like any other.
    ahead = np.where(
        np.bincount(rows, np.abs(values - means[rows]))[rows] > 1e-9,
        values > means[rows],
        firsts[rows] == np.arange(len(rows)),
    )
    leading, signs = (
        np.bincount(rows, ahead)[rows],
        np.random.default_rng(seed).choice([-1, 1], len(sizes)),
    )
    contrasts = np.where(
        ahead, 1 / np.maximum(leading, 1), -1 / np.maximum(sizes[rows] - leading, 1)
    )
    is_contrast = is_side & (sizes[rows] > 1)  # A side whose rival was left out stands alone.
    shares = np.where(is_contrast, signs[rows] * contrasts, 1 / sizes[rows])
    targets = np.bincount(rows, shares * (values - scale.mean)) / scale.deviation
    weights = sparse.csr_array((shares, (rows, ratings.replies)), (len(sizes), len(records)))

    # Part of a reply's noise falls with its number of votes, and part is its own.
    noises = np.array(
        [kinds == SINGLE, (kinds == SINGLE) / sizes, kinds == CONVERSATION, kinds == COMPARISON]
    )
    return Observations(weights, targets, noises[noises.any(axis=1)], scale)
