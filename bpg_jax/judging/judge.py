"""A fitted judge: what it expects of replies, and how sure it is."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bpg_jax.core import judge as core
from bpg_jax.data.examples import Examples
from bpg_jax.inference.readings import Readings
from bpg_jax.judging.description import Describer, Description
from bpg_jax.judging.kernels import Scaling, kernel, own_kernel
from bpg_jax.judging.observations import RatingScale
from bpg_jax.judging.regression import CHUNK, Function
from bpg_jax.judging.summary import JudgeSummary


class Estimate(NamedTuple):
    """On the ratings' own scale."""

    value: np.ndarray
    error: np.ndarray  # A standard deviation. The noise of a single rating comes on top.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judge:
    """A reply's worth is a weighted sum of independent functions, in standard deviations.

    There is one for each criterion, and one more for a model's ratings of it, or another rubric's.
    """

    describer: Describer
    scaling: Scaling
    anchors: Description  # Scaled.
    functions: Sequence[tuple[float, Function]]
    noise: float  # The variance of one rating about the worth, in the same unit.
    reach: float  # As in the recipe.
    scale: RatingScale
    summary: JudgeSummary

    def describe(self, examples: Examples, readings: Readings) -> Description:
        """`readings` must come from the model that the judge was fitted through."""
        return self.describer(examples, readings)

    def predict(self, replies: Description) -> Estimate:
        """The mean rating that each reply would get from many raters."""
        means, variances = np.zeros((2, replies.size))
        for rows, chunk in self._chunks(replies):
            for share, (weights, fitted) in self.functions:
                to_anchors, prior = kernel(weights, chunk, self.anchors), own_kernel(weights, chunk)
                means[rows] += share * to_anchors @ fitted.dual
                variances[rows] += share**2 * core.variances(fitted, to_anchors, prior)
        values = np.clip(self._rating(replies, means), self.scale.lowest, self.scale.highest)
        return Estimate(values, self.scale.deviation * np.sqrt(variances))

    def worth(self, replies: Description) -> np.ndarray:
        """`predict`'s values, but free to pass the ends of the scale: the best do not all tie."""
        means = np.zeros(replies.size)
        for rows, chunk in self._chunks(replies):
            for share, (weights, fitted) in self.functions:
                means[rows] += share * kernel(weights, chunk, self.anchors) @ fitted.dual
        return self._rating(replies, means)

    def doubts(self, replies: Description, groups: np.ndarray) -> np.ndarray:
        """The standard deviation of each reply's difference from the mean of its group."""
        same = sparse.csr_array(groups[:, None] == groups, dtype=float)
        contrasts = sparse.eye_array(len(groups)) - same / same.sum(axis=1)[:, None]
        variances = self.covariance(replies, contrasts).diagonal()
        return self.scale.deviation * np.sqrt(variances.clip(0))

    def gain(self, before: Description, after: Description) -> tuple[float, float]:
        """The mean rise in rating between replies to the same prompts, and its standard error.

        The judge errs alike on replies that are alike, so its own doubt does not average out over
        prompts. The error adds that doubt to the chance in the choice of prompts.
        """
        count, deviation = before.size, self.scale.deviation
        old, new = self.predict(both := before + after).value.reshape(2, count) / deviation
        doubt = self.covariance(both, np.repeat([[-1, 1]], count, axis=1) / count).item()
        error = np.sqrt(max(doubt, 0) + (new - old).var() / count)
        return float(deviation * (new - old).mean()), float(deviation * error)

    def covariance(self, replies: Description, sums: np.ndarray | sparse.sparray) -> np.ndarray:
        """The doubt [n, n] about n weighted `sums` [n, replies] of worth, in squared deviations."""
        scaled, total = self.scaling(replies), np.zeros((sums.shape[0],) * 2)
        for share, (weights, fitted) in self.functions:
            to_anchors = sums @ kernel(weights, scaled, self.anchors)
            prior = sums @ (sums @ kernel(weights, scaled, scaled)).T
            total += share**2 * (prior - to_anchors @ fitted.explained @ to_anchors.T)
        return total

    def _rating(self, replies: Description, means: np.ndarray) -> np.ndarray:
        """A reply far outside all that was rated is held to be no better than the average.

        The kernels see it as the nearest rated one. But what raters like in measure, such as
        taking up the user's words, they may hate in excess, and training would seek that out.
        """
        credit = np.exp(-((self.scaling.excess(replies) / self.reach) ** 2) / 2)
        return self.scale.mean + self.scale.deviation * np.minimum(means, credit * means)

    def _chunks(self, replies: Description) -> Iterator[tuple[slice, Description]]:
        for first in range(0, replies.size, CHUNK):
            rows = slice(first, first + CHUNK)
            yield rows, self.scaling(replies.take(rows))
