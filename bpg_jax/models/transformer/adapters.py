"""LoRA (Hu et al., 2021): a matrix W acts as W + 2 B A, and only the thin A and B are trained."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from flax import traverse_util

from bpg_jax.models.policy import Params
from bpg_jax.models.transformer.blocks import ADAPTER_SCALE

NAMES = ("lora_a", "lora_b")
_NEGLIGIBLE = 1e-13  # Of the largest eigenvalue: what rounding leaves in place of 0.
Path = tuple[str, ...]


def adapters_of(params: Params) -> Params:
    flat = traverse_util.flatten_dict(params)
    return traverse_util.unflatten_dict({path: x for path, x in flat.items() if path[-1] in NAMES})


def with_adapters(params: Params, stored: Params, layers: Iterable[int], rank: int) -> Params:
    """Adapters on these layers' matrices: the `stored` ones, widened by ones of no effect.

    Experts and their router get none, since PEFT and servers have no common form for those.
    """
    flat, old = traverse_util.flatten_dict(params), traverse_util.flatten_dict(stored)
    for layer in layers:
        chance = np.random.default_rng(layer)
        matrices = (p for p in flat if p[0] == f"layers_{layer}" and len(flat[p].shape) == 2)
        for path in sorted(p for p in matrices if "router" not in p):
            (outputs, inputs), (first, second) = flat[path].shape, _pair(path[:-1])
            a = (chance.normal(size=(rank, inputs)) / np.sqrt(inputs)).astype(np.float32)
            b = np.zeros((outputs, rank), np.float32)
            if first in old:
                a[: len(old[first])], b[:, : len(old[first])] = old[first], old[second]
            flat |= {first: a, second: b}
    return traverse_util.unflatten_dict(flat)


def merged(params: Params) -> Params:
    """Host arrays in which each adapter has become part of its matrix."""
    flat = traverse_util.flatten_dict(params)
    for module in _modules(flat):
        a, b = (np.asarray(flat.pop(path)) for path in _pair(module))
        weight = (*module, "weight")
        flat[weight] = np.asarray(flat[weight], np.float32) + ADAPTER_SCALE * b @ a
    return traverse_util.unflatten_dict(flat)


def mixed(trees: Sequence[Params], shares: Sequence[float]) -> Params:
    """Adapters of the same rank whose B A are nearest to the weighted sum of the trees' own.

    Averaging A and B apart would pair one tree's B with another's A.
    """
    flats = [traverse_util.flatten_dict(tree) for tree in trees]
    result = dict(flats[0])
    for first, second in map(_pair, _modules(result)):
        a = np.concatenate([flat[first] for flat in flats], dtype=float)
        b = np.concatenate([flat[second] for flat in flats], 1, dtype=float)
        weights = np.repeat(shares, [len(flat[first]) for flat in flats])
        # A truncated SVD, through small Gram matrices: a large model has hundreds of these.
        squares, axes = np.linalg.eigh(a @ a.T)
        is_real = squares > _NEGLIGIBLE * squares[-1]
        sizes, axes = np.sqrt(squares[is_real]), axes[:, is_real]
        to_b = weights[:, None] * axes * sizes
        best = np.linalg.eigh(to_b.T @ (b.T @ b) @ to_b)[1][:, ::-1][:, : len(result[first])]
        result[first], result[second] = np.zeros_like(result[first]), np.zeros_like(result[second])
        result[first][: best.shape[1]] = (axes / sizes @ best).T @ a
        result[second][:, : best.shape[1]] = b @ (to_b @ best)
    return traverse_util.unflatten_dict(result)


def _modules(flat: dict[Path, Any]) -> list[Path]:
    return [path[:-1] for path in flat if path[-1] == NAMES[0]]


def _pair(module: Path) -> tuple[Path, Path]:
    return (*module, NAMES[0]), (*module, NAMES[1])
