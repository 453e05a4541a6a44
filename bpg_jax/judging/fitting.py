"""Fitting a judge to rated replies, and testing it on conversations that it has not seen."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from bpg_jax.core import judge as core
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import assign_folds, conversation_ids
from bpg_jax.data.ratings import mean_ratings
from bpg_jax.judging.description import Description, describe, word_rarity
from bpg_jax.judging.judge import CHUNK, Judge, in_float64
from bpg_jax.judging.kernels import Scaling, each_kernel, kernel
from bpg_jax.judging.observations import Observations, observations_of
from bpg_jax.judging.recipe import JudgeRecipe
from bpg_jax.judging.summary import Tested, summarise


def fit_judge(
    rated: Examples,
    readings: Any,
    *former: Any,
    centre_raters: bool = True,
    seed: int = 0,
    recipe: JudgeRecipe = JudgeRecipe(),
) -> Judge:
    """`readings` are the starting model's, from `read`."""
    logprobs, states, recipe = (readings, *former) if former else (*readings, recipe)
    records, rarity = rated.records, word_rarity(rated.records)
    replies = describe(rated, logprobs, states, rarity)
    means = mean_ratings(records, centre_raters=centre_raters)
    conversations, chance = conversation_ids(records), np.random.default_rng(seed)
    observed = observations_of(records, centre_raters=centre_raters, seed=seed)
    sample = replies.take(np.sort(chance.permutation(len(means))[: recipe.anchors]))
    scaling = Scaling.of(sample)
    anchors = scaling(sample)
    # Whole conversations, so that what replies to one prompt have in common can be seen.
    places = chance.permutation(conversations.max() + 1)[conversations[observed.replies]]
    tuning = np.argsort(places, kind="stable")[: recipe.tuning_observations]
    sizes = np.diff(observed.weights.indptr)[tuning]
    tuning = tuning[: max((np.cumsum(sizes) <= recipe.tuning_replies).sum(), 1)]
    weights, noise_weights = _tuned(
        lambda rows: scaling(replies.take(rows)), observed, tuning, recipe
    )
    precisions = 1 / (noise_weights @ observed.noises + recipe.least_noise)

    def to_anchors(rows: np.ndarray) -> np.ndarray:
        return kernel(weights, scaling(replies.take(rows)), anchors)

    among = kernel(weights, anchors, anchors) + recipe.jitter * np.eye(anchors.size)
    folds = assign_folds(conversations, recipe.folds, seed)
    fitted, held_out = _solved(among, to_anchors, observed, precisions, folds)
    return Judge(
        rarity=rarity,
        scaling=scaling,
        weights=weights,
        anchors=anchors,
        fitted=fitted,
        scale=observed.scale,
        summary=summarise(
            records,
            replies,
            means,
            observed.scale.mean + observed.scale.deviation * held_out,
            Tested(observed.weights @ held_out, observed.targets, conversations[observed.replies]),
            recipe,
        ),
    )


def _solved(
    among: np.ndarray,
    to_anchors: Callable[[np.ndarray], np.ndarray],
    observed: Observations,
    precisions: np.ndarray,
    folds: np.ndarray,
) -> tuple[core.Posterior, np.ndarray]:
    """The fit to every observation, and each reply's worth as foretold by the other folds."""

    def chunks(rows: np.ndarray, replies: int) -> list[np.ndarray]:
        return np.array_split(rows, min(-(-replies // CHUNK), len(rows))) if len(rows) else []

    def sums_of(rows: np.ndarray) -> core.Sums:
        weights, replies = observed.of_their_replies(rows)
        return core.rating_sums(
            weights @ to_anchors(replies), observed.targets[rows], precisions[rows]
        )

    held_out, sums = np.zeros(len(folds)), {}
    with in_float64():
        for fold in np.unique(folds[observed.replies]):
            rows = np.flatnonzero(folds[observed.replies] == fold)
            sums[fold] = _total(map(sums_of, chunks(rows, observed.weights[rows].nnz)))
        everything = _total(sums.values())
        for fold, own in sums.items():
            dual = np.asarray(core.dual_weights(among, jax.tree.map(np.subtract, everything, own)))
            for rows in chunks(members := np.flatnonzero(folds == fold), len(members)):
                held_out[rows] = to_anchors(rows) @ dual
        return jax.device_get(core.posterior(among, everything)), held_out


def _tuned(
    scaled: Callable[[np.ndarray], Description],
    observed: Observations,
    rows: np.ndarray,
    recipe: JudgeRecipe,
) -> tuple[np.ndarray, np.ndarray]:
    weights, members = observed.of_their_replies(rows)
    replies, noises = scaled(members), observed.noises[:, rows]
    kernels = np.array([weights @ (weights @ each).T for each in each_kernel(replies, replies)])
    present, noise_weights = noises.any(axis=1), np.ones(len(noises))
    with in_float64():
        settings = {"floor": recipe.least_noise, "rounds": recipe.tuning_rounds}
        fitted = core.fit_variances(kernels, noises[present], observed.targets[rows], **settings)
        kernel_weights, noise_weights[present] = jax.device_get(fitted)
    return kernel_weights, noise_weights


def _total(parts: Iterable[core.Sums]) -> core.Sums:
    return functools.reduce(functools.partial(jax.tree.map, np.add), parts)
