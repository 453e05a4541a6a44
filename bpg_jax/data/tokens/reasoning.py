"""A reply's reasoning, apart from its answer."""

import dataclasses
import json
from collections.abc import Sequence

from bpg_jax.data.records import Message, Record

THINK, END_THINK = "<think>", "</think>"


def parted(text: str) -> tuple[str, str]:
    """The reasoning and the answer. A reply that was cut off while thinking has no answer."""
    if END_THINK not in text and not text.lstrip().startswith(THINK):
        return "", text
    thought, _, answer = text.partition(END_THINK)
    return thought.lstrip().removeprefix(THINK).strip("\n"), answer.lstrip("\n")


def joined(reply: Message) -> str:
    """One text, which `parted` takes apart again."""
    thought = reply.as_dict().get("reasoning_content")
    return f"{THINK}\n{thought}\n{END_THINK}\n\n{reply.content}" if thought else reply.content


def reasoning_of(record: Record) -> str:
    stated = record.reply.as_dict().get("reasoning_content") if record.reply_extras else None
    return stated or parted(record.completion or "")[0]


def apart(record: Record) -> Record:
    """With any `<think>` block moved out of the completion, so that only the answer is judged."""
    if (answer := parted(record.completion or "")[1]) == (record.completion or ""):
        return record
    extras = json.loads(record.reply_extras or "{}")
    extras |= {"reasoning_content": thought} if (thought := reasoning_of(record)) else {}
    text = json.dumps(extras, ensure_ascii=False) if extras else ""
    return dataclasses.replace(record, completion=answer, reply_extras=text)


def mostly_reason(records: Sequence[Record]) -> bool:
    return 2 * sum(bool(reasoning_of(record).strip()) for record in records) > len(records)
