"""A few numbers about a reply that any rater might care about."""

import functools
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import regex

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Message, Record
from bpg_jax.data.words import words

WORD_SLOTS = 2**16
_OPENING = 3  # Tokens. They show most about whether a reply follows from its prompt.
_SENTENCE_END, _MARK = regex.compile(r"\p{Sentence_Terminal}+|\n+"), regex.compile(r"[^\w ]")

MEASUREMENTS = (
    *("length", "finished", "sentences", "marks", "repeated tokens", "repeated pairs"),
    *("total log-prob", "mean log-prob", "opening log-prob", "least log-prob"),
    *("covers the turn", "drawn from the turn", "covers the prompt", "drawn from the prompt"),
    "said before",
    "log prompt length",  # The last, and the only one that is not about the reply.
)


def measure(examples: Examples, logprobs: Sequence[np.ndarray], rarity: np.ndarray) -> np.ndarray:
    """[replies, MEASUREMENTS]"""
    slots = functools.lru_cache(4096)(word_slots)  # A turn recurs in each later prompt.

    def joined(messages: Iterable[Message]) -> np.ndarray:
        return np.concatenate([slots(""), *(slots(message.content) for message in messages)])

    def share(part: np.ndarray, source: np.ndarray) -> float:
        """How much of `part` is in `source`. Each word counts once, by its rarity."""
        return rarity[np.intersect1d(part, source)].sum() / (rarity[np.unique(part)].sum() or 1)

    rows = zip(examples.records, examples.prompts, examples.replies, logprobs, strict=True)
    found = []
    for record, prompt, ids, scores in rows:
        text = record.reply.text
        said, turn, asked = slots(text), slots(record.last_turn), joined(record.prompt)
        earlier = joined(message for message in record.prompt if message.role == "assistant")
        sentences, marks = (len(pattern.findall(text)) for pattern in (_SENTENCE_END, _MARK))
        found.append(
            (
                *(len(ids), record.finished, sentences, marks),
                *(repeated(ids), repeated(pairs_of(ids))),
                *(scores.sum(), scores.mean(), scores[:_OPENING].mean(), scores.min()),
                *(share(turn, said), share(said, turn), share(asked, said), share(said, asked)),
                *(share(said, earlier), np.log(len(prompt))),
            )
        )
    return np.array(found, np.float32)


def steps(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """[n, Q]: how far each value has risen, from 0 to 1, between each two of Q + 1 quantiles.

    A weighted sum of these is any curve with corners at the quantiles. So a judge can learn a
    limit, or that enough is enough, where a straight line would go on paying for more.
    """
    places = np.interp(values.clip(*quantiles[[0, -1]]), quantiles, np.arange(len(quantiles)))
    return (places[:, None] - np.arange(len(quantiles) - 1)).clip(0, 1).astype(np.float32)


def word_slots(text: str) -> np.ndarray:
    """A number for each word, in order."""
    return slots_of(words(text))


def slots_of(said: Iterable[str]) -> np.ndarray:
    return np.array([zlib.crc32(word.encode()) % WORD_SLOTS for word in said], np.int64)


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
