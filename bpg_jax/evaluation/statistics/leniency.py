"""Tells a better bot from a kinder rater.

A vote is taken to be the prompt's ease, plus the candidate's gain, plus the rater's leniency, plus
noise. Where each rater saw both bots alike, leniency cancels and nothing here acts. Otherwise it is
fitted by ridge regression, and the doubt that is left about it widens the interval.
"""

from typing import NamedTuple

import numpy as np

from bpg_jax.data.ratings import PRIOR_RATINGS, ridge_solution
from bpg_jax.data.scales import deviation, unit_of
from bpg_jax.evaluation.statistics.paired import Doubt
from bpg_jax.evaluation.statistics.pairing import Votes


class Levelled(NamedTuple):
    values: np.ndarray  # The votes, less their raters' leniency.
    doubt: Doubt | None
    # The variance that leniency still gives the gain, as a multiple of its own. It is 2 with one
    # rater for each bot, 2/n with n for each, and 0 where every rater saw both bots alike.
    exposure: float


def levelled(votes: Votes, who: np.ndarray, conversations: np.ndarray) -> Levelled:
    """`who` numbers each vote's rater from 0, and `conversations` each pair's conversation."""
    weights, pair_weights = votes.weights, votes.pair_weights
    # The plain estimate of the gain is `plain @ values`.
    plain = (2 * votes.is_new - 1) * weights / np.bincount(votes.sides, weights)[votes.sides]
    plain *= pair_weights[votes.prompts] / pair_weights.sum()
    if np.abs(imbalance := np.bincount(who, plain)).max() < 1e-9:
        return Levelled(votes.values, None, 0.0)
    on_prompt = np.bincount(votes.prompts, weights)[votes.prompts]

    def within_prompts(x: np.ndarray) -> np.ndarray:
        return x - np.bincount(votes.prompts, weights * x)[votes.prompts] / on_prompt

    bot = within_prompts(votes.is_new * 1.0)

    def unexplained(x: np.ndarray) -> np.ndarray:
        """What neither the prompt nor the bot accounts for, times each vote's weight."""
        return weights * (within_prompts(x) - bot * ((weights * bot) @ x) / (weights @ bot**2))

    def solved(totals: np.ndarray) -> np.ndarray:
        return ridge_solution(lambda x: np.bincount(who, unexplained(x[who])), totals)

    unit = unit_of(votes.values)
    values = votes.values / unit
    leniency = solved(np.bincount(who, unexplained(values)))[who]
    contrast = plain - unexplained(solved(imbalance)[who])  # The estimate is `contrast @ values`.

    # A conversation's error is measured with the leniency that the other conversations show.
    groups = np.unique(conversations, return_inverse=True)[1][votes.prompts]
    visits = np.unique(groups * (who.max() + 1) + who, return_inverse=True)[1]
    answers = np.unique(votes.prompts * (who.max() + 1) + who, return_inverse=True)[1]
    telling = weights * (1 - np.bincount(answers, weights)[answers] / on_prompt)
    elsewhere = np.bincount(who, telling)[who] - np.bincount(visits, telling)[visits]
    pull = np.bincount(visits, unexplained(values - leniency))[visits] / (elsewhere + PRIOR_RATINGS)
    errors = values - (leniency - pull) - (contrast @ values) * votes.is_new
    parts, leverage = np.bincount(groups, contrast * errors), np.bincount(groups, contrast**2)
    variance = len(parts) ** 2 / max(len(parts) - 1, 1) * parts.var()

    # Leniency that no vote shows may be as varied as the votes themselves. What it adds within
    # one conversation is in `variance` already.
    exposure = float(np.square(np.bincount(who, contrast)).sum())
    within = np.square(np.bincount(visits, contrast)).sum()
    variance += max(exposure - within, 0) * deviation(values) ** 2
    freedom = max(leverage.sum() ** 2 / np.square(leverage).sum() - 1, 1)
    doubt = Doubt(float(np.sqrt(variance)) * unit, float(freedom))
    return Levelled(votes.values - (leniency - leniency.mean()) * unit, doubt, exposure)
