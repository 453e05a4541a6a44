"""Stock replies: those that a bot gives to many prompts, and that belong to none of them."""

from collections.abc import Sequence

import numpy as np

from bpg_jax.data.grouping import prompt_numbers
from bpg_jax.data.records import Record
from bpg_jax.judging.description import word_slots


def stockness(records: Sequence[Record], rarity: np.ndarray) -> np.ndarray:
    """For each reply, from 0 to 1: how alike it is to others, times how little it fits its prompt.

    The first is its greatest likeness to a reply to another prompt. The second is the share of
    other prompts with which it has as much in common as with its own. So a reply that fills in a
    template for its prompt is no stock reply, and nor is one that shares no word but is unusual.
    Words count by their `rarity`.
    """
    prompts = prompt_numbers(records)
    texts = [text for r in records for text in (r.completion or "", r.last_turn)]
    slots = [sorted(word_slots(text)) for text in texts]
    used = np.array(sorted(set().union(*slots)), int)
    bags = np.zeros((len(texts), len(used)))
    for bag, words in zip(bags, slots, strict=True):
        bag[np.searchsorted(used, words)] = rarity[words]
    replies, turns = bags[::2], bags[1::2]
    replies = replies / np.maximum(np.linalg.norm(replies, axis=1, keepdims=True), 1e-9)
    others, in_common = prompts[:, None] != prompts, replies @ turns.T
    likeness = (others * (replies @ replies.T)).max(axis=1)
    as_fitting = others & (in_common >= in_common.diagonal()[:, None] - 1e-9)
    return likeness * as_fitting.sum(axis=1) / np.maximum(others.sum(axis=1), 1)
