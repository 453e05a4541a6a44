"""The ways in which two replies can be alike. Fitting decides how much each one counts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpg_jax.judging.description import Description

SPARSE = ("tokens", "pairs", "prompt")
DENSE = ("measurements", "prompt_state", "reply_states")
# Each part of a description has a linear kernel, and these a radial one as well.
RADIAL = ("measurements", "reply_states")


class Scaling(NamedTuple):
    """Brings each part of a description to a mean squared length of 1 on the rated replies."""

    centres: dict[str, np.ndarray]
    factors: dict[str, np.ndarray]
    lowest: np.ndarray  # Measurements are clipped to the range that was rated, so that a trend
    highest: np.ndarray  # such as "longer is better" is not followed past the evidence.

    @classmethod
    def of(cls, rated: Description) -> "Scaling":
        centres, factors = {}, {}
        for name in SPARSE:
            factors[name] = np.array([np.sqrt(rated.size / getattr(rated, name).power(2).sum())])
        for name in DENSE:
            values = getattr(rated, name)
            centres[name], spread = values.mean(axis=0), values.std(axis=0)
            varies = spread > 1e-4 * np.maximum(np.abs(centres[name]), 1)
            factors[name] = varies / np.where(varies, spread, 1) / np.sqrt(max(varies.sum(), 1))
        factors = {name: factor.astype(np.float32) for name, factor in factors.items()}
        return cls(centres, factors, rated.measurements.min(axis=0), rated.measurements.max(axis=0))

    def __call__(self, raw: Description) -> Description:
        raw = raw._replace(measurements=raw.measurements.clip(self.lowest, self.highest))
        parts = {name: getattr(raw, name) * self.factors[name][0] for name in SPARSE}
        for name in DENSE:
            parts[name] = (getattr(raw, name) - self.centres[name]) * self.factors[name]
        return Description(**parts)


def each_kernel(one: Description, other: Description) -> Iterator[np.ndarray]:
    """Each kernel [n, m] between scaled descriptions."""
    for name in SPARSE:
        yield (getattr(one, name) @ getattr(other, name).T).toarray()
    for name in DENSE:
        a, b = getattr(one, name).astype(float), getattr(other, name).astype(float)
        yield (products := a @ b.T)
        if name in RADIAL:
            yield np.exp(products - (a * a).sum(axis=1)[:, None] / 2 - (b * b).sum(axis=1) / 2)


def kernel(weights: np.ndarray, one: Description, other: Description) -> np.ndarray:
    total = np.zeros((one.size, other.size))
    for weight, part in zip(weights, each_kernel(one, other), strict=True):
        total += weight * part
    return total


def own_kernel(weights: np.ndarray, one: Description) -> np.ndarray:
    """The diagonal of `kernel(weights, one, one)`."""
    parts = [getattr(one, name).power(2).sum(axis=1) for name in SPARSE]
    for name in DENSE:
        parts += [
            np.square(getattr(one, name)).sum(axis=1),
            *[np.ones(one.size)] * (name in RADIAL),
        ]
    return weights @ np.array(parts, float)
