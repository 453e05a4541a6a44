"""What the rest of the package needs from a tokenizer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from bpg_jax.data.records import Message, Prompt, Record
from bpg_jax.files import Path

LONGEST_TOKEN = 64  # Characters, on average. Text past this many a token need not be encoded.


class Fitted(NamedTuple):
    ids: list[int]
    was_cut: bool


def opened_with(system: str | None, prompt: Prompt) -> Prompt:
    """The prompt with this system message, unless it has its own."""
    if not system or (prompt and prompt[0].role == "system"):
        return prompt
    first = Message("system", system, tools=prompt[0].tools if prompt else "")
    return (first, *(message._replace(tools="") for message in prompt))


class Tokenizer(Protocol):
    """Text to ids and back. Users' text never becomes a special token, whatever it spells."""

    fingerprint: str  # Equal for two tokenizers only if an id means the same to both.
    vocab_size: int
    end_ids: tuple[int, ...]  # They end a reply. The first is the one added to a finished text.
    system: str | None = None  # The model's own, for every prompt that has none.
    can_think: bool = False  # Whether its template knows of `<think>` blocks,
    thinking: bool = False  # and whether a reply is to begin with one.
    date: str | None = None  # As YYYY-MM-DD, if its template prints one.

    def fit_prompts(self, prompts: Sequence[Prompt], max_tokens: int) -> list[Fitted]:
        """Ids that end with the cue for a reply. A long prompt loses its oldest turns."""

    def encode_prompts(self, prompts: Sequence[Prompt], max_tokens: int) -> list[list[int]]:
        return [fitted.ids for fitted in self.fit_prompts(prompts, max_tokens)]

    def encode_replies(self, replies: Sequence[str | Record]) -> list[list[int]]:
        """Ids without an end token: of a text as it is, or of a reply as the model writes one."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text, without special tokens or reasoning."""

    def message(self, ids: Sequence[int]) -> Message:
        """A reply, with any reasoning beside its text."""
        return Message("assistant", self.decode(ids))

    def spell(self, ids: Sequence[int]) -> str:
        """The text, with both."""

    def ignores(self) -> frozenset[str]:
        """Those of "tools", "tool_calls" and "reasoning_content" that it has no form for."""

    def save(self, folder: Path) -> None: ...
