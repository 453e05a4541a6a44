"""The replies that a run imitates: the best in hand, those that people wrote, and --ml_data."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Prompt
from bpg_jax.training.pool import Entry

_BEST_SHARE = 0.25  # Of the logged and proposed replies.
_REVISITED = 8  # Replies of each kind that join a step.
_HEAVIEST = 3  # Times another reply's weight, for one that a person wrote.


def best_rows(
    candidates: Examples, worths: np.ndarray, bar: float, held_back: Collection[Prompt]
) -> np.ndarray:
    """Those worth imitating, the best first."""
    usable = [x.finished and x.prompt not in held_back for x in candidates.records]
    order = np.argsort(-worths, kind="stable")
    is_best = (worths >= worths[order[int(_BEST_SHARE * len(order))]]) & (worths > bar)
    return order[(usable & is_best)[order]]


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
