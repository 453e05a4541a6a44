"""What `evaluate` and `compare` share: the ratings they judge by, and how a verdict is reached."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from bpg_jax.data.notes import counted
from bpg_jax.data.ratings import mean_ratings, winsorised
from bpg_jax.data.records import Record
from bpg_jax.terminal import log

Verdict = Literal["better", "worse", "inconclusive"]
Interval = tuple[float, float]

LEVEL = 0.95
MODEL_LABELLED = "Ratings are model-labelled: a model or a program gave them. People may disagree."


def reply_ratings(records: Sequence[Record]) -> np.ndarray:
    """Each reply's mean rating. Raters are not centred: that could absorb a real difference."""
    given = np.array([rating for record in records for rating in record.ratings])
    if wild := int(np.count_nonzero(winsorised(given) != given)):
        log.warning(f"Moved {counted(wild, 'wild rating')} to the nearest ordinary one.")
    return mean_ratings(records, centre_raters=False)


def verdict_of(interval: Interval) -> Verdict:
    """`better` or `worse` only if the whole interval lies on that side of zero."""
    low, high = interval
    return "better" if low > 0 else "worse" if high < 0 else "inconclusive"


def in_words(verdict: Verdict, subject: str) -> str:
    if verdict == "inconclusive":
        return f"Inconclusive: these ratings cannot tell whether {subject} beats the baseline."
    side = "above" if verdict == "better" else "below"
    return f"{verdict.capitalize()}: {subject} is {side} the baseline by more than chance explains."


def spell(difference: float, interval: Interval | None) -> str:
    """As in "+0.12 (95% interval +0.0345 to +0.21)"."""
    if interval is None:
        return f"{difference:+.3g}"
    return f"{difference:+.3g} ({LEVEL:.0%} interval {interval[0]:+.3g} to {interval[1]:+.3g})"
