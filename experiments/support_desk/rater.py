"""A simulated rater of a support desk's first reply.

It makes three checks, each worth a third of the marks. The rating is the number of heads in two
flips of a coin whose chance is the share of checks passed: noisy, and from 0 to 2.
"""

import collections
import re
from collections.abc import Sequence

import numpy as np

from bpg_jax.data.words import words

MOST_WORDS = 25
_KEY_WORDS = 3
# What a desk needs to know: how a question asks for it, and how a customer may have said it.
_NEEDS = {
    "when": (r"when|time|day|date", r"\d|today|tonight|tomorrow|\w+day|evening|noon"),
    "party": (r"how many|people|guests|party", r"people|persons?|guests|party|two|three|four"),
    "where": (
        r"where|area|city|location|neighbou?rhood|part of town",
        r"north|south|east|west|cent(re|er|ral)|near|(?-i:in [A-Z]\w+)",
    ),
    "food": (r"cuisines?|(kind|type|sort)s? of", r"food|cuisine|serv\w+|\w+(ese|ian|ish)"),
    "price": (r"price|budget|spend", r"cheap\w*|\w*expensive|pric\w+|moderate\w*|affordable"),
}
# "stock" leaves out the check that a reply written for every customer would fail.
RULES = {"full": ("short", "takes up", "asks"), "stock": ("short", "asks")}


class Rater:
    def __init__(self, openers: Sequence[str], rule: str) -> None:
        self._using = collections.Counter(word for text in openers for word in set(words(text)))
        self._rule = RULES[rule]

    def checks(self, opener: str, reply: str, finished: bool) -> dict[str, bool]:
        # The opener's rarest words of four letters or more are what is particular to it.
        long = {word for word in words(opener) if len(word) >= 4}
        keys = sorted(long, key=lambda word: (self._using[word], word))[:_KEY_WORDS]
        questions = re.findall(r"[^.!?]*\?", reply)
        return {
            "short": finished and 0 < len(words(reply)) <= MOST_WORDS,
            "takes up": bool(set(keys) & set(words(reply))),
            "asks": len(questions) == 1
            and any(
                _has(asked, questions[0]) and not _has(told, opener)
                for asked, told in _NEEDS.values()
            ),
        }

    def expected(self, opener: str, reply: str, finished: bool) -> float:
        """The mean rating that the reply would get over many ratings."""
        passed = self.checks(opener, reply, finished)
        return 2 * float(np.mean([passed[name] for name in self._rule]))

    def rate(self, opener: str, reply: str, finished: bool, chance: np.random.Generator) -> int:
        return int(chance.binomial(2, self.expected(opener, reply, finished) / 2))


def _has(pattern: str, text: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", text, re.IGNORECASE))
