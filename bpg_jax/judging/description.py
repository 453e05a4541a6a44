"""What the judge sees of a reply: its tokens, a few measurements and the model's frozen states."""

import functools
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Record

COLUMNS = 2**20  # Tokens, pairs of tokens and prompts are hashed into this many.
_WORD_SLOTS = 2**16
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")  # Chinese and Japanese have no spaces.

MEASUREMENTS = (
    *("length", "log length", "total log-prob", "mean log-prob", "finished"),
    *("repeated tokens", "repeated pairs", "covers the turn", "drawn from the turn"),
    *("covers the prompt", "drawn from the prompt", "rarest word taken up", "log prompt length"),
)


class Description(NamedTuple):
    """A row for each reply."""

    tokens: sparse.csr_array  # Square roots of counts.
    pairs: sparse.csr_array  # The same, for neighbouring tokens.
    prompt: sparse.csr_array  # A single 1, which replies to one prompt share.
    measurements: np.ndarray
    prompt_state: np.ndarray
    reply_states: np.ndarray

    def take(self, rows: Any) -> "Description":
        return Description._make(part[rows] for part in self)

    @property
    def size(self) -> int:
        return len(self.measurements)


def describe(
    examples: Examples, logprobs: Sequence[np.ndarray], states: np.ndarray, rarity: np.ndarray
) -> Description:
    """`logprobs` and `states` are the starting model's, from `observe`."""
    pairs = [(np.r_[-1, ids[:-1]].astype(int) * 1_000_003 + ids) for ids in examples.replies]
    words = functools.lru_cache(4096)(word_slots)  # A turn recurs in each later prompt.
    rows = zip(examples.records, examples.prompts, examples.replies, pairs, logprobs, strict=True)
    measurements = [
        (
            *(len(ids), np.log(len(ids)), scores.sum(), scores.mean(), record.finished),
            *(_repeated(ids), _repeated(pair_ids)),
            *_overlaps(record, words, rarity),
            np.log(len(prompt)),
        )
        for record, prompt, ids, pair_ids, scores in rows
    ]
    return Description(
        tokens=_counts(examples.replies),
        pairs=_counts(pairs),
        prompt=_counts([np.array([zlib.crc32(ids.tobytes())]) for ids in examples.prompts]),
        measurements=np.array(measurements, np.float32),
        prompt_state=states[:, 0],
        reply_states=states[:, 1:3].reshape(len(states), -1),
    )


def word_rarity(records: Iterable[Record]) -> np.ndarray:
    """Each word slot's inverse document frequency, over the replies and the turns they answer."""
    using, texts = np.zeros(_WORD_SLOTS), 0
    for record in records:
        for text in (record.last_turn, record.reply.text):
            using[list(word_slots(text))] += 1
            texts += 1
    return np.log((1 + texts) / (1 + using)).astype(np.float32)


def word_slots(text: str) -> frozenset[int]:
    return frozenset(
        zlib.crc32(word.encode()) % _WORD_SLOTS for word in _WORD.findall(text.lower())
    )


def _overlaps(
    record: Record, words: Callable[[str], frozenset[int]], rarity: np.ndarray
) -> Iterable[float]:
    """The words in common as a share of each side's, for the last turn and for the whole prompt.

    Then the rarity of the rarest word from the last turn, which does not depend on either length.
    """

    def weight(slots: frozenset[int]) -> float:
        return float(rarity[sorted(slots)].sum())

    reply, turns = words(record.reply.text), [words(m.content) for m in record.prompt]
    for source in (last := words(record.last_turn), frozenset().union(*turns)):
        shared = weight(reply & source)
        yield from (shared / (weight(source) or 1), shared / (weight(reply) or 1))
    yield rarity[sorted(reply & last)].max(initial=0)


def _repeated(ids: np.ndarray) -> float:
    return 1 - len(set(ids.tolist())) / len(ids)


def _counts(rows: Sequence[np.ndarray]) -> sparse.csr_array:
    columns, ends = np.concatenate(rows) % COLUMNS, np.cumsum([0, *map(len, rows)])
    counts = sparse.csr_array(
        (np.ones(len(columns), np.float32), columns, ends), (len(rows), COLUMNS)
    )
    counts.sum_duplicates()
    return counts.sqrt()
