"""One token a row through a block, and the keys and values that decoding keeps for it.

Those are kept once: an opening that all prompts have, the rest of each prompt, and each reply.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.data.batching import round_up
from bpg_jax.models.policy import Lanes, Params
from bpg_jax.models.transformer.attention import Kernel, Softmax
from bpg_jax.models.transformer.blocks import Kind
from bpg_jax.runtime import devices

Cache = tuple[Array, Array]  # Keys and values, each [rows, groups, slots, D].


class Prompts(NamedTuple):
    lasts: Array  # [P]: the position of each one's last token.
    rests: tuple[Cache, ...]  # One for each layer, from where the opening ends.
    openings: tuple[Cache | None, ...]  # The same, with a row for each device.


class Seating(NamedTuple):
    """B rows, sat at P prompts that have K seats each."""

    prompts: Array  # [B]
    seats: Array  # [B]
    rows: Array  # [P, K]. An empty seat names row 0.


class DecodeState(NamedTuple):
    prompts: Prompts
    replies: tuple[Cache, ...]  # Empty until room is made.
    seating: Seating


def seated(prompts: Prompts, owners: np.ndarray) -> DecodeState:
    """`owners` gives each row's prompt, or -1 for a row that only fills the batch."""
    if devices.count() > 1:  # A device that had no prompt has read no opening.
        first = np.zeros(devices.count(), np.int32)
        prompts = prompts._replace(openings=devices.take_rows(prompts.openings, first))
    seats = round_up(np.bincount(owners[owners >= 0]).max(), bits=1)
    if len(prompts.lasts) * seats > 2 * len(owners):  # They are too uneven to share.
        prompts, seats = _only(prompts, owners.clip(0)), 1
        owners = np.where(owners < 0, -1, np.arange(len(owners)))
    return DecodeState(prompts, (), _seating(owners, len(prompts.lasts), seats))


def narrowed(state: DecodeState, rows: np.ndarray) -> DecodeState:
    """The shapes follow from the number of rows alone, so that few are compiled."""
    prompts, owners = state.prompts, np.where(rows < 0, -1, np.asarray(state.seating.prompts)[rows])
    if len(prompts.lasts) > len(rows):
        kept, owners[rows >= 0] = np.unique(owners[rows >= 0], return_inverse=True)
        prompts = _only(prompts, np.resize(kept, len(rows)))
    seating = _seating(owners, len(prompts.lasts), state.seating.rows.shape[1])
    return DecodeState(prompts, devices.take_rows(state.replies, rows), seating)


def _only(prompts: Prompts, numbers: np.ndarray) -> Prompts:
    lasts, rests = devices.take_rows((prompts.lasts, prompts.rests), numbers)
    return Prompts(lasts, rests, prompts.openings)


def _seating(owners: np.ndarray, prompts: int, seats: int) -> Seating:
    rows = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
    seat_of, grid = np.zeros(len(owners), np.int32), np.zeros((prompts, seats), np.int32)
    seat_of[rows] = np.arange(len(rows)) - np.searchsorted(owners[rows], owners[rows])
    grid[owners[rows], seat_of[rows]] = rows
    return devices.replicate(Seating(owners.clip(0).astype(np.int32), seat_of, grid))  # type: ignore[arg-type]


def with_room(state: DecodeState, tokens: int) -> DecodeState:
    if state.replies:
        return state._replace(replies=tuple(_grown(cache, tokens) for cache in state.replies))
    rows = len(state.seating.seats)
    return state._replace(replies=tuple(_empty(like, rows, tokens) for like in state.prompts.rests))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _empty(like: Cache, rows: int, room: int) -> Cache:
    zeros = jnp.zeros((rows, like[0].shape[1], room, like[0].shape[3]), like[0].dtype)
    return devices.laid_out((zeros, zeros), by_rows=True)


@functools.partial(jax.jit, static_argnums=1)
def _grown(cache: Cache, room: int) -> Cache:
    padding = [(0, 0), (0, 0), (0, room - cache[0].shape[2]), (0, 0)]
    return devices.laid_out(jax.tree.map(lambda x: jnp.pad(x, padding), cache), by_rows=True)


@jax.jit
def positions_at(lasts: Array, owners: Array, step: Array, lanes: Lanes | None) -> tuple[Any, ...]:
    """The step and the lanes too, so that they go to the device once and not for every layer."""
    return lasts[owners[lanes.rows] if lanes else owners] + step, step, lanes


class Past(NamedTuple):
    """What a layer's new tokens look back on, apart from their own replies."""

    step: Array | int
    lasts: Array
    seating: Seating
    rest: Cache
    opening: Cache | None


def through_lanes(
    kind: Kind, params: Params, x: Array, positions: Array, past: Past, reply: Cache, lanes: Lanes
) -> tuple[Array, Cache]:
    """The output at each lane's new token, and the replies' cache with that token in it.

    Products go by lane and attention by row, so rows that part have nothing to copy. Each is a
    program of its own, or every number of lanes would be compiled for every size of cache.
    """
    heads = _taken(_apply(kind, "project", params, x, positions), lanes.of_rows)
    attended, reply = _attend(kind.kernel, heads, past, reply)
    return _apply(kind, "finish", params, x, _taken(attended, lanes.rows)), reply


@functools.partial(jax.jit, static_argnums=0, donate_argnames="reply")
def through_rows(
    kind: Kind, params: Params, x: Array, positions: Array, past: Past, reply: Cache
) -> tuple[Array, Cache]:
    """The same, where each row is its own lane."""
    attended, reply = _attend(kind.kernel, kind.apply("project", params, x, positions), past, reply)
    return kind.apply("finish", params, x, attended), reply


_apply = jax.jit(Kind.apply, static_argnums=(0, 1))
_taken = jax.jit(lambda tree, rows: jax.tree.map(lambda x: x[rows], tree))


@functools.partial(jax.jit, static_argnums=0, donate_argnames="reply")
def _attend(
    kernel: Kernel, heads: tuple[Array, Array, Array], past: Past, reply: Cache
) -> tuple[Array, Cache]:
    """Step 0 is given the prompt's last token, so the prompt's own copy of that is hidden."""
    (queries, *new), (step, lasts, seating, rest, opening) = heads, past
    keys, values = (
        jax.lax.dynamic_update_index_in_dim(old, part.astype(old.dtype), step, 2)
        for old, part in zip(reply, new, strict=True)
    )
    recent = kernel.sees(step - jnp.arange(keys.shape[2]))
    seen = _read(kernel, queries[:, None], (keys, values), recent)

    opened = opening[0].shape[2] if opening else 0
    behind = lasts[:, None, None] - jnp.arange(opened, opened + rest[0].shape[2])
    by_seat = _read(kernel, queries[seating.rows], rest, (behind > 0) & kernel.sees(behind + step))
    seats = seating.prompts * seating.rows.shape[1] + seating.seats
    seen = seen.plus(jax.tree.map(lambda part: part[seats], by_seat))

    if opening:
        by_device = len(opening[0]), -1
        behind = lasts[seating.prompts].reshape(*by_device, 1) - jnp.arange(opened)
        asking = queries.reshape(*by_device, *queries.shape[1:])
        seen = seen.plus(_read(kernel, asking, opening, kernel.sees(behind + step)))
    return seen.total / seen.mass, devices.laid_out((keys, values), by_rows=True)


def _read(kernel: Kernel, queries: Array, cache: Cache, visible: Array) -> Softmax:
    """K queries [R, K, heads, D] to each of a cache's R rows. The result has R * K rows."""
    rows, count = queries.shape[:2]
    visible = jnp.broadcast_to(visible, (rows, count, cache[0].shape[2]))
    found = jax.vmap(functools.partial(Softmax.of, dtype=kernel.dtype))(queries, *cache, visible)

    def by_query(part: Array) -> Array:
        groups, size = part.shape[1], part.shape[3]
        apart = jnp.moveaxis(part.reshape(rows, groups, -1, count, size), 3, 1)
        return apart.reshape(rows * count, -1, size)

    return jax.tree.map(by_query, found)
