"""`compare`: a paired test on two models' rated replies to the same prompts."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, name_of
from bpg_jax.data.grouping import conversation_ids
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_rated
from bpg_jax.data.records import Record
from bpg_jax.errors import UserError
from bpg_jax.evaluation.statistics.paired import (
    MIN_DIFFERING,
    Comparison,
    paired_comparison,
    pairs_needed,
)
from bpg_jax.evaluation.statistics.verdict import MODEL_LABELLED, in_words, reply_ratings, spell
from bpg_jax.options import overridden

Pair = tuple[list[int], list[int]]  # The rows of each model's replies to one prompt.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compared(Comparison):
    baseline_rating: float
    candidate_rating: float
    ratings: int  # Single ratings behind the pairs, both models' together.
    gap: float
    more_ratings: int | None  # To show a true difference of `gap` 4 times in 5, if inconclusive.
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [
            in_words(self.verdict, "the candidate"),
            f"Difference: {spell(self.difference, self.interval)}, from a mean rating of "
            f"{self.baseline_rating:.3g} to {self.candidate_rating:.3g}.",
            f"{counted(self.pairs, 'pair')} in {counted(self.conversations, 'conversation')}.",
        ]
        if self.t_test_p is not None:
            lines[-1] += (
                f" Paired t-test p = {self.t_test_p:.2g}, Wilcoxon p = {self.wilcoxon_p:.2g}."
            )
        return "\n".join([*lines, *self.notes, *self._advice()])

    def _advice(self) -> list[str]:
        if self.verdict != "inconclusive":
            return []
        advice = []
        if self.differing < MIN_DIFFERING:
            advice.append(
                f"The ratings differ in {counted(self.differing, 'conversation')}, and a verdict "
                f"needs {MIN_DIFFERING}."
            )
        if self.more_ratings:
            advice.append(
                f"Next: about {counted(self.more_ratings, 'more rating')}, on new prompts and both "
                f"models' together, would show a true difference of {self.gap:.3g}, 4 times in 5."
            )
        elif self.more_ratings == 0:
            advice.append(f"These ratings were enough to show a true difference of {self.gap:.3g}.")
        elif self.differing:
            advice.append("Next: say with --gap what difference matters, to size a larger round.")
        return advice


def compare(
    baseline: Data,
    candidate: Data,
    *,
    gap: float | None = None,
    columns: Columns = Columns(),
    **flags: Any,
) -> Compared:
    """Pairs two files of rated replies by prompt, and tests the mean difference.

    Several replies to one prompt are averaged. `gap` is the smallest difference worth finding: it
    sizes the further ratings that an inconclusive round needs, and changes no verdict.
    """
    [columns] = overridden(flags, columns)
    if gap is not None and not 1e-9 <= gap < math.inf:
        raise UserError(f"--gap={gap} is out of range. It must be at least 1e-9.")
    old, new = read_rated(baseline, columns), read_rated(candidate, columns)
    records = old + new
    # Conversations' names tell equal prompts apart, unless the two files name them differently.
    pairs = max((_pairs(old, new, named) for named in (True, False)), key=len)
    if not pairs:
        raise UserError(
            f"{name_of(baseline)} and {name_of(candidate)} have no rated prompt in common. "
            "Run `bpg sample` with both models on the same prompts, and have those replies rated."
        )
    ratings = reply_ratings(records)
    before, after = np.array([[ratings[rows].mean() for rows in pair] for pair in pairs]).T
    groups = conversation_ids(old)[[rows[0] for rows, _ in pairs]]
    comparison = paired_comparison(before, after, groups)

    used = [[records[row] for pair in pairs for row in pair[side]] for side in (0, 1)]
    count = sum(len(record.ratings) for side in used for record in side)
    gap = gap or abs(comparison.difference)
    needed = pairs_needed(comparison, gap) if comparison.verdict == "inconclusive" else None
    more = None if needed is None else math.ceil(max(needed - len(pairs), 0) * count / len(pairs))
    return Compared(
        **vars(comparison),
        baseline_rating=float(before.mean()),
        candidate_rating=float(after.mean()),
        ratings=count,
        gap=gap,
        more_ratings=more,
        notes=_notes(*used, unpaired=len(records) - sum(map(len, used))),
    )


def _pairs(old: Sequence[Record], new: Sequence[Record], named: bool) -> list[Pair]:
    """Rows count through `old` and on through `new`."""
    found: dict[object, Pair] = {}
    for row, record in enumerate([*old, *new]):
        key = (record.conversation if named else None, record.prompt)
        found.setdefault(key, ([], []))[row >= len(old)].append(row)
    return [pair for pair in found.values() if all(pair)]


def _notes(old: list[Record], new: list[Record], *, unpaired: int) -> tuple[str, ...]:
    notes = []
    if any(record.model_labelled for record in (*old, *new)):
        notes.append(MODEL_LABELLED)
    if unpaired:
        notes.append(f"Left out {counted(unpaired, 'reply')} to prompts rated in one file only.")
    for name in ("temperature", "top_p"):
        first, second = ({getattr(r.origin, name) for r in side} - {None} for side in (old, new))
        if first and second and first != second:
            notes.append(f"The files differ in {name}, which alone can move the ratings.")
    first, second = ({name for r in side for name in r.raters if name} for side in (old, new))
    if first and second and first.isdisjoint(second):
        notes.append("No rater rated both files, so the difference may be between the raters.")
    return tuple(notes)
