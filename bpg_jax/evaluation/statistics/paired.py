"""Whether one model's replies were rated above another's, on the same prompts."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from bpg_jax.data.scales import unit_of
from bpg_jax.evaluation.statistics.verdict import LEVEL, Interval, Verdict, verdict_of

# Five conversations all lean one way by chance once in 16 times, however large the differences.
MIN_DIFFERING = 6
POWER = 0.8

_MOST_ENUMERATED = 13
_FAR_TOO_NOISY = 1e9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """Candidate minus baseline. One conversation gives no interval and no tests."""

    verdict: Verdict
    difference: float
    interval: Interval | None = None
    standard_error: float | None = None
    t_test_p: float | None = None
    wilcoxon_p: float | None = None
    pairs: int
    conversations: int
    differing: int  # Conversations in which the two models' ratings do not tie.


class Doubt(NamedTuple):
    """A standard error that was found elsewhere, and its degrees of freedom."""

    error: float
    freedom: float


def paired_comparison(
    baseline: np.ndarray,
    candidate: np.ndarray,
    groups: np.ndarray | None = None,
    *,
    weights: np.ndarray | None = None,
    doubt: Doubt | None = None,
) -> Comparison:
    """The mean difference over pairs, with errors that let a conversation's pairs move together.

    The standard error is the jackknife's, leaving out one conversation at a time. With one pair to
    a conversation, that makes the test exactly the paired t-test. Wilcoxon's signed-rank test is
    on each conversation's summed difference. Both are two-sided.

    Args:
        baseline: [N] ratings.
        candidate: [N] ratings of the replies to the same prompts.
        groups: [N] conversation ids. By default, every pair is its own conversation.
        weights: [N] above 0. By default, every pair counts alike.
        doubt: Is used where it gives a wider interval than the jackknife.
    """
    if np.ndim(baseline) != 1 or np.shape(baseline) != np.shape(candidate) or not len(baseline):
        raise ValueError(f"Expected N > 0 pairs; got {np.shape(baseline)}, {np.shape(candidate)}.")
    pairs, unit = len(baseline), unit_of(np.array([baseline, candidate], float))
    weights = np.ones(pairs) if weights is None else weights
    members = np.arange(pairs) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes, differences = (
        np.bincount(members, weights),
        np.subtract(candidate, baseline, dtype=float),
    )
    # 0.3 - 0.1 and 0.5 - 0.3 must tie, and 0.1 + 0.2 - 0.3 must be no difference.
    sums = np.round(np.bincount(members, weights * (differences / unit)), 12)
    mean, differing = float(sums.sum() / sizes.sum()) * unit, int(np.count_nonzero(sums))
    result = Comparison(
        verdict="inconclusive",
        difference=mean,
        pairs=pairs,
        conversations=len(sizes),
        differing=differing,
    )
    if len(sizes) < 2:
        return result

    left_out = (sums.sum() - sums) / (sizes.sum() - sizes)
    # A few long conversations count for fewer than their number.
    freedom = max(sizes.sum() ** 2 / np.square(sizes).sum() - 1, 1)
    jackknife = Doubt(math.sqrt((len(sizes) - 1) * left_out.var()) * unit, freedom)
    error, freedom = max(jackknife, doubt or jackknife, key=_margin)
    margin = _margin(Doubt(error, freedom))
    span = float(np.ptp([baseline, candidate]))  # No difference can be larger.
    interval = (max(mean - margin, -span), min(mean + margin, span))
    return dataclasses.replace(
        result,
        verdict=verdict_of(interval) if differing >= MIN_DIFFERING else "inconclusive",
        interval=interval,
        standard_error=error,
        t_test_p=float(2 * stats.t.sf(abs(mean) / error, freedom)) if error else float(mean == 0),
        wilcoxon_p=_wilcoxon_p(sums[sums != 0]),
    )


def _margin(doubt: Doubt) -> float:
    return float(stats.t.ppf((1 + LEVEL) / 2, doubt.freedom)) * doubt.error


def _wilcoxon_p(differences: np.ndarray) -> float:
    if len(differences) > _MOST_ENUMERATED:
        return float(stats.wilcoxon(differences).pvalue)
    # SciPy also tries every choice of signs here when there are ties, but takes a second over it.
    ranks, sums = stats.rankdata(np.abs(differences)), np.zeros(1)
    for rank in ranks:
        sums = np.concatenate([sums + rank, sums - rank])
    return float(np.mean(np.abs(sums) >= abs(np.sign(differences) @ ranks)))


def pairs_needed(comparison: Comparison, gap: float) -> int | None:
    """How many pairs in all, as noisy as these, show a true difference of `gap` 4 times in 5."""
    if not comparison.differing or not gap:
        return None
    z = stats.norm.ppf((1 + LEVEL) / 2) + stats.norm.ppf(POWER)
    growth = min(z * (comparison.standard_error or 0) / gap, _FAR_TOO_NOISY) ** 2
    return math.ceil(comparison.pairs * max(growth, MIN_DIFFERING / comparison.differing))
