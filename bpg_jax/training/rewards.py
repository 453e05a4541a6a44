"""From a log's ratings to rewards between 0 and 1."""

from collections.abc import Sequence

import numpy as np

from bpg_jax.data.grouping import prompt_numbers
from bpg_jax.data.ratings import mean_ratings
from bpg_jax.data.records import Record
from bpg_jax.errors import UserError


def varied_ratings(records: Sequence[Record], *, centre_raters: bool) -> np.ndarray:
    """Each reply's mean rating. Refuses ratings that are all alike."""
    ratings = mean_ratings(records, centre_raters=centre_raters)
    if np.ptp(ratings) <= 1e-9 * np.abs(ratings).max():
        raise UserError(
            f"Every reply, from {records[0].place} on, has the same mean rating ({ratings[0]:g}), "
            "so there is no signal to learn from. Check --rating_column, or rate both good and "
            "bad replies."
        )
    return ratings


def rewards_of(
    records: Sequence[Record], *, centre_raters: bool, centre_prompts: bool
) -> np.ndarray:
    ratings = varied_ratings(records, centre_raters=centre_raters)
    if centre_prompts:
        centred = ratings - prompt_effects(ratings, prompt_numbers(records))
        ratings = centred if np.ptp(centred) > 1e-9 * np.ptp(ratings) else ratings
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
