"""Which records belong together, so that splits and resamples keep them together."""

import collections
import hashlib
import json
from collections.abc import Iterator, Sequence

import numpy as np

from bpg_jax.data.records import Prompt, Record

# A prompt that leads to more endings than this is a common opener, not one edited conversation.
_MOST_ENDINGS = 3


def prompt_key(prompt: Prompt) -> str:
    """A short hash of the roles and their words. Model folders store it, so it may not change."""
    said = [(message.role, message.content) for message in prompt]
    return hashlib.blake2b(json.dumps(said).encode(), digest_size=8).hexdigest()


def earlier_keys(prompt: Prompt) -> Iterator[str]:
    """The `prompt_key` of each earlier prompt in the conversation, in one pass."""
    digest = hashlib.blake2b(b"[", digest_size=8)
    for index, message in enumerate(prompt):
        if message.role == "assistant" and index and prompt[index - 1].role != "system":
            closed = digest.copy()
            closed.update(b"]")
            yield closed.hexdigest()
        digest.update((", " * bool(index) + json.dumps([message.role, message.content])).encode())


def were_seen(records: Sequence[Record], seen: frozenset[str]) -> list[bool]:
    """Whether each record is, or continues, a seen prompt. A common opener continues nothing."""
    earlier = [list(earlier_keys(record.prompt)) if seen else [] for record in records]
    opening = collections.defaultdict(set)
    for keys, conversation in zip(earlier, conversation_ids(records), strict=True):
        if keys:
            opening[keys[0]].add(conversation)
    common = {key for key, conversations in opening.items() if len(conversations) > _MOST_ENDINGS}
    telling = seen - common
    return [
        prompt_key(record.prompt) in seen or not telling.isdisjoint(keys)
        for record, keys in zip(records, earlier, strict=True)
    ]


def conversation_ids(records: Sequence[Record]) -> np.ndarray:
    """For each record a group number, counted from 0 in the order of first appearance.

    Records share a group if they name the same conversation, or name none and have the same prompt,
    or if one's prompt continues the other's and that other is no common opener.
    """
    leaders = list(range(len(records)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for one, other in _links(records):
        low, high = sorted((leader(one), leader(other)))
        leaders[high] = low
    groups = np.array([leader(index) for index in range(len(records))], dtype=np.int64)
    return np.unique(groups, return_inverse=True)[1]


def _links(records: Sequence[Record]) -> Iterator[tuple[int, int]]:
    firsts: dict[str | Prompt, int] = {}
    replies: dict[tuple[Prompt, str | None], int] = {}
    for index, record in enumerate(records):
        yield index, firsts.setdefault(record.conversation or record.prompt, index)
        replies.setdefault((record.prompt, record.completion), index)
    parents, endings = _prompt_tree([record.prompt for record in records])
    for index, record in enumerate(records):
        if (parent := parents.get(record.prompt)) is None:
            continue
        if endings[parent] <= _MOST_ENDINGS and parent in firsts:
            yield index, firsts[parent]
        # Different names are overruled only by a reply that is quoted and continued in one way.
        quoted = (parent, record.prompt[len(parent)].content)
        if endings[parent] == 1 and quoted in replies:
            yield index, replies[quoted]


def _prompt_tree(prompts: Sequence[Prompt]) -> tuple[dict[Prompt, Prompt], dict[Prompt, int]]:
    """Each prompt's longest prefix among the others, and how many leaves lie under each prompt."""
    steps: dict[tuple[int, object], int] = {}  # A trie: (node, message) -> node.
    ends: dict[int, Prompt] = {}
    parents = {}
    shortest_first = sorted(dict.fromkeys(prompts), key=len)
    for prompt in shortest_first:
        node = 0
        for message in prompt:
            if node in ends:
                parents[prompt] = ends[node]
            node = steps.setdefault((node, message), len(steps) + 1)
        ends[node] = prompt
    endings = dict.fromkeys(shortest_first, 0)
    for prompt in reversed(shortest_first):
        endings[prompt] = max(endings[prompt], 1)
        if prompt in parents:
            endings[parents[prompt]] += endings[prompt]
    return parents, endings


def assign_folds(conversations: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. A conversation stays whole, and fold 0 upward are never empty."""
    unique, index = np.unique(conversations, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(unique)) % folds)[index]


def prompt_numbers(records: Sequence[Record]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(record.prompt, len(numbers)) for record in records])
