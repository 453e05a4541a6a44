"""One Gaussian process, fitted to observations and tested on conversations that it has not seen."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bpg_jax.core import judge as core
from bpg_jax.judging.description import Description
from bpg_jax.judging.kernels import CONSTANT, Scaling, each_kernel, kernel
from bpg_jax.judging.observations import Observations
from bpg_jax.judging.recipe import JudgeRecipe

CHUNK = 1024  # Replies whose kernel to the anchors is held at once.


class Function(NamedTuple):
    """A belief about replies' worth, in standard deviations of the ratings."""

    weights: Mapping[str, float]  # Of the kernels, by name.
    fitted: core.Posterior


class Fit(NamedTuple):
    function: Function
    held_out: np.ndarray  # Each reply's worth, hints included, as foretold by the other folds.
    hint_weights: np.ndarray  # Worth is the function, plus these times the hints.
    noise: float  # The variance of one more rating.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Replies:
    """The rated replies, as all of a judge's functions see them."""

    described: Description
    scaling: Scaling
    anchors: Description  # Scaled.
    places: np.ndarray  # The number of each reply's conversation, in an order drawn by chance.

    def scaled(self, rows: np.ndarray) -> Description:
        return self.scaling(self.described.take(rows))


def regress(
    replies: Replies, observed: Observations, hints: np.ndarray, recipe: JudgeRecipe
) -> Fit:
    """`hints` [replies, H] are other forecasts of worth, which count as far as they are borne out.

    They join the anchors as further columns, as do the measures' levels and the raters' leniency.
    """
    tuned = _tuned(replies, observed, hints, recipe)
    weights = dict(zip(recipe.kernels, tuned.kernels[:-1].tolist(), strict=True)) | {CONSTANT: 1.0}
    own, each_vote = tuned.noises.reshape(2, -1)
    noises = np.tensordot([own, each_vote], observed.noises) + recipe.least_noise
    slopes, one_vote = tuned.slopes[observed.measures], own + each_vote + recipe.least_noise

    def columns(rows: np.ndarray) -> np.ndarray:
        return np.hstack([kernel(weights, replies.scaled(rows), replies.anchors), hints[rows]])

    def sums_of(rows: np.ndarray) -> core.Sums:
        shares, members = observed.of_their_replies(rows)
        terms = [shares @ columns(members), observed.levels(rows), observed.leniencies(rows)]
        design = slopes[rows, None] * np.hstack(terms)
        return core.rating_sums(design, observed.targets[rows], 1 / noises[rows])

    size, raters = replies.anchors.size, len(observed.rater_measures)
    among = kernel(weights, replies.anchors, replies.anchors) + recipe.jitter * np.eye(size)
    others = hints.shape[1] + (~observed.is_contrast[1:]).sum()
    among = linalg.block_diag(among, np.eye(others), np.eye(raters) / tuned.kernels[-1])

    folds, sums = replies.places % recipe.folds, {}
    for fold in np.unique(folds[observed.replies]):
        rows = np.flatnonzero(folds[observed.replies] == fold)
        chunks = _chunks(rows, observed.weights[rows].nnz)
        sums[fold] = functools.reduce(core.Sums.plus, map(sums_of, chunks))
    disputes = _dispute_sums(observed, tuned.slopes, one_vote, len(among))
    everything = functools.reduce(core.Sums.plus, sums.values(), disputes)

    held_out, worth = np.zeros(len(folds)), slice(size + hints.shape[1])
    for fold in np.unique(folds):
        rest = everything.plus(sums[fold], -1) if fold in sums else everything
        dual = core.dual_weights(among, rest)[worth]
        for rows in _chunks(members := np.flatnonzero(folds == fold), len(members)):
            held_out[rows] = columns(rows) @ dual
    dual, explained = core.posterior(among, everything)
    function = Function(weights, core.Posterior(dual[:size], explained[:size, :size].copy()))
    return Fit(function, held_out, dual[worth][size:], float(one_vote[0]))


def _tuned(
    replies: Replies, observed: Observations, hints: np.ndarray, recipe: JudgeRecipe
) -> core.Variances:
    """The last of its kernels is the raters' leniency."""
    rows = _tuning_rows(observed, replies.places, recipe)
    shares, members = observed.of_their_replies(rows)
    scaled, leniencies = replies.scaled(members), observed.leniencies(rows)
    kernels = np.empty((len(recipe.kernels) + 1, len(rows), len(rows)), np.float32)
    for number, each in enumerate(each_kernel(recipe.kernels, scaled, scaled)):
        kernels[number] = shares @ (shares @ each).T
    kernels[-1] = leniencies @ leniencies.T
    free = np.c_[shares.sum(axis=1), shares @ hints[members], observed.levels(rows)]
    count, expected = len(observed.is_contrast), np.array(list(recipe.kernels.values()))
    total = expected @ kernels[:-1].any(axis=(1, 2))  # With no rubric, its kernels are empty.
    prior = core.Variances(
        np.append(recipe.signal * expected / (total or 1), recipe.leniency),
        np.full(2 * count, (1 - recipe.signal) / 2),
        np.ones(count),
    )
    return core.fit_variances(
        kernels,
        observed.noises.reshape(2 * count, -1)[:, rows],
        observed.targets[rows],
        scales=observed.measures[rows],
        fixed=free @ free.T,
        prior=prior,
        strength=recipe.prior_strength,
        floor=recipe.least_noise,
        steps=recipe.tuning_steps,
    )


def _tuning_rows(observed: Observations, places: np.ndarray, recipe: JudgeRecipe) -> np.ndarray:
    """Whole conversations, to show what a prompt's replies share, and from every measure alike."""
    order = np.argsort(places[observed.replies], kind="stable")
    turns = np.zeros(len(order), int)
    for measure in range(len(observed.is_contrast)):
        is_own = observed.measures[order] == measure
        turns[is_own] = np.arange(is_own.sum())
    rows = order[np.argsort(turns, kind="stable")][: recipe.tuning_observations]
    sizes = np.diff(observed.weights.indptr)[rows]
    return rows[: max((np.cumsum(sizes) <= recipe.tuning_replies).sum(), 1)]


def _dispute_sums(
    observed: Observations, slopes: np.ndarray, noises: np.ndarray, size: int
) -> core.Sums:
    """The raters' columns are the last of `size`."""
    slopes, noises = slopes[observed.rater_measures], noises[observed.rater_measures]
    before = (size - len(slopes), 0)
    gram, moment = observed.disputes
    return core.Sums(
        np.pad(gram * slopes**2 / noises, before), np.pad(moment * slopes / noises, before)
    )


def _chunks(rows: np.ndarray, replies: int) -> list[np.ndarray]:
    return np.array_split(rows, min(-(-replies // CHUNK), len(rows)))
