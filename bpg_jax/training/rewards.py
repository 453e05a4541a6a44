"""What a reply earns: a judge's opinion or a team's function, as named terms that are summed."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Record
from bpg_jax.data.scales import deviation
from bpg_jax.data.words import repeats_a_phrase, words
from bpg_jax.inference.readings import Readings
from bpg_jax.judging.judge import Judge
from bpg_jax.training.advantages import leads
from bpg_jax.training.drawing import Drawn
from bpg_jax.training.variety import overuse

Usual = Sequence[np.ndarray]  # Replies that show how common each kind should be.
Terms = dict[str, np.ndarray]

_DOUBT = 0.5  # The share of the judge's doubt about a reply that is taken off its reward,
_UNSURE = 0.3  # or, where people wrote replies, off its lead or its lag.
_PULL = 5.0  # Over the nats that the judge has shown it knows, this is a nat of distance's cost,
_PULL_KEPT = 0.4  # of which this share is left where people wrote replies,
_PULL_WRITTEN = 0.024  # and at most this.
_OVERUSE = 6.0  # There the cost of `variety.overuse` holds the bot too.
_FAULT = 1.0  # Standard deviations of the ratings.
_REMEMBERED = 16_384  # A function's latest ratings.


class Reward(Protocol):
    """All but `terms` is on the ratings' own scale."""

    temperature: float  # Of the policy that is trained.
    distance_cost: float  # For each nat that a reply has moved, in deviations of the ratings.

    def terms(self, replies: Drawn, groups: np.ndarray, usual: Usual) -> tuple[np.ndarray, Terms]:
        """Each reply's rating, and its reward's terms in standard deviations of the ratings."""

    def assured(self, examples: Examples, readings: Readings) -> np.ndarray:
        """The rating that each reply can be counted on to get."""

    def gain(self, before: Drawn, after: Drawn) -> tuple[float, float]:
        """The mean rise in rating between replies to the same prompts, and its standard error."""

    def sameness(self, replies: Drawn, usual: Usual) -> float:
        """What comes off that gain if these replies, one to each prompt, are too much alike."""


class JudgeReward:
    """A judge knows only replies like the rated ones, so the bot explores and moves with care."""

    temperature = 0.7

    def __init__(self, judge: Judge, rated: Examples, *, has_written: bool) -> None:
        """`has_written` says that the bot has learned from replies that people wrote."""
        self._judge, self._has_written = judge, has_written
        # Like any prior, the pull counts for less as the evidence grows.
        pull = float(np.clip(_PULL / max(judge.summary.information, 1), 0.01, 0.25))
        self.distance_cost = min(pull * _PULL_KEPT, _PULL_WRITTEN) if has_written else pull
        # Where raters saw replies with a fault, the judge knows what they think of it.
        self._fault_costs = _FAULT * (1 - _faults(rated).mean(axis=0))

    def terms(self, replies: Drawn, groups: np.ndarray, usual: Usual) -> tuple[np.ndarray, Terms]:
        judge, described = self._judge, self._judge.describe(replies.examples, replies.readings)
        ratings, unit = judge.worth(described), judge.scale.deviation
        doubts = judge.doubts(described, groups)
        terms = {
            "judge": (ratings - judge.scale.mean) / unit,
            "doubt": -_DOUBT * doubts / unit,
            "faults": -_faults(replies.examples) @ self._fault_costs,
        }
        if self._has_written:
            # They show kinds of reply that were seldom rated, which doubt must not count against.
            unsure = leads(ratings, groups).clip(-_UNSURE * doubts, _UNSURE * doubts)
            terms["doubt"] = -unsure / unit
            terms["overuse"] = -_OVERUSE * overuse(replies.examples.replies, groups, usual)
        return ratings, terms

    def assured(self, examples: Examples, readings: Readings) -> np.ndarray:
        described = self._judge.describe(examples, readings)
        return self._judge.worth(described) - _DOUBT * self._judge.predict(described).error

    def gain(self, before: Drawn, after: Drawn) -> tuple[float, float]:
        return self._judge.gain(
            *(self._judge.describe(x.examples, x.readings) for x in (before, after))
        )

    def sameness(self, replies: Drawn, usual: Usual) -> float:
        """The judge alone would keep the step at which its favourite kind was commonest."""
        if not self._has_written:
            return 0.0
        excess = overuse(replies.examples.replies, np.arange(len(replies.examples)), usual)
        # A reply's charge is the slope of a square, so half of their mean is what RL trades off.
        return _OVERUSE * self._judge.scale.deviation * float(excess.mean()) / 2


class FunctionReward:
    """The function is the goal itself, so nothing is doubted. A reply that it skips gets NaN."""

    temperature, distance_cost = 1.0, 0.02

    def __init__(self, function: Callable[[Record], float | None]) -> None:
        # Each check sets new replies against the same earlier ones.
        self._function = functools.lru_cache(_REMEMBERED)(function)

    def terms(self, replies: Drawn, groups: np.ndarray, usual: Usual) -> tuple[np.ndarray, Terms]:
        ratings = self.assured(replies.examples)
        known = ratings[np.isfinite(ratings)]
        spread = (deviation(known) if len(known) else 0) or np.inf
        # The function sees only the start of a reply that was cut off. Users would see the rest.
        faults = -_FAULT * _faults(replies.examples)[:, 0]
        return ratings, {
            "function": (ratings - known.sum() / max(len(known), 1)) / spread,
            "faults": faults,
        }

    def assured(self, examples: Examples, readings: Readings | None = None) -> np.ndarray:
        return np.array([self._function(record) for record in examples.records], float)

    def gain(self, before: Drawn, after: Drawn) -> tuple[float, float]:
        rises = self.assured(after.examples) - self.assured(before.examples)
        if not len(rises := rises[np.isfinite(rises)]):
            return 0.0, 0.0
        return float(rises.mean()), float(rises.std() / np.sqrt(max(len(rises) - 1, 1)))

    def sameness(self, replies: Drawn, usual: Usual) -> float:
        return 0.0


def _faults(examples: Examples) -> np.ndarray:
    """[replies, 3]: whether each is cut off, is empty, and repeats a phrase."""
    texts = [(record.finished, record.reply.text) for record in examples.records]
    rows = [(not ended, not x.strip(), repeats_a_phrase(words(x))) for ended, x in texts]
    return np.array(rows, float)
