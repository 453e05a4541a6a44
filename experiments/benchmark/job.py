"""The work of one step of RL, which every side of the race is given."""

import random
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bpg_jax.data import simulated
from bpg_jax.runtime.plan import Plan
from bpg_jax.training.practice import REPLIES

Side = Callable[[], float]  # Does a job once, and returns the seconds that count.


class Job(NamedTuple):
    """Each reply ends at a set length, so all sides do the same work whatever they draw."""

    model: str  # A folder or a hub name.
    plan: Plan
    shortest: int
    longest: int

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Distinct prompts, from the demo's simulated conversations."""
        chance, found = random.Random(0), dict[str, dict[str, Any]]()
        while len(found) < self.plan.step_prompts:
            prompt = simulated.conversation(chance)[:-1]
            found[str(prompt)] = {"prompt": prompt}
        return list(found.values())

    @property
    def lengths(self) -> list[int]:
        """Of each reply, with its end token."""
        spread = np.linspace(self.shortest, self.longest, self.plan.step_prompts * REPLIES)
        return np.random.default_rng(0).permutation(spread.round().astype(int)).tolist()

    def require(self, lengths: list[int], side: str) -> None:
        if lengths != self.lengths:
            raise RuntimeError(f"{side} wrote replies of {lengths} tokens, not {self.lengths}.")


def timed(work: Callable[[], Any]) -> Side:
    def side() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return side
