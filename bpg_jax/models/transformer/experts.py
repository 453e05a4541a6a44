"""A mixture of experts: which experts a token goes to, and products that skip all the others."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bpg_jax.core.products import dense, product
from bpg_jax.models.transformer.architecture import Experts

_CPU_TILE = 64  # Rows, at most. Larger tiles are hardly faster, and hold more padding.


def route(logits: Array, experts: Experts) -> tuple[Array, Array]:
    """Each token's experts and their shares in its output, both [N, active]."""
    shares, chosen = jax.lax.top_k(jax.nn.softmax(logits), experts.active)
    return chosen, shares / shares.sum(axis=1, keepdims=True) if experts.renormalise else shares


class Tiles(NamedTuple):
    """Tokens sorted by expert into T tiles of R rows, each tile one expert's (Gale et al., 2022).

    There are tiles enough for any routing, so no token is dropped and no shape depends on the data.
    `jax.lax.ragged_dot` would do as much, but on a CPU it runs every expert on every token.
    """

    tokens: Array  # [T, R]: the token in each row. A row of padding holds token 0, and is not read.
    rows: Array  # [N, active]: the inverse
    owners: Array  # [T]
    loads: Array  # [experts]: the number of tokens that each has
    used: Array  # The number of tiles that hold a token. They come first.

    @classmethod
    def of(cls, chosen: Array, count: int, platform: str) -> "Tiles":
        flat = chosen.ravel()
        height = 2 ** (max(len(flat) // count, 1) - 1).bit_length()  # About an expert's tokens.
        height = min(height, _CPU_TILE) if platform == "cpu" else height
        most = (len(flat) + min(count, len(flat)) * (height - 1)) // height
        loads = jnp.bincount(flat, length=count)
        padding, ends = -loads % height, jnp.cumsum(-(-loads // height))
        rows = jnp.argsort(jnp.argsort(flat)) + (jnp.cumsum(padding) - padding)[flat]
        rows = rows.reshape(chosen.shape)
        tokens = jnp.zeros(most * height, int).at[rows].set(jnp.arange(len(chosen))[:, None])
        owners = (jnp.arange(most)[:, None] >= ends[:-1]).sum(axis=1)
        return cls(tokens.reshape(most, height), rows, owners, loads, ends[-1])

    def times(self, x: Array, weights: Array, dtype: str, platform: str) -> Array:
        """Each tile of `x` [T, R, I] through its own matrix of `weights` [experts, O, I]."""
        if platform == "cpu":
            return _in_turn(dtype, x, weights, self)
        # An accelerator would wait for its host at each turn of a loop of unknown length.
        return product("tri,toi->tro", x, weights[self.owners], dtype)

    def mixed(self, outputs: Array, shares: Array) -> Array:
        """[T, R, H] to each token's [N, H]."""
        return (outputs.reshape(-1, outputs.shape[2])[self.rows] * shares[:, :, None]).sum(axis=1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _in_turn(dtype: str, x: Array, weights: Array, tiles: Tiles) -> Array:
    """Reads only the weights of the experts in use."""
    return _each_tile(functools.partial(dense, dtype=dtype), x, weights, tiles)


def _each_tile(times: Callable[..., Array], x: Array, weights: Array, tiles: Tiles) -> Array:
    def one(tile: Array, result: Array) -> Array:
        return result.at[tile].set(times(x[tile], weights[tiles.owners[tile]]))

    shape = jax.eval_shape(times, x[0], weights[0]).shape
    return jax.lax.fori_loop(0, tiles.used, one, jnp.zeros((len(x), *shape)))


def _backward(
    dtype: str, saved: tuple[Array, Array, Tiles], cotangent: Array
) -> tuple[Array, Array, None]:
    """Autodiff cannot reverse a loop of unknown length."""
    x, weights, tiles = saved

    def one(tile: Array, total: Array) -> Array:
        part = product("ro,ri->oi", cotangent[tile], x[tile], dtype)
        return total.at[tiles.owners[tile]].add(part)

    d_weights = jax.lax.fori_loop(0, tiles.used, one, jnp.zeros(weights.shape))
    d_x = _each_tile(
        functools.partial(product, "ro,oi->ri", dtype=dtype), cotangent, weights, tiles
    )
    return d_x, d_weights.astype(weights.dtype), None


_in_turn.defvjp(lambda dtype, *arrays: (_in_turn(dtype, *arrays), arrays), _backward)
