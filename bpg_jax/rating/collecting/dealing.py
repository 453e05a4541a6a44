"""The questions of a round, and who is asked which."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from bpg_jax.rating.blind import Item

_USUAL_OVERLAP = 0.2
_SHARED_EACH = 40  # Questions that a rater should share with others, for agreement to show.


class Task(NamedTuple):
    """One reply to rate, or two to choose between."""

    items: tuple[Item, ...]
    raters: tuple[str, ...]  # It is done once this many have answered, whoever they are.

    @property
    def key(self) -> str:
        return "+".join(sorted(item.key for item in self.items))


def by_prompt(items: Sequence[Item]) -> list[list[Item]]:
    rivals = itertools.groupby(items, lambda item: (item.records[0].conversation, item.prompt))
    return [list(group) for _, group in rivals]


def deal(
    items: Sequence[Item], raters: Sequence[str], *, side_by_side: bool, overlap: float | None
) -> list[Task]:
    """A prompt's replies go to one rater, whose leniency then cancels when they are compared."""
    questions = [
        _pairs(group) if side_by_side else [(x,) for x in group] for group in by_prompt(items)
    ]
    questions = [group for group in questions if group]
    if overlap is None:
        total = max(sum(map(len, questions)), 1)
        overlap = min(max(_USUAL_OVERLAP, _SHARED_EACH * len(raters) / 2 / total), 1)
    doubled = math.ceil(overlap * len(questions)) * (len(raters) > 1)
    tasks = []
    for number, group in enumerate(questions):  # Shared ones come first, so agreement shows early.
        lap, first = divmod(number, len(raters))
        chosen = [raters[first]]
        if number < doubled:
            chosen.append(raters[(first + 1 + lap % (len(raters) - 1)) % len(raters)])
        tasks += [Task(question, tuple(chosen)) for question in group]
    return tasks


def _pairs(rivals: list[Item]) -> list[tuple[Item, ...]]:
    """Each reply is in one pair or, where their number is odd, the first is in two."""
    ring = [*rivals, rivals[0]] if len(rivals) > 1 else []
    return list(zip(ring[::2], ring[1::2], strict=False))
