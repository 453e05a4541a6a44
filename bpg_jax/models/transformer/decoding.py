"""The keys and values that decoding keeps. Replies to one prompt share that prompt's."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.data.batching import round_up
from bpg_jax.models.policy import Params
from bpg_jax.models.transformer.attention import Softmax
from bpg_jax.models.transformer.blocks import Kind
from bpg_jax.runtime import devices

Cache = tuple[Array, Array]  # Keys and values, each [rows, groups, slots, D].
_LEAST_ROOM = 32


class Prompts(NamedTuple):
    """Each ends at the last slot, so a slot's distance from a reply's token is the same in all."""

    firsts: Array  # [P]: the slot of each one's first token.
    caches: tuple[Cache, ...]  # One for each layer.


class Seating(NamedTuple):
    """B rows, sat at P prompts that have K seats each."""

    prompts: Array  # [B]
    seats: Array  # [B]
    rows: Array  # [P, K]. An empty seat names row 0.


class DecodeState(NamedTuple):
    prompts: Prompts
    replies: tuple[Cache, ...]  # Empty before the first step.
    seating: Seating


def seated(prompts: Prompts, owners: np.ndarray, replies: tuple[Cache, ...]) -> DecodeState:
    """`owners` gives each row's prompt, or -1 for a row that only fills the batch."""
    rows = np.flatnonzero(owners >= 0)
    kept, tables = np.unique(owners[rows], return_inverse=True)
    seats = np.array([(tables[:i] == table).sum() for i, table in enumerate(tables)])
    count, size = round_up(len(kept), bits=1), round_up(seats.max() + 1, bits=1)
    if count * size > 2 * len(owners):  # They are too uneven to share.
        kept, tables, seats = owners[rows], np.arange(len(rows)), np.zeros_like(seats)
        count, size = len(owners), 1
    grid = np.zeros((count + -count % devices.count(), size), np.int32)
    grid[tables, seats] = rows
    places = np.zeros((2, len(owners)), np.int32)
    places[:, rows] = tables, seats
    chosen = devices.take_rows(prompts, np.resize(kept, len(grid)))
    return DecodeState(chosen, replies, devices.replicate(Seating(places[0], places[1], grid)))  # type: ignore[arg-type]


def with_room(state: DecodeState, step: int) -> list[Cache]:
    """The replies' caches. A step reads all of one, so they grow in stages."""
    if state.replies and step < state.replies[0][0].shape[2]:
        return list(state.replies)
    if state.replies:
        return [_grown(cache, round_up(step + 1, bits=2)) for cache in state.replies]
    return [_empty(cache, len(state.seating.seats)) for cache in state.prompts.caches]


@functools.partial(jax.jit, static_argnums=1)
def _empty(like: Cache, rows: int) -> Cache:
    zeros = jnp.zeros((rows, like[0].shape[1], _LEAST_ROOM, like[0].shape[3]), like[0].dtype)
    return devices.laid_out((zeros, zeros), by_rows=True)


@functools.partial(jax.jit, static_argnums=1)
def _grown(cache: Cache, room: int) -> Cache:
    return jax.tree.map(
        lambda x: jnp.pad(x, [(0, 0), (0, 0), (0, room - x.shape[2]), (0, 0)]), cache
    )


@functools.partial(jax.jit, static_argnums=0, donate_argnums=6)
def through_block(
    kind: Kind,
    params: Params,
    x: Array,
    step: int,
    where: tuple[Array, Seating],
    prompt: Cache,
    reply: Cache,
) -> tuple[Array, Cache]:
    """The output at one new token a row, and the reply's cache with that token in it.

    Step 0 is given the prompt's last token, so the prompt's own copy of that is hidden.
    """
    (firsts, seating), last = where, prompt[0].shape[2] - 1
    queries, *new = kind.apply("project", params, x, last + step - firsts[seating.prompts])
    keys, values = (
        jax.lax.dynamic_update_index_in_dim(old, part.astype(old.dtype), step, 2)
        for old, part in zip(reply, new, strict=True)
    )
    read = jax.vmap(functools.partial(Softmax.of, dtype=kind.dtype))
    recent = kind.kernel.sees(step - jnp.arange(keys.shape[2]))
    own = read(queries[:, None], keys, values, jnp.tile(recent, (len(x), 1, 1)))

    slots, seats = jnp.arange(last + 1), seating.rows.shape[1]
    visible = kind.kernel.sees(last + step - slots) & (slots >= firsts[:, None]) & (slots < last)
    shared = read(queries[seating.rows], *prompt, jnp.tile(visible[:, None], (1, seats, 1)))

    def by_row(part: Array) -> Array:
        return part.reshape(*part.shape[:2], -1, seats, part.shape[3])[
            seating.prompts, :, :, seating.seats
        ]

    attended = own.plus(jax.tree.map(by_row, shared))
    return kind.apply("finish", params, x, attended.total / attended.mass), (keys, values)
