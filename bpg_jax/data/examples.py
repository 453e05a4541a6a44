"""Records as token ids."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from bpg_jax.data.records import Message, Record
from bpg_jax.data.tokens.tokenizer import LONGEST_TOKEN, Tokenizer


@dataclasses.dataclass(frozen=True)
class Examples:
    records: list[Record]
    prompts: list[np.ndarray]
    replies: list[np.ndarray]  # With the end token, where the reply finished.
    too_long: list[Record] = dataclasses.field(default_factory=list)  # Left out.
    foreign: list[Record] = dataclasses.field(default_factory=list)  # Kept, but encoded anew.
    cut: list[Record] = dataclasses.field(default_factory=list)  # Kept, with part of the prompt.

    def __len__(self) -> int:
        return len(self.records)

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(
            self.records + other.records, self.prompts + other.prompts, self.replies + other.replies
        )

    def take(self, indexes: Iterable[int]) -> "Examples":
        rows = list(indexes)
        return Examples(
            [self.records[row] for row in rows],
            [self.prompts[row] for row in rows],
            [self.replies[row] for row in rows],
        )


def encode(
    records: Sequence[Record],
    tokenizer: Tokenizer,
    *,
    max_prompt_tokens: int,
    max_reply_tokens: int,
) -> Examples:
    """Logged ids are used as logged: encoding their text again need not give what was sampled."""
    prompts = tokenizer.fit_prompts([record.prompt for record in records], max_prompt_tokens)
    most = LONGEST_TOKEN * max_reply_tokens
    replies = tokenizer.encode_replies([_reply(record, most) for record in records])
    examples = Examples([], [], [])
    for record, prompt, reply in zip(records, prompts, replies, strict=True):
        if record.token_ids and has_own_ids(record, tokenizer):
            reply = list(record.token_ids)
        else:
            if record.token_ids:
                examples.foreign.append(record)
            if record.finished or not reply:
                reply = [*reply, tokenizer.end_ids[0]]
        if len(reply) > max_reply_tokens or len(record.completion or "") > most:
            examples.too_long.append(record)
            continue
        examples.records.append(record)
        examples.cut.extend([record] * prompt.was_cut)
        examples.prompts.append(np.array(prompt.ids, np.int32))
        examples.replies.append(np.array(reply, np.int32))
    return examples


def has_own_ids(record: Record, tokenizer: Tokenizer) -> bool:
    """Whether the record's `token_ids` spell its completion under this tokenizer."""
    ids = record.token_ids
    return (
        ids is not None
        and record.origin.tokenizer in (None, tokenizer.fingerprint)
        and all(0 <= token < tokenizer.vocab_size for token in ids)
        and (
            tokenizer.decode(ids).strip() == (record.completion or "").strip()
            or list(ids[: len(ids) - record.finished])
            in tokenizer.encode_replies([record.completion or "", record.reply])
        )
    )


def _reply(record: Record, most: int) -> str | Message:
    """A reply that was cut off may have stopped in mid-thought, so nothing is closed for it."""
    text = (record.completion or "")[:most]
    is_plain = not (record.finished or record.reply_extras or "think>" in text)
    return text if is_plain else record.reply._replace(content=text)
