"""What the rest of the package needs from a tokenizer."""

from collections.abc import Sequence
from typing import Protocol

from bpg_jax.data.records import Prompt
from bpg_jax.files import Path


class Tokenizer(Protocol):
    """Text to ids and back. Users' text never becomes a special token, whatever it spells."""

    @property
    def fingerprint(self) -> str:
        """Equal for two tokenizers only if an id means the same to both."""

    @property
    def vocab_size(self) -> int: ...

    @property
    def end_ids(self) -> tuple[int, ...]:
        """The tokens that end a reply. The first is the one added to a finished text."""

    def encode_prompts(self, prompts: Sequence[Prompt], max_tokens: int) -> list[list[int]]:
        """Ids that end with the cue for a reply. A long prompt loses its oldest turns."""

    def encode_replies(self, replies: Sequence[str]) -> list[list[int]]:
        """Ids without an end token."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text, without special tokens."""

    def save(self, folder: Path) -> None: ...
