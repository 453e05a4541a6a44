"""A few numbers about a reply that any rater might care about."""

import functools
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Record
from bpg_jax.data.words import words

WORD_SLOTS = 2**16

MEASUREMENTS = (
    *("length", "log length", "total log-prob", "mean log-prob", "finished"),
    *("repeated tokens", "repeated pairs", "covers the turn", "drawn from the turn"),
    *("covers the prompt", "drawn from the prompt", "log prompt length"),
)


def measure(examples: Examples, logprobs: Sequence[np.ndarray], rarity: np.ndarray) -> np.ndarray:
    """[replies, MEASUREMENTS]"""
    slots = functools.lru_cache(4096)(word_slots)  # A turn recurs in each later prompt.

    def overlap(reply: np.ndarray, source: np.ndarray) -> Iterable[float]:
        """The words in common, by their rarity, as a share of each side's."""
        shared = rarity[np.intersect1d(reply, source)].sum()
        return (shared / (rarity[np.unique(side)].sum() or 1) for side in (source, reply))

    rows = zip(examples.records, examples.prompts, examples.replies, logprobs, strict=True)
    found = []
    for record, prompt, ids, scores in rows:
        said, turn = slots(record.reply.text), slots(record.last_turn)
        asked = np.concatenate([turn, *(slots(message.content) for message in record.prompt)])
        found.append(
            (
                *(len(ids), np.log(len(ids)), scores.sum(), scores.mean(), record.finished),
                *(repeated(ids), repeated(pairs_of(ids))),
                *(*overlap(said, turn), *overlap(said, asked), np.log(len(prompt))),
            )
        )
    return np.array(found, np.float32)


def word_slots(text: str) -> np.ndarray:
    """A number for each word, in order."""
    return np.array([zlib.crc32(word.encode()) % WORD_SLOTS for word in words(text)], np.int64)


def word_rarity(records: Iterable[Record]) -> np.ndarray:
    """Each word slot's inverse document frequency, over the replies and the turns they answer."""
    using, texts = np.zeros(WORD_SLOTS), 0
    for record in records:
        for text in (record.last_turn, record.reply.text):
            using[np.unique(word_slots(text))] += 1
            texts += 1
    return np.log((1 + texts) / (1 + using)).astype(np.float32)


def pairs_of(ids: np.ndarray) -> np.ndarray:
    """A number for each id with the one before it, or with the start."""
    return np.concatenate([[-1], ids])[:-1].astype(np.int64) * 1_000_003 + ids


def repeated(ids: np.ndarray) -> float:
    return 1 - len(set(ids.tolist())) / len(ids)
