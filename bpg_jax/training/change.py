"""Parameters as a frozen base and the part of it that training changes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from bpg_jax.models.policy import Model, Params, Policy
from bpg_jax.models.sources import fingerprint
from bpg_jax.models.transformer import adapters
from bpg_jax.runtime import devices


class Change:
    """The top layers of `base`, or their adapters, or, with `train_all`, all of it."""

    def __init__(self, base: Model, *, train_all: bool = False) -> None:
        self.base, self.train_all = base, train_all
        self.roles = roles_of(base.policy, base.params, train_all=train_all)
        self.start, frozen = split(base.params, self.roles)
        self.frozen = devices.replicate(frozen)

    def applied(self, trainable: Params, name: str | None = None) -> Model:
        """`name` saves hashing the weights, for a model that will never reach a log."""
        params, base = merge(devices.replicate(trainable), self.frozen), self.base.base
        name = name or fingerprint(trainable if base else params, base)
        return dataclasses.replace(self.base, params=params, name=name)

    def average(self, trainables: Sequence[Params]) -> Params:
        def mean(*arrays: Any) -> np.ndarray:
            return np.asarray(np.mean(arrays, axis=0))

        trees = jax.device_get(trainables)
        if self.base.base and len(trees) > 1:
            return adapters.mixed(trees, [1 / len(trees)] * len(trees))
        return jax.tree.map(mean, *trees)

    def blend(self, old: Params, new: Params, share: float) -> Params:
        """A step of a moving average, in which `new` has this share."""
        trees = jax.device_get((old, new))
        if self.base.base:
            return adapters.mixed(trees, [1 - share, share])
        return jax.tree.map(lambda a, b: a + np.float32(share) * (b - a), *trees)


def roles_of(policy: Policy, params: Params, *, train_all: bool) -> Any:
    roles = policy.roles(params)
    return jax.tree.map(lambda r: "weight" if r == "frozen" else r, roles) if train_all else roles


def split(params: Params, roles: Any) -> tuple[Params, Params]:
    """(trainable, frozen), each with None where the other has an array."""
    trainable = jax.tree.map(lambda x, role: None if role == "frozen" else x, params, roles)
    return trainable, jax.tree.map(lambda x, role: x if role == "frozen" else None, params, roles)


def merge(trainable: Params, frozen: Params) -> Params:
    return jax.tree.map(
        lambda a, b: b if a is None else a, trainable, frozen, is_leaf=lambda x: x is None
    )
