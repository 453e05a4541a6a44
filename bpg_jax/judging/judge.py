"""A fitted judge: what it expects of replies, and how sure it is."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from bpg_jax.core import judge as core
from bpg_jax.data.examples import Examples
from bpg_jax.inference.readings import Readings
from bpg_jax.judging.description import Description, describe
from bpg_jax.judging.kernels import Scaling, kernel, own_kernel
from bpg_jax.judging.summary import JudgeSummary

CHUNK = 1024  # Replies whose kernel to the anchors is held at once.


class Estimate(NamedTuple):
    """On the ratings' own scale."""

    value: np.ndarray
    error: np.ndarray  # A standard deviation. The noise of a single rating comes on top.


class RatingScale(NamedTuple):
    mean: float
    deviation: float
    lowest: float
    highest: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judge:
    rarity: np.ndarray  # For `describe`.
    scaling: Scaling
    weights: np.ndarray  # Of the kernels.
    anchors: Description  # Scaled.
    fitted: core.Posterior  # Of standardised ratings.
    scale: RatingScale
    summary: JudgeSummary

    def describe(self, examples: Examples, readings: Readings) -> Description:
        return describe(examples, *readings, self.rarity)

    def doubts(self, replies: Description, groups: np.ndarray) -> np.ndarray:
        """The standard deviation of each reply's difference from the mean of its group."""
        scaled, same = self.scaling(replies), groups[:, None] == groups
        contrasts = np.eye(len(groups)) - same / same.sum(axis=1, keepdims=True)
        prior = (contrasts @ kernel(self.weights, scaled, scaled) * contrasts).sum(axis=1)
        to_anchors = contrasts @ kernel(self.weights, scaled, self.anchors)
        return np.sqrt(self._variances(to_anchors, prior))

    def predict(self, replies: Description) -> Estimate:
        """The mean rating that each reply would get from many raters."""
        values, variances = [], []
        for first in range(0, replies.size, CHUNK):
            chunk = self.scaling(replies.take(slice(first, first + CHUNK)))
            to_anchors = kernel(self.weights, chunk, self.anchors)
            values.append(self._ratings(to_anchors))
            variances.append(self._variances(to_anchors, own_kernel(self.weights, chunk)))
        return Estimate(np.concatenate(values), np.sqrt(np.concatenate(variances)))

    def ratings(self, replies: Description) -> np.ndarray:
        """`predict`'s values alone, for a few replies."""
        return self._ratings(kernel(self.weights, self.scaling(replies), self.anchors))

    def gain(self, before: Description, after: Description) -> tuple[float, float]:
        """The mean rise in rating between replies to the same prompts, and its standard error.

        The judge errs alike on replies that are alike, so its own doubt does not average out over
        prompts. The error adds that doubt to the chance in the choice of prompts.
        """
        old, new = self.scaling(before), self.scaling(after)
        to_old, to_new = (kernel(self.weights, side, self.anchors) for side in (old, new))
        rises = self._ratings(to_new) - self._ratings(to_old)
        among = [
            kernel(self.weights, *pair).mean() for pair in ((old, old), (new, new), (old, new))
        ]
        prior = np.array([among[0] + among[1] - 2 * among[2]])
        [doubt] = self._variances((to_new - to_old).mean(axis=0, keepdims=True), prior)
        return float(rises.mean()), float(np.sqrt(doubt + rises.var() / len(rises)))

    def _ratings(self, to_anchors: np.ndarray) -> np.ndarray:
        mean, deviation, lowest, highest = self.scale
        return np.clip(mean + deviation * (to_anchors @ self.fitted.dual), lowest, highest)

    def _variances(self, to_anchors: np.ndarray, prior: np.ndarray) -> np.ndarray:
        explained = (to_anchors @ self.fitted.explained * to_anchors).sum(axis=1)
        return np.maximum(prior - explained, 0) * self.scale.deviation**2


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """A TPU has no float64 to speak of, so there its host does the work."""
    backend = "cpu" if jax.default_backend() == "tpu" else None
    with jax.enable_x64(), jax.default_device(jax.local_devices(backend=backend)[0]):
        yield
