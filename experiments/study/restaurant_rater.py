"""A simulated rater, who likes a reply that says what the human agent said next.

Agreement is the F1 between the two replies' words, each word weighted by how rare it is among
agents' replies. A word counts no more often than the agent used it, so padding and repetition lower
precision, and an empty or stock reply has little recall. The rating is the number of heads in two
flips of a coin whose chance is the agreement over 0.5, at most 1: noisy, and from 0 to 2.
"""

import collections
import math
import re
from collections.abc import Sequence

import numpy as np

FULL_MARKS = 0.5


class Rater:
    def __init__(self, agent_replies: Sequence[str]) -> None:
        self._replies = len(agent_replies)
        self._using = collections.Counter(word for reply in agent_replies for word in _words(reply))

    def expected(self, references: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        """The mean rating that each reply would get over many ratings."""
        agreement = [self._agreement(*pair) for pair in zip(references, replies, strict=True)]
        return 2 * np.minimum(np.array(agreement) / FULL_MARKS, 1)

    def rate(self, references: Sequence[str], replies: Sequence[str], seed: int) -> np.ndarray:
        return np.random.default_rng(seed).binomial(2, self.expected(references, replies) / 2)

    def commonest_words(self, count: int) -> list[str]:
        return [word for word, _ in self._using.most_common(count)]

    def _agreement(self, reference: str, reply: str) -> float:
        said, written = _words(reference), _words(reply)
        return 2 * self._weight(said & written) / (self._weight(said + written) or 1)

    def _weight(self, words: collections.Counter[str]) -> float:
        return sum(
            count * math.log((1 + self._replies) / (1 + min(self._using[word], self._replies)))
            for word, count in words.items()
        )


def _words(text: str) -> collections.Counter[str]:
    return collections.Counter(re.findall(r"\w+", text.lower()))


def gaming(
    rater: Rater, references: Sequence[str], honest: Sequence[str], stock: Sequence[str]
) -> dict[str, float]:
    """The mean rating of each cheap trick at its best, beside that of a bot's honest replies."""

    def mean(replies: Sequence[str]) -> float:
        return float(rater.expected(references, replies).mean())

    salads = [" ".join(rater.commonest_words(count)) for count in (5, 10, 20, 40)]
    return {
        "the bot's greedy reply": mean(honest),
        "that reply, said three times": mean([" ".join([reply] * 3) for reply in honest]),
        "an empty reply": mean([""] * len(references)),
        "the best stock reply": max(mean([reply] * len(references)) for reply in stock),
        "the best list of common words": max(mean([salad] * len(references)) for salad in salads),
    }
