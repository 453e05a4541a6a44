"""What `evaluate` and `compare` share: the ratings they judge by, and how a verdict is reached."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from bpg_jax.data.feedback import with_feedback
from bpg_jax.data.notes import counted
from bpg_jax.data.raters import without_faulty_raters
from bpg_jax.data.ratings import mean_ratings, tamed
from bpg_jax.data.records import Record
from bpg_jax.data.table import table_of
from bpg_jax.terminal import log

Verdict = Literal["better", "worse", "inconclusive"]
Interval = tuple[float, float]

LEVEL = 0.95
MODEL_LABELLED = "Ratings are model-labelled: a model or a program gave them. People may disagree."


def sound_records(records: Sequence[Record]) -> tuple[list[Record], list[str]]:
    """Those judged on the main criterion by raters who count: people, if any person judged them.

    Also returns a sentence on each thing that was left out.
    """
    table = table_of(records).about_worth()
    by_model, criteria = table.measure_names[table.main].by_model, (None, table.criterion)
    records, notes = without_faulty_raters(records)
    if others := int((table.by_model != by_model).sum()):
        notes.append(f"Left out {counted(others, 'rating')} by a model: people's decide.")
    kept = (
        with_feedback(
            x, [y for y in x.feedback if y.by_model == by_model and y.criterion in criteria]
        )
        for x in records
    )
    return [record for record in kept if record.feedback], notes


def reply_ratings(records: Sequence[Record]) -> np.ndarray:
    """Each reply's mean rating, less the leniency that shared replies show."""
    table = table_of(records)
    if wild := int(np.count_nonzero(tamed(table) != table.values)):
        log.warning(f"Moved {counted(wild, 'wild rating')} to the nearest ordinary one.")
    return mean_ratings(records, centre_raters=True)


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
