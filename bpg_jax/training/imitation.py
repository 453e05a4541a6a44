"""The replies that rehearsal imitates, because the bot may never draw them itself."""

from typing import NamedTuple

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.feedback import CORRECTED
from bpg_jax.inference.features import Observation
from bpg_jax.judging.description import describe
from bpg_jax.judging.judge import Judge
from bpg_jax.training.recipe import Recipe


class Imitated(NamedTuple):
    examples: Examples
    weights: np.ndarray  # Of each one's likelihood.

    def draw(self, count: int, chance: np.random.Generator) -> "Imitated":
        rows = chance.permutation(len(self.examples))[:count]
        return Imitated(self.examples.take(rows), self.weights[rows])


NOTHING = Imitated(Examples([], [], []), np.zeros(0))


def to_imitate(
    rated: Examples, best: list[int], unrated: Examples | None, recipe: Recipe
) -> Imitated:
    """Raters' corrections, `--ml_data`, and the `best` rows of the log."""
    given = rated.take(i for i, x in enumerate(rated.records) if x.sample_id == CORRECTED)
    given = given + unrated if unrated else given
    weights = [recipe.ml_weight] * len(given) + [recipe.rehearsal.best_weight] * len(best)
    return Imitated(given + rated.take(best), np.array(weights))


def best_from_elsewhere(
    rated: Examples, sources: np.ndarray, seen: Observation, judge: Judge, share: float
) -> list[int]:
    """Of the `share` of rows that the judge rates highest, the finished ones of unknown origin."""
    if not share:
        return []
    observed = seen.logprobs[: len(rated)], seen.states[: len(rated)]
    ratings = judge.predict(describe(rated, *observed, judge.rarity)).value
    top = np.argsort(-ratings, kind="stable")[: int(share * len(rated))].tolist()
    return [row for row in top if sources[row] == "starting_model" and rated.records[row].finished]
