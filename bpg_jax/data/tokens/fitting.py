"""Cutting a conversation to the tokens that a prompt may have."""

import bisect
from collections.abc import Callable, Sequence

from bpg_jax.data.records import Message, Prompt
from bpg_jax.data.tokens.tokenizer import LONGEST_TOKEN, Fitted


def fit(prompt: Prompt, max_tokens: int, ids_of: Callable[[Prompt], list[int]]) -> Fitted | None:
    """Drops the oldest exchanges and then, if need be, cuts the longest remaining messages.

    None if even that is not enough.
    """
    system = prompt[:1] if prompt and prompt[0].role == "system" else ()
    turns = prompt[len(system) :]
    # Many templates insist that a conversation opens with the user.
    starts = [0] + [i for i, message in enumerate(turns) if i and message.role == "user"]

    def encode(start: int, size: int | None = None) -> list[int] | None:
        """None if it is too long."""
        kept = [_shortened(message, size) for message in (*system, *turns[start:])]
        kept[:1] = [first._replace(tools=prompt[0].tools) for first in kept[:1]]
        if not may_fit(kept, max_tokens):
            return None
        ids = ids_of(tuple(kept))
        return ids if len(ids) <= max_tokens else None

    reach = 1
    while reach < len(starts) and encode(starts[-reach]):
        reach *= 2
    starts = starts[-reach:]
    found = bisect.bisect_left(starts, True, key=lambda start: bool(encode(start)))
    if found < len(starts):
        return Fitted(encode(starts[found]) or [], starts[found] > 0)
    longest = max((len(message.content) for message in prompt), default=0)
    sizes = range(min(longest, LONGEST_TOKEN * max_tokens), 0, -1)
    found = bisect.bisect_left(sizes, True, key=lambda size: bool(encode(starts[-1], size)))
    if found < len(sizes):
        return Fitted(encode(starts[-1], sizes[found]) or [], True)
    return None


def _shortened(message: Message, size: int | None) -> Message:
    """It loses its middle, since a question may come before a pasted text or after it."""
    text = message.content
    if size is None or len(text) <= size:
        return message
    head = size // 2
    return message._replace(content=text[:head] + text[len(text) - size + head :])


def may_fit(prompt: Sequence[Message], max_tokens: int) -> bool:
    return sum(len(message.content) for message in prompt) <= LONGEST_TOKEN * max_tokens
