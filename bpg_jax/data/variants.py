"""Copies of an example with other particulars, so that a bot learns its manner and not its words.

"Hi, I'm Ada" answered by "Welcome, Ada" shows how to greet anyone. Trained on that alone, a bot may
as well learn to call everyone Ada.
"""

import collections
import dataclasses
import random
from collections.abc import Callable, Sequence

import numpy as np
import regex

from bpg_jax.data.records import Record
from bpg_jax.data.words import WORD, words

# A word in this share of prompts or replies is no particular of any. Names and numbers often come
# from a short list, such as the days of the week, so they may be commoner.
_COMMON, _COMMON_NAME = 0.05, 0.5
_NEAREST = 32  # Words that may stand in for one.
_DROPPED, _ADDED = 0.2, 0.2  # The chances, for each other word of the user's last turn.
_IN_A_SENTENCE = regex.compile(r"(?<=[\w,] )")


class Varier:
    def __init__(
        self,
        examples: Sequence[Record],
        prompts: Sequence[Record],
        replies: Sequence[str],
        vectors_of: Callable[[list[str]], np.ndarray],
    ) -> None:
        """`prompts` and `replies` show which words are common, and `prompts` lends the new ones."""
        asked = [_asked(record) for record in prompts]
        shown = [_asked(record) for record in examples]
        self._names = _names([*asked, *shown, *(record.reply.text for record in examples)])
        self._chatter = [word for record in prompts for word in WORD.findall(record.last_turn)]
        common = self._common(asked) | self._common(replies)

        # A lone letter is no word, or is only part of one in a script without spaces.
        particulars = {x for x in words(" ".join(shown)) if len(x) > 1 or x.isdigit()} - common
        # An example's own words are never lent: it may say something that is true of them alone.
        lent = sorted(set(words(" ".join(asked))) - common - particulars)
        taken_up = sorted(particulars.intersection(words(" ".join(x.reply.text for x in examples))))
        self._stand_ins: dict[str, list[str]] = {}
        if taken_up and lent:
            spelled = [self._names.get(word, word) for word in (*lent, *taken_up)]
            vectors = vectors_of(spelled)
            for word, vector in zip(taken_up, vectors[len(lent) :], strict=True):
                nearest = np.argsort(-vectors[: len(lent)] @ vector, kind="stable")
                alike = [spelled[n] for n in nearest if self._kind(lent[n]) == self._kind(word)]
                self._stand_ins[word] = alike[:_NEAREST]

    def __call__(self, example: Record, chance: random.Random) -> Record:
        if example.reply_extras or any(message.extras for message in example.prompt):
            return example  # Its tool calls or reasoning would no longer agree with its text.
        swaps = self._swaps(example, chance)
        reply = _swapped(example.reply.text, swaps)
        prompt = [x._replace(content=_swapped(x.content, swaps)) for x in example.prompt]
        if prompt and prompt[-1].role == "user":
            blurred = self._blurred(prompt[-1].content, set(words(reply)), chance)
            prompt[-1] = prompt[-1]._replace(content=blurred)
        return dataclasses.replace(
            example, prompt=tuple(prompt), completion=reply, token_ids=None, logprobs=None
        )

    def _swaps(self, example: Record, chance: random.Random) -> dict[str, str]:
        """For each particular that the reply takes from its prompt. Nearer words come oftener."""
        asked, said = set(words(_asked(example))), set(words(example.reply.text))
        if any(self._kind(word) == "number" for word in said - asked):
            return {}  # A price or a time of the reply's own would be false of anything else.
        swaps: dict[str, str] = {}
        for word in sorted(asked & said):
            if free := [x for x in self._stand_ins.get(word, ()) if x not in swaps.values()]:
                [swaps[word]] = chance.choices(free, [1 / (n + 2) for n in range(len(free))])
        return swaps

    def _blurred(self, turn: str, kept: set[str], chance: random.Random) -> str:
        """With a few words dropped and added, so that no chance phrase can cue the reply."""
        pieces = []
        for piece in turn.split(" "):
            if kept.intersection(words(piece)) or chance.random() >= _DROPPED:
                pieces.append(piece)
            if self._chatter and chance.random() < _ADDED:
                pieces.append(chance.choice(self._chatter))
        return " ".join(pieces) or turn

    def _kind(self, word: str) -> str:
        return "number" if word[0].isdigit() else "name" if word in self._names else "word"

    def _common(self, texts: Sequence[str]) -> set[str]:
        using = collections.Counter(word for text in texts for word in set(words(text)))
        shares = {word: _COMMON if self._kind(word) == "word" else _COMMON_NAME for word in using}
        return {word for word, count in using.items() if count > max(shares[word] * len(texts), 1)}


def _asked(record: Record) -> str:
    return "\n".join(message.content for message in record.prompt)


def _names(texts: Sequence[str]) -> dict[str, str]:
    """The words that mostly have a capital inside a sentence, from lower case to that spelling."""
    inside = collections.Counter(
        word[0]
        for text in texts
        for word in WORD.finditer(text)
        if _IN_A_SENTENCE.match(text, word.start())
    )
    usual = {word.lower(): word for word, _ in reversed(inside.most_common())}
    return {key: word for key, word in usual.items() if word.istitle() and len(word) > 1}


def _swapped(text: str, swaps: dict[str, str]) -> str:
    def swap(word: str) -> str:
        new = swaps.get(word.lower(), word)
        return new[0].upper() + new[1:] if word[0].isupper() else new

    return WORD.sub(lambda found: swap(found[0]), text)
