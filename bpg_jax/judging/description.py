"""What the judge sees of a reply: its tokens, a few measurements and the model's frozen states."""

import dataclasses
import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bpg_jax.data.examples import Examples
from bpg_jax.inference.readings import Readings
from bpg_jax.judging.measurements import (
    MEASUREMENTS,
    measure,
    pairs_of,
    steps,
    word_rarity,
    word_slots,
)
from bpg_jax.judging.rubrics import named_stems, stem_slots
from bpg_jax.models.encoder import Encoder

_COLUMNS = 2**20  # What a bag holds is hashed into this many.
_STEPS, _SAMPLE = 12, 4096  # In each measurement's curve, and the replies that place them.
# Curves are level past this share of replies at each end. A step that only a reply or two had taken
# would let their ratings decide the worth of all that lies beyond it.
_TAIL = 0.03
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
    """What it knows of words and measurements comes from the rated replies."""

    rarity: np.ndarray  # Of each word slot.
    quantiles: np.ndarray  # [MEASUREMENTS, _STEPS + 1]
    named: np.ndarray  # From `named_stems`.
    encoder: Encoder | None = None

    @classmethod
    def of(
        cls, rated: Examples, readings: Readings, rubric: str = "", encoder: Encoder | None = None
    ) -> "Describer":
        rarity, rows = word_rarity(rated.records), range(0, len(rated), 1 + len(rated) // _SAMPLE)
        measurements = measure(rated.take(rows), readings.take(rows).logprobs, rarity)
        shares = np.linspace(_TAIL, 1 - _TAIL, _STEPS + 1)
        quantiles = np.quantile(measurements, shares, axis=0).T
        return cls(rarity, quantiles, named_stems(rated.records, rubric), encoder)

    def __call__(self, examples: Examples, readings: Readings) -> Description:
        measurements = measure(examples, readings.logprobs, self.rarity)
        columns = zip(MEASUREMENTS, measurements.T, self.quantiles, strict=True)
        curves = {f"steps of {name}": steps(values, knots) for name, values, knots in columns}
        slots, states = functools.lru_cache(4096)(word_slots), readings.states
        said = [slots(record.reply.text) for record in examples.records]
        asked = [
            np.concatenate([slots(""), *(slots(message.content) for message in record.prompt)])
            for record in examples.records
        ]
        return Description(
            {
                "tokens": counts(examples.replies).sqrt(),
                "pairs": counts([pairs_of(ids) for ids in examples.replies]).sqrt(),
                "prompt": identities(examples.prompts),
                "words": word_bags(said, self.rarity),
                "turn": word_bags([slots(x.last_turn) for x in examples.records], self.rarity),
                "rubric words": self._rubric_words(examples),
                "taken from": self._settings(asked, said),
                "put in": self._settings(said, asked),
                "measurements": measurements,
                "steps": np.hstack(list(curves.values())),
                **curves,
                "prompt_state": states[:, 0],
                "reply_states": states[:, 1:3].reshape(len(states), -1),
                "reply_peaks": states[:, 3],
                **self._meanings(examples),
            }
        )

    def _meanings(self, examples: Examples) -> dict[str, np.ndarray]:
        if not self.encoder:
            return {}
        turns = self.encoder([record.last_turn for record in examples.records])
        replies = self.encoder([record.reply.text for record in examples.records])
        likeness = (turns * replies).sum(axis=1, keepdims=True)
        return {"turn_meaning": turns, "reply_meaning": replies, "likeness": likeness}

    def _rubric_words(self, examples: Examples) -> sparse.csr_array:
        stems = (stem_slots(record.reply.text) for record in examples.records)
        named = [slots[self.named[slots] > 0] for slots in stems]
        return _bags(named, self.named[np.concatenate(named)])

    def _settings(self, texts: list[np.ndarray], others: list[np.ndarray]) -> sparse.csr_array:
        """The words just before and just after those that each text shares with its other.

        So a judge can learn that a reply should take up the word after "my", and where to put it,
        whatever that word is. A neighbour counts by the rarity of the word that was shared.
        """
        columns, values = [], []
        for text, other in zip(texts, others, strict=True):
            shared = np.flatnonzero(np.isin(text, other))
            shared = shared[np.argsort(-self.rarity[text[shared]], kind="stable")]
            padded = np.pad(text + 1, 1)
            sides = np.column_stack([2 * padded[shared], 2 * padded[shared + 2] + 1])
            found, firsts = np.unique(sides.ravel(), return_index=True)
            columns.append(found)
            values.append(self.rarity[text[shared[firsts // 2]]])
        return _bags(columns, np.concatenate(values))


def word_bags(texts: Sequence[np.ndarray], rarity: np.ndarray) -> sparse.csr_array:
    """The words that each text has, weighted by their rarity, in a row of length 1."""
    present = [np.unique(slots) for slots in texts]
    values = [rarity[slots] / (np.linalg.norm(rarity[slots]) or 1) for slots in present]
    return _bags(present, np.concatenate(values))


def identities(sequences: Sequence[np.ndarray]) -> sparse.csr_array:
    """A single 1 in each row, which equal sequences share."""
    return counts([np.array([zlib.crc32(ids.tobytes())]) for ids in sequences])


def counts(rows: Sequence[np.ndarray]) -> sparse.csr_array:
    return _bags(rows, np.ones(sum(map(len, rows)), np.float32))


def _bags(rows: Sequence[np.ndarray], values: np.ndarray) -> sparse.csr_array:
    columns, ends = np.concatenate(rows) % _COLUMNS, np.cumsum([0, *map(len, rows)])
    bags = sparse.csr_array((values, columns, ends), (len(rows), _COLUMNS))
    bags.sum_duplicates()
    return bags
