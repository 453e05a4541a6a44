"""The arithmetic of learning from a log: its ratings as rewards, and a score on held-out ones."""

import numpy as np
from scipy.special import expit

from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import conversation_ids, prompt_numbers
from bpg_jax.data.ratings import mean_ratings
from bpg_jax.errors import UserError
from bpg_jax.training.recipe import Recipe


def rewards_of(rated: Examples, recipe: Recipe) -> np.ndarray:
    """From 0 to 1. Refuses ratings that nothing could be learned from."""
    records = rated.records
    ratings = mean_ratings(records, centre_raters=recipe.centre_raters)
    ratings = np.where(np.isnan(ratings), np.nanmean(ratings), ratings)
    if not np.ptp(ratings) > 1e-9 * np.abs(ratings).max():
        raise UserError(
            f"Every reply, from {records[0].place} on, has the same mean rating ({ratings[0]:g}), "
            "so there is no pattern to learn. Check --rating_column, or rate both good and bad "
            "replies."
        )
    if recipe.on_log and (count := conversation_ids(records).max() + 1) < recipe.folds:
        raise UserError(
            f"The ratings from {records[0].place} on cover {count} conversation(s), too few to "
            f"split into {recipe.folds} folds. Rate more, or train unchecked with --folds=1."
        )
    ratings = (ratings - ratings.min()) / np.ptp(ratings)
    if recipe.centre_prompts:
        ratings = ratings - prompt_effects(ratings, prompt_numbers(records))
    return (ratings - ratings.min()) / np.ptp(ratings)


def prompt_effects(ratings: np.ndarray, prompts: np.ndarray) -> np.ndarray:
    """How easy each reply's prompt is, judged from the other replies to it and shrunk toward 0.

    A reply's own rating is left out, so subtracting this lowers the variance of the gradient and
    leaves its mean alone.
    """
    residuals = ratings - ratings.mean()
    siblings = np.bincount(prompts)[prompts] - 1
    others = np.bincount(prompts, residuals)[prompts] - residuals
    if not siblings.any():
        return np.zeros_like(ratings)
    products = (residuals * others)[siblings > 0] / siblings[siblings > 0]
    shared = np.clip(products.mean() / residuals.var(), 0, 0.9)  # The intraclass correlation.
    return others * shared / (1 + (siblings - 1) * shared)


def held_out_gain(
    log_ratios: np.ndarray, ratings: np.ndarray, prompts: np.ndarray, conversations: np.ndarray
) -> tuple[float, float]:
    """The rise in mean rating when replies are weighted by a model's preference, and its error.

    `log_ratios` are each reply's log π - log π_start, and count against its prompt's other replies,
    or all, if it has none. The weight is their sigmoid, not their exponential: bounded, and
    meaningful where q is unknown. So this is a score for choosing, which understates the true gain.
    """
    counts = np.bincount(prompts)[prompts]
    means = np.bincount(prompts, log_ratios)[prompts] / counts
    weights = expit(log_ratios - np.where(counts > 1, means, np.median(log_ratios)))
    terms = (weights / weights.mean() - 1) * (ratings - ratings.mean())
    # The terms are not centred, so that a handful of conversations can never be convincing.
    return float(terms.mean()), float(
        np.linalg.norm(np.bincount(conversations, terms)) / len(terms)
    )
