"""A wave of questions: what has been answered, and who is still to be asked what.

Each question has a line of raters: those it was dealt to, then everyone else. It is due from the
first in line who have not seen it, as many as it lacks answers. So a skip, or a rater who is set
aside, passes it on.
"""

import collections
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bpg_jax.data.records import Message, Prompt

_MOST_SKIPS = 3  # After these, a question is taken to have no answer.


class Side(NamedTuple):
    key: str  # The item's.
    reply: Message
    is_cut: bool


class Question(NamedTuple):
    key: str
    prompt: Prompt
    sides: tuple[Side, ...]  # One reply to rate, or two to choose between.
    times: int  # How many answers are planned.
    place: tuple[int, int]  # The prompt's number in the wave, and the question's own.

    def is_swapped(self, rater: str) -> bool:
        """Whether this rater sees the second side first."""
        return bool(hashlib.sha256(f"{rater}{self.key}".encode()).digest()[0] % 2)


class Given(NamedTuple):
    rater: str
    key: str  # Of a question, or of a reply in a chat.
    value: float | None  # A rating, or the first side's share of a win. None is a skip.
    correction: str
    time: float


class Wave:
    def __init__(self, number: int, stored: Mapping[str, Any], raters: Sequence[str]) -> None:
        self.number, self.fingerprint = number, stored["fingerprint"]
        self.is_blind, self.ties = stored["is_blind"], stored["ties"]
        self.is_used = False  # Its answers were taken for good, so nothing opens it again.
        self.questions: dict[str, Question] = {}
        self.answers: dict[str, dict[str, Given]] = collections.defaultdict(dict)
        self.due: dict[str, list[str]] = {}  # The raters of each open question.
        self.queues: dict[str, set[str]] = collections.defaultdict(set)  # The same, by rater.
        self._dealt: dict[str, list[str]] = {}
        self._undone: dict[str, list[str]] = collections.defaultdict(list)
        for group, asked in enumerate(stored["prompts"]):
            prompt = tuple(Message(*message) for message in asked["prompt"])
            for own, listed in enumerate(asked["questions"]):
                sides = tuple(Side(key, Message(*reply), cut) for key, reply, cut in listed)
                key = "+".join(side.key for side in sides) + f"@{number}" * (number > 1)
                times = len(asked["raters"])
                self.questions[key] = Question(key, prompt, sides, times, (group, own))
                self._dealt[key] = asked["raters"]
        self.share_among(raters)

    @property
    def is_over(self) -> bool:
        return not self.due

    @property
    def left(self) -> int:
        """Answers still needed."""
        return sum(map(len, self.queues.values()))

    def share_among(self, raters: Sequence[str]) -> None:
        """Only these raters are asked, and only their answers count."""
        self._raters = dict.fromkeys(raters)
        for key in self.questions:
            self._update(key)

    def end(self) -> None:
        self.due.clear()
        self.queues.clear()

    def answer(self, given: Given) -> None:
        self.answers[given.key][given.rater] = given
        self._release(given.key, given.rater)
        self._update(given.key)

    def undo(self, rater: str, key: str) -> None:
        """They are asked again, whoever else has answered since."""
        del self.answers[key][rater]
        self._undone[key].append(rater)
        self._update(key)

    def hand_over(self, key: str, giver: str, taker: str) -> None:
        self._dealt[key] = [taker if rater == giver else rater for rater in self.due[key]]
        self._release(key, giver)
        self._update(key)

    def _release(self, key: str, rater: str) -> None:
        self._undone[key] = [other for other in self._undone[key] if other != rater]

    def _update(self, key: str) -> None:
        question, raters = self.questions[key], self._raters
        given = [x for x in self.answers[key].values() if x.rater in raters]
        skips = sum(x.value is None for x in given)
        lacking = 0 if skips >= _MOST_SKIPS else question.times - (len(given) - skips)
        undone = [rater for rater in self._undone[key] if rater in raters]
        start = sum(divmod(question.place[0], len(raters))) % len(raters)  # To spread the load.
        others = itertools.islice(itertools.cycle(raters), start, start + len(raters))
        due: list[str] = []
        for rater in itertools.chain(undone, self._dealt[key], others):
            if len(due) >= max(lacking, len(undone)):
                break
            if rater in raters and rater not in self.answers[key] and rater not in due:
                due.append(rater)
        for rater in self.due.get(key, ()):
            self.queues[rater].remove(key)
        for rater in due:
            self.queues[rater].add(key)
        if due:
            self.due[key] = due
        else:
            self.due.pop(key, None)
