"""What the judge sees of a reply: its tokens, a few measurements and the model's frozen states."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Record
from bpg_jax.inference.readings import Readings
from bpg_jax.judging.measurements import measure, pairs_of, word_rarity

_COLUMNS = 2**20  # What a bag holds is hashed into this many.
_CSR = ("data", "indices", "indptr")


@dataclasses.dataclass(frozen=True)
class Description:
    """Named matrices, dense or sparse, each with a row for each reply."""

    parts: dict[str, Any]

    @property
    def size(self) -> int:
        return len(self.parts["measurements"])

    def take(self, rows: Any) -> "Description":
        return Description({name: part[rows] for name, part in self.parts.items()})

    def __add__(self, other: "Description") -> "Description":
        def stacked(top: Any, bottom: Any) -> Any:
            return (sparse.vstack if sparse.issparse(top) else np.vstack)([top, bottom])

        return Description({name: stacked(x, other.parts[name]) for name, x in self.parts.items()})

    def as_arrays(self) -> dict[str, Any]:
        return {
            name: {key: getattr(part, key) for key in _CSR} if sparse.issparse(part) else part
            for name, part in self.parts.items()
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> "Description":
        def matrix(csr: dict[str, np.ndarray]) -> sparse.csr_array:
            return sparse.csr_array(tuple(map(csr.get, _CSR)), (len(csr["indptr"]) - 1, _COLUMNS))

        return cls({name: matrix(x) if isinstance(x, dict) else x for name, x in arrays.items()})


@dataclasses.dataclass(frozen=True)
class Describer:
    rarity: np.ndarray  # Of each word slot, among the rated replies.

    @classmethod
    def of(cls, rated: Sequence[Record]) -> "Describer":
        return cls(word_rarity(rated))

    def __call__(self, examples: Examples, readings: Readings) -> Description:
        states = readings.states
        return Description(
            {
                "tokens": counts(examples.replies).sqrt(),
                "pairs": counts([pairs_of(ids) for ids in examples.replies]).sqrt(),
                "prompt": identities(examples.prompts),
                "measurements": measure(examples, readings.logprobs, self.rarity),
                "prompt_state": states[:, 0],
                "reply_states": states[:, 1:].reshape(len(states), -1),
            }
        )


def identities(sequences: Sequence[np.ndarray]) -> sparse.csr_array:
    """A single 1 in each row, which equal sequences share."""
    return counts([np.array([zlib.crc32(ids.tobytes())]) for ids in sequences])


def counts(rows: Sequence[np.ndarray]) -> sparse.csr_array:
    columns, ends = np.concatenate(rows) % _COLUMNS, np.cumsum([0, *map(len, rows)])
    bags = sparse.csr_array(
        (np.ones(len(columns), np.float32), columns, ends), (len(rows), _COLUMNS)
    )
    bags.sum_duplicates()
    return bags


def describe(examples: Any, logprobs: Any, states: Any, rarity: Any) -> Any:  # TEMPORARY
    return Describer(rarity)(examples, Readings(logprobs, states))


def word_slots(text: str) -> frozenset[int]:  # TEMPORARY
    from bpg_jax.judging import measurements

    return frozenset(measurements.word_slots(text).tolist())
