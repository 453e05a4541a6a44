"""A round in progress: what each rater is asked next, and what they have answered."""

import collections
import hashlib
from collections.abc import Sequence
from typing import Any

from bpg_jax.rating.blind import Item
from bpg_jax.rating.collecting.dealing import Task
from bpg_jax.rating.collecting.store import ORGANISER, Given, Store


class Round:
    """It mirrors its store in memory, and changes the store first."""

    def __init__(self, store: Store, tasks: Sequence[Task], raters: list[str]) -> None:
        self._store, self.raters = store, raters
        self.tasks = {task.key: task for task in tasks}
        self.secrets = store.secrets_of([ORGANISER, *raters])
        self.changes = 0
        self.by_rater: dict[str, dict[str, Given]] = collections.defaultdict(dict)  # Oldest first.
        self.turns: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
        self._counts: collections.Counter[str] = collections.Counter()
        self._dealt: dict[str, list[str]] = {rater: [] for rater in raters}
        for key, task in self.tasks.items():
            for rater in task.raters:
                self._dealt[rater].append(key)
        for given in store.answers():
            self._note(given)
        for rater, record in store.turns():
            self.turns[rater].append(record)

    def waiting(self, rater: str, *, others_too: bool = False) -> list[str]:
        """The rater's own open tasks or, failing those, anyone's, from the end."""
        own = [key for key in self._dealt[rater] if self._is_open(key, rater)]
        if own or not others_too:
            return own
        return [key for key in reversed(self.tasks) if self._is_open(key, rater)]

    def done_by(self, rater: str) -> int:
        return sum(key in self.tasks for key in self.by_rater[rater])

    @property
    def left(self) -> int:
        """Answers still needed."""
        return sum(max(len(x.raters) - self._counts[key], 0) for key, x in self.tasks.items())

    def sides(self, key: str) -> list[Item]:
        """In an order that no seed changes, since a stored answer is about the first."""
        return sorted(self.tasks[key].items, key=lambda item: item.key)

    @staticmethod
    def is_swapped(rater: str, key: str) -> bool:
        """Whether this rater sees the second on the left."""
        return bool(hashlib.sha256(f"{rater}{key}".encode()).digest()[0] % 2)

    def answer(self, rater: str, key: str, value: float | None, correction: str) -> None:
        """A second answer to one task replaces the first, so a retry counts once."""
        self._note(self._store.add_answer(rater, key, value, correction))

    def undo(self, rater: str, key: str) -> None:
        if key in self.by_rater[rater]:
            self._store.remove_answer(rater, key)
            del self.by_rater[rater][key]
            self._counts[key] -= 1
            self.changes += 1

    def add_turn(self, rater: str, record: dict[str, Any]) -> None:
        self._store.add_turn(rater, record)
        self.turns[rater].append(record)

    def answers(self) -> list[Given]:
        """Other threads may call this: each copy is made in one step."""
        return [given for own in list(self.by_rater.values()) for given in list(own.values())]

    def _is_open(self, key: str, rater: str) -> bool:
        return key not in self.by_rater[rater] and self._counts[key] < len(self.tasks[key].raters)

    def _note(self, given: Given) -> None:
        self._counts[given.task] += given.task not in self.by_rater[given.rater]
        self.by_rater[given.rater][given.task] = given
        self.changes += 1
