"""Fitting a judge to rated replies, and testing it on conversations that it has not seen."""

import functools
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np

from bpg_jax.core import judge as core
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import assign_folds, conversation_ids
from bpg_jax.data.ratings import mean_ratings
from bpg_jax.judging.description import Description, describe, word_rarity
from bpg_jax.judging.judge import CHUNK, Judge, RatingScale, in_float64
from bpg_jax.judging.kernels import Scaling, each_kernel, kernel
from bpg_jax.judging.recipe import JudgeRecipe
from bpg_jax.judging.summary import summarise


def fit_judge(
    rated: Examples,
    logprobs: Sequence[np.ndarray],
    states: np.ndarray,
    recipe: JudgeRecipe,
    *,
    centre_raters: bool,
    seed: int,
) -> Judge:
    """`logprobs` and `states` are the starting model's, from `observe`."""
    records, rarity = rated.records, word_rarity(rated.records)
    replies = describe(rated, logprobs, states, rarity)
    means = mean_ratings(records, centre_raters=centre_raters)
    votes = np.array([len(record.ratings) for record in records])
    conversations, chance = conversation_ids(records), np.random.default_rng(seed)
    scale = RatingScale(*map(float, (means.mean(), means.std(), means.min(), means.max())))
    targets = (means - scale.mean) / scale.deviation
    # Part of the noise falls with the number of votes, and part is the reply's own.
    noises = np.array([np.ones(len(means)), 1 / votes])
    sample = replies.take(np.sort(chance.permutation(len(means))[: recipe.anchors]))
    scaling = Scaling.of(sample)
    anchors = scaling(sample)
    # Whole conversations, so that what replies to one prompt have in common can be seen.
    places = chance.permutation(conversations.max() + 1)[conversations]
    tuning = np.argsort(places, kind="stable")[: recipe.tuning_replies]
    weights, noise_weights = _tuned(
        scaling(replies.take(tuning)), noises[:, tuning], targets[tuning], recipe
    )
    precisions = 1 / (noise_weights @ noises + recipe.least_noise)

    def to_anchors(rows: np.ndarray) -> np.ndarray:
        return kernel(weights, scaling(replies.take(rows)), anchors)

    among = kernel(weights, anchors, anchors) + recipe.jitter * np.eye(anchors.size)
    folds = assign_folds(conversations, recipe.folds, seed)
    fitted, held_out = _solved(among, to_anchors, targets, precisions, folds)
    foretold = scale.mean + scale.deviation * held_out
    return Judge(
        rarity=rarity,
        scaling=scaling,
        weights=weights,
        anchors=anchors,
        fitted=fitted,
        scale=scale,
        summary=summarise(records, replies, means, foretold, conversations, recipe),
    )


def _solved(
    among: np.ndarray,
    to_anchors: Callable[[np.ndarray], np.ndarray],
    targets: np.ndarray,
    precisions: np.ndarray,
    folds: np.ndarray,
) -> tuple[core.Posterior, np.ndarray]:
    """The fit to every row, and each row's target as foretold by the other folds."""
    members = [np.flatnonzero(folds == number) for number in np.unique(folds)]
    chunked = [np.array_split(rows, -(-len(rows) // CHUNK)) for rows in members]
    held_out = np.empty(len(targets))
    with in_float64():
        sums = [
            _total(core.rating_sums(to_anchors(x), targets[x], precisions[x]) for x in chunks)
            for chunks in chunked
        ]
        everything = _total(sums)
        for chunks, own in zip(chunked, sums, strict=True):
            dual = np.asarray(core.dual_weights(among, jax.tree.map(np.subtract, everything, own)))
            for rows in chunks:
                held_out[rows] = to_anchors(rows) @ dual
        return jax.device_get(core.posterior(among, everything)), held_out


def _tuned(
    replies: Description, noises: np.ndarray, targets: np.ndarray, recipe: JudgeRecipe
) -> tuple[np.ndarray, np.ndarray]:
    kernels = np.array(list(each_kernel(replies, replies)), float)
    with in_float64():
        settings = {"floor": recipe.least_noise, "rounds": recipe.tuning_rounds}
        return jax.device_get(core.fit_variances(kernels, noises, targets, **settings))


def _total(parts: Iterable[core.Sums]) -> core.Sums:
    return functools.reduce(functools.partial(jax.tree.map, np.add), parts)
