"""The ways in which two replies can be alike. Fitting decides how much each one counts.

A kernel's name says how it is made. "tokens" is the dot product of that part of two descriptions,
"radial tokens" falls with their distance, and "a * b" is the product of two kernels.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bpg_jax.judging.description import Description

CONSTANT = "constant"


class Scaling(NamedTuple):
    """Brings each part of a description to a mean squared length of 1 on the rated replies."""

    centres: dict[str, np.ndarray]  # Of the dense parts.
    factors: dict[str, np.ndarray]
    lowest: np.ndarray  # Measurements are clipped to the range that was rated, so that a trend
    highest: np.ndarray  # such as "longer is better" is not followed past the evidence.

    @classmethod
    def of(cls, rated: Description) -> "Scaling":
        centres, factors = {}, {}
        for name, values in rated.parts.items():
            if sparse.issparse(values):
                factors[name] = np.sqrt([rated.size / (values.power(2).sum() or 1)])
                continue
            centres[name], spread = values.mean(axis=0), values.std(axis=0)
            varies = spread > 1e-4 * np.maximum(np.abs(centres[name]), 1)
            factors[name] = varies / np.where(varies, spread, 1) / np.sqrt(max(varies.sum(), 1))
        factors = {name: factor.astype(np.float32) for name, factor in factors.items()}
        measurements = rated.parts["measurements"]
        return cls(centres, factors, measurements.min(axis=0), measurements.max(axis=0))

    def __call__(self, raw: Description) -> Description:
        parts = dict(raw.parts)
        parts["measurements"] = parts["measurements"].clip(self.lowest, self.highest)
        for name, factor in self.factors.items():
            is_dense = name in self.centres
            parts[name] = (
                (parts[name] - self.centres[name]) * factor if is_dense else parts[name] * factor[0]
            )
        return Description(parts)

    def excess(self, raw: Description) -> np.ndarray:
        """How far each reply's measurements lie outside the rated range, in standard deviations."""
        values, factors = raw.parts["measurements"], self.factors["measurements"]
        past = (values - values.clip(self.lowest, self.highest)) * factors
        return np.linalg.norm(past[:, :-1], axis=1) * np.sqrt(np.count_nonzero(factors))


def each_kernel(names: Iterable[str], one: Description, other: Description) -> Iterator[Any]:
    """Each named kernel [n, m] between scaled descriptions."""

    @functools.lru_cache(2)  # Neighbouring kernels share these, and each is large.
    def dot(part: str) -> np.ndarray:
        products = one.parts[part].astype(float) @ other.parts[part].astype(float).T
        return products.toarray() if sparse.issparse(products) else products

    def radial(part: str) -> np.ndarray:
        rows, columns = _squares(one.parts[part]), _squares(other.parts[part])
        return np.exp(dot(part) - rows[:, None] / 2 - columns / 2)

    return (_composed(name, dot, radial) for name in names)


def kernel(weights: Mapping[str, float], one: Description, other: Description) -> np.ndarray:
    total = np.zeros((one.size, other.size))
    for weight, part in zip(weights.values(), each_kernel(weights, one, other), strict=True):
        total += weight * part
    return total


def own_kernel(weights: Mapping[str, float], one: Description) -> np.ndarray:
    """The diagonal of `kernel(weights, one, one)`."""
    total = np.zeros(one.size)
    for name, weight in weights.items():
        total += weight * _composed(name, lambda part: _squares(one.parts[part]), lambda _: 1)
    return total


def _composed(name: str, dot: Callable[[str], Any], radial: Callable[[str], Any]) -> Any:
    factors = [] if name == CONSTANT else name.split(" * ")
    return math.prod(
        radial(x.removeprefix("radial ")) if x.startswith("radial ") else dot(x) for x in factors
    )


def _squares(part: Any) -> np.ndarray:
    return (part.astype(float) ** 2).sum(axis=1)
