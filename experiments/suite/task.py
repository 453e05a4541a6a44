"""What a task is, and the parts that the tasks share."""

import dataclasses
import random
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bpg_jax.data.words import repeats_a_phrase, words

Turns = tuple[str, ...]  # The user's and the bot's in turn. The first and the last are the user's.
Messages = Sequence[Mapping[str, str]]


def listed(text: str) -> list[str]:
    return text.split()


NAMES = listed("""
    Anna Ben Carlos Dana Emma Frank Grace Henry Irene Jack Karen Leo Maria Nick Olivia Paul
    Rachel Sam Tina Victor Wendy Adam Bella Chris Diana Eric Fiona George Hannah Ivan Julia
    Kevin Laura Martin Nina Oscar Peter Rita Simon Tom Alice Brian Clara David Elena Felix Helen
    James Kate Lucy Michael Nancy Omar Philip Ruth Sarah Ted Vera Walter Yusuf Amy Bruce Carol
    Daniel Ellen Fred Gina Hugo Jane Luke
""")
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SIZES = {"train": 2000, "validation": 200, "test": 700}
_STRETCH = 500  # Prompts with no gist twice. The shop has hardly more gists than this.
# What each adds to the chance of a mark.
_RATERS = {"simulated-strict": -0.15, "simulated-fair": 0.0, "simulated-kind": 0.15}
_ECHO = 6  # Words in a row.


class Example(NamedTuple):
    turns: Turns
    reply: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    system: str
    rubric: str  # It tells only part of what `checks` wants.
    examples: Sequence[Example]  # Each gets full marks.
    prompts: Mapping[str, Sequence[Turns]]  # By split.
    checks: Callable[[Turns, str, bool], dict[str, bool]]  # Of the turns, the reply, and its end.
    raters: Mapping[str, float] = dataclasses.field(default_factory=_RATERS.copy)

    def passed(self, prompt: Messages, reply: str, finished: bool = True) -> dict[str, bool]:
        turns = tuple(message["content"] for message in prompt if message["role"] != "system")
        return self.checks(turns, reply, finished)

    def reward(self, prompt: Messages, reply: str, finished: bool = True) -> float:
        """The truth, from 0 to 2: each check is worth the same."""
        return 2 * float(np.mean(list(self.passed(prompt, reply, finished).values())))

    def rate(self, reward: float, chance: np.random.Generator) -> dict[str, Any]:
        """One rater's heads in two flips of a coin, whose chance is the share of checks passed."""
        rater = list(self.raters)[chance.integers(len(self.raters))]
        heads = chance.binomial(2, np.clip(reward / 2 + self.raters[rater], 0, 1))
        return {"rating": int(heads), "rater": rater}

    def plain(self, turns: Turns) -> Messages:
        return _messages(self.system, turns)

    def with_rubric(self, turns: Turns) -> Messages:
        return _messages(f"{self.system} {self.rubric}", turns)

    def hinted(self, turns: Turns) -> Messages:
        """With the rubric, and the examples as earlier turns."""
        earlier = [text for example in self.examples for text in (*example.turns, example.reply)]
        return self.with_rubric((*earlier, *turns))

    def hinted_in_system(self, turns: Turns) -> Messages:
        """With the rubric and the examples in the system message."""
        shown = [
            "\n".join(f"{('User', 'You')[n % 2]}: {text}" for n, text in enumerate((*said, reply)))
            for said, reply in self.examples
        ]
        return _messages("\n\n".join([f"{self.system} {self.rubric} Examples:", *shown]), turns)


def _messages(system: str, turns: Turns) -> Messages:
    said = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(turns)]
    return [{"role": "system", "content": system}, *said]


@dataclasses.dataclass(frozen=True)
class Draw:
    """Fills a template for one split. Of every five choices, validation and test each own one."""

    split: str
    chance: random.Random

    def any(self, choices: Sequence[str]) -> str:
        return self.chance.choice(choices)

    def own(self, choices: Sequence[str]) -> str:
        """One that no other split draws."""
        return self.any([x for n, x in enumerate(choices) if _owner(n) == self.split])

    def known_or_own(self, choices: Sequence[str]) -> str:
        """One of training's, or of this split's own."""
        return self.any([x for n, x in enumerate(choices) if _owner(n) in ("train", self.split)])


def _owner(index: int) -> str:
    return {3: "validation", 4: "test"}.get(index % 5, "train")


def generated(
    template: Callable[[Draw], Turns], gist: Callable[[Turns], Hashable]
) -> dict[str, list[Turns]]:
    """Distinct prompts for each split, the same on every call.

    `gist` is what a right reply holds. It differs within each stretch of prompts that are reported
    on, so that a bot with full marks has no repeats.
    """
    prompts = {}
    for split, size in _SIZES.items():
        draw = Draw(split, random.Random(split))
        found: dict[Hashable, Turns] = {}
        while len(found) < size:
            turns = template(draw)
            key = turns if split == "train" else (len(found) // _STRETCH, gist(turns))
            if split == "train" or turns not in found.values():
                found.setdefault(key, turns)
        prompts[split] = list(found.values())
    return prompts


def has(pattern: str, text: str) -> bool:
    """Whether whole words match, in any case."""
    return bool(re.search(rf"\b({pattern})\b", text, re.IGNORECASE))


def named(choices: Sequence[str], text: str) -> list[str]:
    """Those of `choices` that `text` holds, in its order."""
    return re.findall(rf"\b(?:{'|'.join(choices)})\b", text)


def is_brief(reply: str, finished: bool, most_words: int) -> bool:
    """A whole sentence or two, on one line, with no phrase twice."""
    said = words(reply)
    whole = finished and bool(re.fullmatch(r".*[.!?]", reply.strip()))
    return whole and 5 <= len(said) <= most_words and not repeats_a_phrase(said)


def echoes(reply: str, text: str) -> bool:
    """Whether the reply copies a long run of the text's words."""
    return bool(_runs(reply) & _runs(text))


def _runs(text: str) -> set[tuple[str, ...]]:
    said = words(text)
    return {tuple(said[first : first + _ECHO]) for first in range(len(said) - _ECHO + 1)}
