"""Two models' mean ratings, estimated from rated replies that a behaviour policy q wrote.

A reply is weighted by w = pi(reply) / q(reply), the unclipped ratio of whole replies, and a model's
rating is sum(w r) / sum(w): self-normalised importance sampling. docs/evaluation.md has the
measured coverage.
"""

import dataclasses
import functools
import math

import numpy as np
from scipy import special

from bpg_jax.evaluation.statistics.verdict import LEVEL, Interval, Verdict, verdict_of

MIN_CONVERSATIONS = 30
MIN_EFFECTIVE_SAMPLE = 50
MIN_UNUSUAL = 20  # With a handful of thumbs down, the bootstrap misses where others might fall.
MAX_WEIGHT_DRIFT = 1.25  # The mean weight is 1 in expectation; it may be off by this factor.
RESAMPLES = 1000

_Z = float(special.ndtri((1 + LEVEL) / 2))
_LOG_LIMIT = 300  # Squares of exp(±300) are finite, and no resample's weights sum to zero.
_ROUNDING = 1e-3  # Two copies of a model differ by this, and the test would not care how little.
_BLOCK = 2**22  # Draws held in memory at once.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Side:
    """What a log says about one model."""

    rating: float
    effective_sample_size: float  # sum(w)^2 / sum(w^2)
    mean_weight: float
    unseen: float  # A bound on its chance of replies unlike any logged; 0 if the log shows none.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Estimate:
    """Candidate minus baseline. Any objection makes the verdict `inconclusive`."""

    verdict: Verdict
    difference: float
    interval: Interval | None  # None for a single conversation.
    candidate: Side
    baseline: Side
    kl: float  # KL(candidate || baseline) in nats a reply, over the logged replies.
    conversations: int
    objections: tuple[str, ...]


def estimate_difference(
    candidate: np.ndarray,
    baseline: np.ndarray,
    ratings: np.ndarray,
    groups: np.ndarray,
    *,
    seed: int = 0,
) -> Estimate:
    """Estimates how much higher the candidate's replies would have been rated.

    Args:
        candidate: [N] log pi - log q, summed over each reply's tokens.
        baseline: [N] the same for the baseline.
        ratings: [N] on any scale.
        groups: [N] conversation ids. Whole conversations are resampled.
        seed: Of the bootstrap.
    """
    members = np.unique(groups, return_inverse=True)[1]
    conversations = int(members.max()) + 1
    if np.abs(candidate - baseline).max() < _ROUNDING:
        candidate = baseline
    log_weights = np.stack([candidate, baseline]).astype(np.float64)
    log_shares = np.maximum(special.log_softmax(log_weights, axis=1), -_LOG_LIMIT)
    shares = np.exp(log_shares)
    centred = ratings - np.median(ratings)  # Constant ratings become exact zeros.
    new, old = (
        _side(logs, row, ratings, members) for logs, row in zip(log_weights, shares, strict=True)
    )
    difference = float((shares[0] - shares[1]) @ centred)

    interval = None
    if conversations > 1:
        low, high = _bootstrap(shares, centred, members, seed) - difference
        stretch = _stretch(shares, members)
        # Replies that the log cannot show might deserve any rating on the scale.
        worst, best = ratings.min(), ratings.max()
        down = new.unseen * (new.rating - worst) + old.unseen * (best - old.rating)
        up = new.unseen * (best - new.rating) + old.unseen * (old.rating - worst)
        interval = (
            float(max(difference + stretch * min(low, 0) - down, worst - best)),
            float(min(difference + stretch * max(high, 0) + up, best - worst)),
        )
    objections = _objections({"candidate": new, "baseline": old}, conversations, ratings)
    return Estimate(
        verdict=verdict_of(interval) if interval and not objections else "inconclusive",
        difference=difference,
        interval=interval,
        candidate=new,
        baseline=old,
        kl=max(float(shares[0] @ (log_shares[0] - log_shares[1])), 0.0),
        conversations=conversations,
        objections=objections,
    )


def _side(
    log_weights: np.ndarray, shares: np.ndarray, ratings: np.ndarray, members: np.ndarray
) -> Side:
    log_mean = np.logaddexp.reduce(log_weights) - math.log(len(shares))
    mean = math.exp(np.clip(log_mean, -_LOG_LIMIT, _LOG_LIMIT))
    error = mean * np.linalg.norm(np.bincount(members, shares - 1 / len(shares)))
    return Side(
        rating=float(np.clip(shares @ ratings, ratings.min(), ratings.max())),
        effective_sample_size=float(1 / (shares @ shares)),
        mean_weight=mean,
        unseen=min(1 - mean + _Z * error, 1.0) if mean + _Z * error < 1 else 0.0,
    )


def _bootstrap(
    shares: np.ndarray, ratings: np.ndarray, members: np.ndarray, seed: int
) -> np.ndarray:
    """The percentile interval of the difference, with weights renormalised in every resample."""
    weights = [np.bincount(members, row) for row in shares]
    totals = [np.bincount(members, row * ratings) for row in shares]
    conversations = len(weights[0])
    blocks = min(math.ceil(RESAMPLES * conversations / _BLOCK), RESAMPLES)
    differences = []
    for block in range(blocks):
        counts = _draw_counts(conversations, math.ceil(RESAMPLES / blocks), seed, block)
        new, old = ((counts @ t) / (counts @ w) for t, w in zip(totals, weights, strict=True))
        differences.append(new - old)
    return np.quantile(np.concatenate(differences), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])


@functools.lru_cache(maxsize=1)  # Drawing costs more than the rest, and simulations repeat it.
def _draw_counts(conversations: int, resamples: int, seed: int, block: int) -> np.ndarray:
    """[resamples, conversations]: how often each resample holds each conversation."""
    draws = np.random.default_rng([seed, block]).integers(
        conversations, size=(resamples, conversations)
    )
    return np.array([np.bincount(row, minlength=conversations) for row in draws], dtype=np.float64)


def _stretch(shares: np.ndarray, members: np.ndarray) -> float:
    """Student's quantile over the normal one, at Satterthwaite's degrees of freedom.

    When a few conversations hold most of the difference between the two models' weights, the
    bootstrap's own spread rests on those few, and its plain interval is too short.
    """
    leverage = np.bincount(members, np.square(shares[0] - shares[1]))
    if not leverage.any():
        return 1.0
    freedom = 1 / np.square(leverage / leverage.sum()).sum()
    return float(special.stdtrit(freedom, (1 + LEVEL) / 2)) / _Z


def _objections(sides: dict[str, Side], conversations: int, ratings: np.ndarray) -> tuple[str, ...]:
    found = []
    if conversations < MIN_CONVERSATIONS:
        found.append(
            f"An estimate needs {MIN_CONVERSATIONS} conversations, and the usable replies come "
            f"from {conversations}."
        )
    for name, side in sides.items():
        if side.effective_sample_size < MIN_EFFECTIVE_SAMPLE:
            found.append(
                f"Too few logged replies are ones the {name} would write: its effective sample "
                f"size is {side.effective_sample_size:.1f}, and {MIN_EFFECTIVE_SAMPLE} is needed."
            )
        if not 1 / MAX_WEIGHT_DRIFT <= side.mean_weight <= MAX_WEIGHT_DRIFT:
            found.append(
                f"The {name}'s weights average {side.mean_weight:.3g}, and should average 1. "
                "Either it writes replies that the logged bot rarely does, or the logged "
                "probabilities are not the ones that the replies were drawn with."
            )
    unusual = len(ratings) - np.unique(ratings, return_counts=True)[1].max()
    if not unusual:
        found.append("Every reply has the same rating, so there is no signal.")
    elif unusual < MIN_UNUSUAL:
        found.append(
            f"An estimate needs {MIN_UNUSUAL} replies whose rating is not the commonest one, and "
            f"these have {unusual}."
        )
    return tuple(found)
