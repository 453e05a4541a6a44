"""Chat messages, and conversations and preference pairs as one row for each reply."""

import os
from collections.abc import Iterator
from typing import Any

from bpg_jax.data.formats.layout import Layout
from bpg_jax.data.formats.numbers import folded
from bpg_jax.data.formats.text import Row
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.notes import Notes, shown
from bpg_jax.data.records import RATING_FIELDS, REPLY_FIELDS, Message, Prompt
from bpg_jax.errors import UserError

MAX_MESSAGES = 1_000

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"developer": "system", "human": "user", "bot": "assistant", "function": "tool"},
}
_TEXT_PARTS = ("text", "input_text", "output_text")


def to_text(value: Any, what: str) -> str:
    if type(value) is int:
        return str(value)
    if not isinstance(value, str):
        raise UserError(f"the {what} is {shown(value)}, which is not text. Put it in quotes.")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise UserError(
                f"the {what} holds half a character, {value[error.start]!a}, as when an emoji is "
                "cut in two. Remove it."
            ) from None
    return value


def to_messages(value: Any, place: str, notes: Notes) -> Prompt:
    if not isinstance(value, list):
        raise UserError(f"{shown(value)} is not a list of {{role, content}} messages. Make it one.")
    if len(value) > MAX_MESSAGES:
        raise UserError(f"the conversation has over {MAX_MESSAGES:,} messages. Split it.")
    return tuple([_message(message, place, notes) for message in value])


def _message(message: Any, place: str, notes: Notes) -> Message:
    if not isinstance(message, dict) or not ("content" in message or "tool_calls" in message):
        raise UserError(f'{shown(message)} is no message. Write {{"role": ..., "content": ...}}.')
    spelled = str(message.get("role"))
    role = _ROLES.get(spelled) or _ROLES.get(folded(spelled))
    if role is None:
        raise UserError(
            f"the role {shown(message.get('role'))} is not known. "
            "Use system, user, assistant or tool."
        )
    content = message.get("content")
    if isinstance(content, list):
        parts = [_part(part) for part in content]
        if None in parts:
            notes.change("parts that are not text, such as images, were left out", place)
        content = "\n".join(part for part in parts if part is not None)
    return Message(role, "" if content is None else to_text(content, "message"))


def _part(part: Any) -> str | None:
    if not isinstance(part, dict):
        return to_text(part, "message")
    return to_text(part.get("text"), "message") if part.get("type", "text") in _TEXT_PARTS else None


def has_text(message: Row) -> bool:
    """False for a turn that only calls a tool."""
    content = message.get("content")
    return bool(content) or (content is not None and not message.get("tool_calls"))


def pair(row: Row, place: str, *, open_prompts: bool) -> Iterator[tuple[str, Row]]:
    """TRL's preference pair as two labelled replies or, with `open_prompts`, as its prompt."""
    sides = {side: row[side] for side in ("chosen", "rejected")}
    shared = {k: v for k, v in row.items() if k not in (*sides, *REPLY_FIELDS, "messages")}
    start = ""
    if row.get("prompt") is None and all(isinstance(side, str) for side in sides.values()):
        common = os.path.commonprefix(list(sides.values()))  # noqa: RUF071 (text, not paths)
        start = shared["prompt"] = common[: max(common.rfind(" "), common.rfind("\n"), 0)]
    for side, reply in sides.items():
        item = shared | {"completion": reply.removeprefix(start) if start else reply}
        if isinstance(reply, list) and len(reply) > 1:  # The prompt is repeated in it.
            given = shared["prompt"] if isinstance(shared.get("prompt"), list) else []
            before = [] if reply[: len(given)] == given else given
            item |= {"prompt": before + reply[:-1], "completion": reply[-1:]}
        if open_prompts:
            yield place, {name: value for name, value in item.items() if name != "completion"}
            return
        yield f"{place}, {side}", item | {"label": side == "chosen"}


def turns(
    row: Row, place: str, layout: Layout, notes: Notes, *, open_prompts: bool
) -> Iterator[tuple[str, Row]]:
    """A row for each assistant turn of `row["messages"]`.

    What the line says about a reply, such as its rating, goes to the last. With `open_prompts`, a
    conversation that awaits a reply also gives that prompt.
    """
    raw = row["messages"]
    messages = to_messages(raw, place, notes)
    replies = [index for index, message in enumerate(messages) if message.role == "assistant"]
    shared = {k: v for k, v in row.items() if k not in (*REPLY_FIELDS, "messages", "prompt")}
    if shared.get("conversation_id") is None:
        # The last reply is left out of the hash, so that rival replies to one prompt stay together.
        name = row.get("id")
        asked = messages[: replies[-1]] if replies and not messages[replies[-1] + 1 :] else messages
        shared["conversation_id"] = prompt_key(asked) if name is None else name
    for index in replies:
        here = f"{place}, message {index + 1}"
        if not has_text(raw[index]):
            notes.skip("where the assistant wrote no text, as in a tool call", here)
            continue
        extras = {k: v for k, v in raw[index].items() if k not in ("role", "content")}
        own = {k: v for _, item in layout.unfold(extras) for k, v in item.items() if v is not None}
        if index == replies[-1]:
            line = {name: row[name] for name in REPLY_FIELDS if row.get(name) is not None}
            if all(fields.keys() & {"rating", "ratings", "label"} for fields in (line, own)):
                notes.change("the last turn's own rating was used, not the line's", here)
                line = {name: value for name, value in line.items() if name not in RATING_FIELDS}
            own = line | own
        yield here, shared | own | {"prompt": raw[:index], "completion": messages[index].content}
    if open_prompts and messages and messages[-1].role in ("user", "tool"):
        yield place, shared | {"prompt": raw}
    elif not replies:
        notes.skip("with no assistant turn", place)
