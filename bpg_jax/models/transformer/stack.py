"""Running tokens through a stack of blocks, in a loop, so that only one is compiled."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from bpg_jax.models.policy import Params
from bpg_jax.models.transformer.blocks import KEEP_PRODUCTS, Kind
from bpg_jax.models.transformer.layouts import Rows, Trie
from bpg_jax.runtime import devices


class Passed(NamedTuple):
    outputs: list[Array]  # The residual stream at each depth that was asked for.
    keys: Array  # [L, ...], by node, in the precision that decoding keeps them in.
    values: Array


def block(kind: Kind, params: Params, x: Array, tokens: Rows | Trie) -> tuple[Array, Array, Array]:
    """The output, keys and values."""
    params = devices.whole(params)  # Here, since devices may skip different parts of `tokens.map`.
    project, finish = (
        functools.partial(kind.apply, name, params) for name in ("project", "finish")
    )
    queries, keys, values = tokens.map(project, x, tokens.positions)
    return tokens.map(finish, x, tokens.attend(queries, keys, values, kind.kernel)), keys, values


def through(
    kinds: Sequence[Kind],
    layers: Sequence[Params],
    x: Array,
    tokens: Rows | Trie,
    depths: Sequence[int],
    *,
    learning: Sequence[str] = (),
) -> Passed:
    """`learning` names the arrays that get gradients: "lora_a", say, or "" for all.

    Those are stacked. The others are picked out a layer at a time, which needs no second copy of
    the model. The backward pass keeps each block's input and recomputes the rest. A CPU is shorter
    of time than of memory, so with a trie it keeps the results of matrix products too.
    """
    flat, distinct = [traverse_util.flatten_dict(x) for x in layers], list(dict.fromkeys(kinds))
    learns = [path for path in flat[0] if path[-1].startswith(tuple(learning))]
    stacked = {path: jnp.stack([layer.pop(path) for layer in flat]) for path in learns}
    picks = [lambda layer=layer: layer for layer in flat]

    @functools.partial(jax.checkpoint, policy=KEEP_PRODUCTS if isinstance(tokens, Trie) else None)
    def one(x: Array, number: Array, kind: Array, own: Params) -> tuple[Array, Array, Array]:
        params = traverse_util.unflatten_dict(own | jax.lax.switch(number, picks))
        return jax.lax.switch(
            kind, [functools.partial(block, k) for k in distinct], params, x, tokens
        )

    def step(carry: tuple[Array, list[Array]], layer: Any) -> tuple[Any, tuple[Array, Array]]:
        x, keys, values = one(carry[0], *layer)
        kept = [
            jnp.where(layer[0] < depth, x, old) for depth, old in zip(depths, carry[1], strict=True)
        ]
        return (x, kept), (keys.astype(kinds[0].dtype), values.astype(kinds[0].dtype))

    numbers = np.arange(len(kinds)), np.array([distinct.index(kind) for kind in kinds])
    (_, outputs), memory = jax.lax.scan(step, (x, [x] * len(depths)), (*numbers, stacked))
    return Passed(outputs, *memory)
