"""Batches of examples in any order, laid end to end in arrays of one fixed shape.

A batch takes the next `batch_size` examples, or a few less where they would overflow its token
capacity. Padding is then a few percent, and a run compiles one program, with no sorting by length.
An example far longer than the rest is a batch of its own, so that it slows no other.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_SHORT = 128  # Tokens. Up to here, one shape serves every batch.
_FAR_LONGER = 4  # Times the mean.


class Slots(NamedTuple):
    """Where the tokens of S shards come from in a `Tokens`."""

    indexes: np.ndarray  # [S, capacity]; unused slots repeat index 0
    lengths: np.ndarray  # [S, B]
    longest: int

    @property
    def used(self) -> np.ndarray:  # [S, capacity]
        return np.arange(self.indexes.shape[1]) < self.lengths.sum(axis=1, keepdims=True)

    def store(self, values: ArrayLike, *, into: np.ndarray) -> None:
        """Copies per-token results [S, capacity, ...] back to their tokens' indexes."""
        into[self.indexes[self.used]] = np.asarray(values)[self.used]


class Packed(NamedTuple):
    rows: np.ndarray  # [S, B]; -1 fills a short batch
    prompts: Slots
    replies: Slots

    def lay(self, values_of: Callable[[int], np.ndarray], slots: Slots) -> Any:
        """Each row's values, one for each of its tokens, as [S, capacity, ...]. The rest are 0."""
        laid = np.zeros((*slots.indexes.shape, *values_of(self.rows.max()).shape[1:]), np.float32)
        for shard, rows in zip(laid, self.rows, strict=True):
            if parts := [values_of(row) for row in rows if row >= 0]:
                np.concatenate(parts, out=shard[: sum(map(len, parts))])
        return laid


class Shape(NamedTuple):
    """The room in a batch, which is compiled in. A sequence past `longest` goes alone."""

    capacity: int
    longest: int

    @classmethod
    def of(cls, tokens: float, longest: int, *, bits: int = 4) -> "Shape":
        return cls(round_up(max(tokens, longest), bits=bits), round_up(longest, bits=bits))


class Room(NamedTuple):
    """All that is compiled in about a batch. Packers with one room share their programs."""

    rows: int
    prompts: Shape
    replies: Shape

    def packer(self, prompts: Sequence[np.ndarray], replies: Sequence[np.ndarray]) -> "Packer":
        return Packer(prompts, replies, self.rows, (self.prompts, self.replies))


def usual(lengths: np.ndarray) -> np.ndarray:
    """Those that are not far longer than the rest."""
    return lengths[lengths <= max(_SHORT, _FAR_LONGER * lengths.mean())]


class Tokens:
    """Many sequences in one flat array. Other per-token arrays share its indexes."""

    def __init__(
        self, sequences: Sequence[np.ndarray], batch_size: int, shape: Shape | None = None
    ) -> None:
        self.ids = np.concatenate(sequences)
        self.lengths = np.array([len(sequence) for sequence in sequences], np.int32)
        self.starts = np.cumsum(self.lengths) - self.lengths
        # Rounding down leaves less to pad, unless that would split data that fits in one batch.
        rounding = 1 if batch_size >= len(sequences) else 15 / 16
        typical = rounding * batch_size * usual(self.lengths).mean()
        self.capacity, self.longest = shape or Shape.of(typical, usual(self.lengths).max())

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        return np.split(flat, self.starts[1:])

    def slots(self, rows: np.ndarray, *, alone: bool = False) -> Slots:
        lengths = np.where(rows < 0, 0, self.lengths[rows])
        capacity, needed = self.capacity, lengths.sum(axis=1).max()
        longest = min(self.longest, round_up(max(lengths.max(), _SHORT), bits=1))
        if alone:
            capacity = longest = round_up(max(needed, _SHORT), bits=2)
        elif len(rows) > 1 or needed > capacity:
            # Shards never split quite evenly. Coarse sizes keep the compiled shapes few.
            capacity = round_up(max(needed, 1.1 * capacity / len(rows)), bits=3)
        indexes = np.zeros((len(rows), capacity), np.int64)
        for shard, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            shifts = np.repeat(self.starts[row] - (np.cumsum(length) - length), length)
            indexes[shard, : len(shifts)] = shifts + np.arange(len(shifts))
        return Slots(indexes, lengths, longest)


class Packer:
    def __init__(
        self,
        prompts: Sequence[np.ndarray],
        replies: Sequence[np.ndarray],
        batch_size: int,
        shapes: tuple[Shape, Shape] | None = None,
    ) -> None:
        """`shapes`, for prompts and replies, let several packers share compiled programs."""
        self.batch_size = batch_size if shapes else min(batch_size, len(replies))
        self.prompts = Tokens(prompts, self.batch_size, shapes and shapes[0])
        self.replies = Tokens(replies, self.batch_size, shapes and shapes[1])
        sides = self.prompts, self.replies
        self._is_long = np.any([side.lengths > side.longest for side in sides], axis=0)

    def __len__(self) -> int:
        return len(self.replies.lengths)

    @property
    def room(self) -> Room:
        sides = self.prompts, self.replies
        return Room(self.batch_size, *(Shape(side.capacity, side.longest) for side in sides))

    def in_order(self) -> list[np.ndarray]:
        return self.batches(np.arange(len(self)))

    def batches(self, order: np.ndarray) -> list[np.ndarray]:
        """Cuts `order` into batches. The cuts do not depend on the number of devices."""
        limits = [self.replies, self.prompts]
        places = np.flatnonzero(~self._is_long[order])
        batches = {
            place: order[place : place + 1] for place in np.flatnonzero(self._is_long[order])
        }
        order, start = order[places], 0
        while start < len(order):
            rows = order[start : start + self.batch_size]
            size = min((np.cumsum(side.lengths[rows]) <= side.capacity).sum() for side in limits)
            batches[places[start]] = rows[:size]
            start += size
        return [batches[place] for place in sorted(batches)]

    def pack(self, batch: np.ndarray, shards: int = 1, *, in_order: bool = False) -> Packed:
        """Deals a batch's examples to `shards` devices, to and fro by length, to even the load.

        `in_order` keeps neighbours together instead.
        """
        alone = bool(self._is_long[batch[0]])
        table = np.full((shards, 1 if alone else -(-self.batch_size // shards)), -1)
        if in_order:
            table.flat[: len(batch)] = batch
        else:
            table.T.flat[: len(batch)] = batch[
                np.argsort(-self.replies.lengths[batch], kind="stable")
            ]
            table[:, 1::2] = table[::-1, 1::2]
        return Packed(table, *(x.slots(table, alone=alone) for x in (self.prompts, self.replies)))


def round_up(value: float, *, bits: int) -> int:
    """The next integer with at most `bits` significant binary digits."""
    whole = int(np.ceil(value))
    unit = 1 << max(whole.bit_length() - bits, 0)
    return -(-whole // unit) * unit


def shuffled(rows: np.ndarray, *keys: int) -> np.ndarray:
    return np.random.default_rng(keys).permutation(rows)
