"""The replies that a run imitates: the best in hand, those that people wrote, and --ml_data."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bpg_jax.training.pool import Entry

_BEST_SHARE = 0.25  # Of the logged and proposed replies to each kind of prompt.
_KINDS = 8  # At most,
_A_KIND = 16  # and one for every so many replies.
_REVISITED = 8  # Replies of each kind that join a step.
_HEAVIEST = 3  # Times another reply's weight, for one that a person wrote.


def best_rows(worths: np.ndarray, prompt_states: np.ndarray) -> np.ndarray:
    """The best replies to each kind of prompt, those that stand highest in their kind first.

    The best of all would mostly answer the easiest kind, and the bot would answer every prompt so.
    """
    kinds, standings = _kinds(prompt_states), np.empty(len(worths))
    for kind in np.unique(kinds):
        rows = np.flatnonzero(kinds == kind)
        standings[rows[np.argsort(-worths[rows], kind="stable")]] = np.arange(len(rows)) / len(rows)
    order = np.lexsort((-worths, standings))
    return order[standings[order] < _BEST_SHARE]


def _kinds(states: np.ndarray) -> np.ndarray:
    """Which of a few rows, taken from all through the `states`, each row is most like."""
    scaled = (states - states.mean(axis=0)) / (states.std(axis=0) + 1e-6)
    count = np.clip(len(states) // _A_KIND, 1, _KINDS)
    centres = scaled[:: len(states) // count][:count]
    return (scaled @ centres.T / (np.linalg.norm(centres, axis=1) + 1e-6)).argmax(axis=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Imitation:
    best: list[Entry]
    worths: np.ndarray  # Of the best.
    written: list[Entry]  # Examples, and raters' corrections.
    varied: list[Entry]  # Copies of the examples, with other particulars.
    unrated: list[Entry]
    ml_weight: float

    def __len__(self) -> int:
        return len(self.best) + len(self.written) + len(self.varied)

    @property
    def models(self) -> list[np.ndarray]:
        """The replies that show how common each kind should be."""
        return [entry.reply for entry in self.best + _HEAVIEST * (self.written + self.varied)]

    def epoch(self, chance: np.random.Generator) -> list[Entry]:
        return self.best + self.written + self.varied + self._unrated_beside(len(self), chance)

    def reminders(self, chance: np.random.Generator) -> list[Entry]:
        """The written replies, to come again and again.

        So each update shows all the kinds of reply that people want, and not mostly the kind that
        the bot finds easiest. One or two weigh less, or the bot would learn to recite them.
        """
        count = len(self.written)
        return _some(self.written, count, min(count, _HEAVIEST), chance)

    def beside(self, count: int, rating: float, chance: np.random.Generator) -> list[Entry]:
        """Some to join a step's `count` fresh replies, which have this mean rating."""
        if models := self.written + self.varied:
            weight = float(np.clip(_REVISITED / len(models), 1, _HEAVIEST))
            entries = _some(models, _REVISITED, weight, chance)
        else:
            rows = chance.permutation(len(self.best))[:_REVISITED]
            entries = [self.best[row] for row in rows if self.worths[row] > rating]
        return entries + self._unrated_beside(count, chance)

    def _unrated_beside(self, count: int, chance: np.random.Generator) -> list[Entry]:
        """A few, which together weigh --ml_weight times `count` replies."""
        return _some(self.unrated, _REVISITED, self.ml_weight * count / _REVISITED, chance)


def _some(
    entries: Sequence[Entry], most: int, weight: float, chance: np.random.Generator
) -> list[Entry]:
    rows = chance.permutation(len(entries))[:most]
    return [dataclasses.replace(entries[row], imitation=weight) for row in rows]
