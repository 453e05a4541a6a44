"""Parameters as a frozen base and the part of it that training changes."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from bpg_jax.models.policy import Model, Params, Policy
from bpg_jax.models.sources import fingerprint
from bpg_jax.models.transformer import adapters
from bpg_jax.runtime import devices


class Change:
    """The top layers of `base`, or their adapters, or, with `train_all`, all of it."""

    def __init__(self, base: Model, *, train_all: bool = False, origin: Params = None) -> None:
        """`origin` holds what earlier runs have changed, as it was before the first of them."""
        self.base, self.train_all = base, train_all
        self.roles = roles_of(base.policy, base.params, train_all=train_all)
        self.start, frozen = split(base.params, self.roles)
        self.frozen = devices.replicate(frozen)
        self.origin = _overlaid(self.start, origin) if origin else self.start

    def applied(self, trainable: Params, name: str | None = None) -> Model:
        """`name` saves hashing the weights, for a model that will never reach a log."""
        params, base = merge(devices.replicate(trainable), self.frozen), self.base.base
        name = name or fingerprint(trainable if base else params, base)
        return dataclasses.replace(self.base, params=params, name=name)

    @functools.cached_property
    def first_model(self) -> Model:
        """As it was before any ratings. The judge reads through it."""
        return self.base if self.origin is self.start else self.applied(self.origin)

    def cacheable(self, budget_gb: float) -> float:
        """The trunk's output can be kept only while nothing in it is trained."""
        return 0 if self.train_all else budget_gb

    def blend(self, old: Params, new: Params, share: float) -> Params:
        """A step of a moving average, in which `new` has this share."""
        trees = jax.device_get((old, new))
        if share == 1:
            return jax.tree.map(np.array, trees[1])  # Updates overwrite the learner's own.
        if self.base.base:
            return adapters.mixed(trees, [1 - share, share])
        return jax.tree.map(lambda a, b: a + np.float32(share) * (b - a), *trees)


def _overlaid(trainable: Params, stored: Params) -> Params:
    """Adapters may have gained rank since. What they gained had no effect at first."""
    flat, old = traverse_util.flatten_dict(trainable), traverse_util.flatten_dict(stored)
    for path, now in flat.items():
        if now is not None and path in old:
            flat[path] = np.zeros(now.shape, np.float32)
            flat[path][tuple(map(slice, old[path].shape))] = old[path]
    return traverse_util.unflatten_dict(flat)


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
