"""The questions of a wave, and who is first asked which."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

from bpg_jax.errors import UserError
from bpg_jax.rating.blind import Item

_USUAL_OVERLAP = 0.2
_SHARED_EACH = 40  # Questions that a rater should share with others, for agreement to show.


@dataclasses.dataclass(frozen=True)
class Plan:
    """A wave before it is dealt."""

    items: Sequence[Item]  # Shuffled, with each prompt's replies together.
    side_by_side: bool = False
    overlap: float | None = None  # The share of prompts that go to two raters.
    is_blind: bool = False  # The replies are of several bots.

    def __post_init__(self) -> None:
        if self.side_by_side and self.items and not self.questions:
            raise UserError(
                "--side_by_side needs two different replies to a prompt. Give two --data files, "
                "or sample with --num_samples=2."
            )

    @property
    def fingerprint(self) -> str:
        asked = repr((sorted(item.key for item in self.items), self.side_by_side))
        return hashlib.sha256(asked.encode()).hexdigest()

    @property
    def questions(self) -> list[list[list[Item]]]:
        """For each prompt, its questions: one reply to rate, or two to choose between."""
        groups = [_pairs(x) if self.side_by_side else [[y] for y in x] for x in self._by_prompt()]
        return [group for group in groups if group]

    @property
    def unpaired(self) -> list[Item]:
        """Replies with nothing to be set beside. Where several bots gave one, they tie."""
        return [x[0] for x in self._by_prompt() if len(x) == 1 and self.side_by_side]

    def deal(self, raters: Sequence[str]) -> dict[str, Any]:
        """The wave as it is stored. A prompt's replies go to one rater, whose leniency cancels."""
        questions, overlap = self.questions, self.overlap
        if overlap is None:
            total = max(sum(map(len, questions)), 1)
            overlap = min(max(_USUAL_OVERLAP, _SHARED_EACH * len(raters) / 2 / total), 1)
        doubled = math.ceil(overlap * len(questions)) * (len(raters) > 1)
        prompts = []
        for number, group in enumerate(questions):  # Shared ones first, so agreement shows early.
            lap, first = divmod(number, len(raters))
            chosen = [raters[first]]
            if number < doubled:
                chosen.append(raters[(first + 1 + lap % (len(raters) - 1)) % len(raters)])
            sides = [[(x.key, x.records[0].reply, x.is_cut) for x in asked] for asked in group]
            prompts.append({"prompt": group[0][0].prompt, "raters": chosen, "questions": sides})
        return {
            "fingerprint": self.fingerprint,
            "is_blind": self.is_blind,
            "prompts": prompts,
            "ties": [item.key for item in self.unpaired if len(item.records) > 1],
        }

    def _by_prompt(self) -> list[list[Item]]:
        rivals = itertools.groupby(self.items, lambda x: (x.records[0].conversation, x.prompt))
        return [list(group) for _, group in rivals]


def _pairs(rivals: list[Item]) -> list[list[Item]]:
    """Each reply is in one pair or, where their number is odd, the first is in two.

    A pair is in an order that no seed changes, since a stored answer is about the first.
    """
    ring = [*rivals, rivals[0]] if len(rivals) > 1 else []
    pairs = zip(ring[::2], ring[1::2], strict=False)
    return [sorted(pair, key=lambda item: item.key) for pair in pairs]
