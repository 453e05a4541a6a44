"""Records as token ids."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from bpg_jax.data.records import Record
from bpg_jax.data.tokens.reasoning import apart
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
    records = [apart(record) for record in records] if tokenizer.can_think else records
    prompts = tokenizer.fit_prompts([record.prompt for record in records], max_prompt_tokens)
    most = LONGEST_TOKEN * max_reply_tokens
    replies = tokenizer.encode_replies([_shortened(record, most) for record in records])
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
    ids, record = record.token_ids, apart(record) if tokenizer.can_think else record
    if ids is None or record.origin.tokenizer not in (None, tokenizer.fingerprint):
        return False
    if not all(0 <= token < tokenizer.vocab_size for token in ids):
        return False
    said, text = tokenizer.message(ids), record.completion or ""
    if said.extras and "reasoning_content" in tokenizer.ignores():
        return False  # They were drawn with thinking on, and so after another prompt.
    return said.content.strip() == text.strip() or (
        list(ids[: len(ids) - record.finished]) in tokenizer.encode_replies([text, record])
    )


def _shortened(record: Record, most: int) -> Record:
    text = record.completion or ""
    return record if len(text) <= most else dataclasses.replace(record, completion=text[:most])
