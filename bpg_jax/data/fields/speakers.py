"""The many spellings of a chat message, as {role, content}."""

import functools
from typing import Any

from bpg_jax.data.containers.text import Row, decoded, nested
from bpg_jax.data.fields.names import column_of, spelled, spelling, without

ROLES = ("system", "user", "assistant", "tool")
SPEAKER_KEYS = spelled(
    "is_created_by_user is_user role from speaker sender author type message_type"
)
_TEXT_KEYS = ("content", "text", "message", "utterance", "body", "parts", "output", "value")
_SPEAKERS = {
    name: role
    for role, names in {
        "system": "system developer",
        "user": "user human prompter customer client visitor",
        "assistant": "assistant ai bot chatbot gpt chatgpt model agent api functioncall",
        "tool": "tool function observation ipython",
    }.items()
    for name in names.split()
}


def standard_messages(turns: list[Any]) -> list[Any]:
    """What is no message stays as it is, for whoever reads it to refuse."""
    # ["user", "Hi"] is one message, and ["Hi", "Hello"] an exchange.
    are_named = all(_role(x[0]) for x in turns if isinstance(x, list) and x)
    messages: list[Any] = []
    for turn in turns:
        if isinstance(turn, dict):
            is_standard = turn.get("role") in ROLES and type(turn.get("content")) is str
            messages += [turn] if is_standard else _messages(turn)
        elif not isinstance(turn, list) or len(turn) != 2:
            messages.append(turn)
        elif are_named:
            messages.append({"role": _role(turn[0]), "content": turn[1]})
        else:
            said = zip(("user", "assistant"), turn, strict=True)
            messages += [{"role": role, "content": x} for role, x in said if x is not None]
    return messages


def are_messages(value: Any, *, or_exchanges: bool = False) -> bool:
    """Whether `value` is a list of messages, in any spelling, or else of [question, reply]."""
    if not isinstance(value, list) or not value:
        return False
    if not or_exchanges and any(isinstance(x, list) and not (x and _role(x[0])) for x in value):
        return False
    return all(isinstance(x, dict) and x.get("role") in ROLES for x in standard_messages(value))


def speaker_of(turn: Row) -> tuple[str, str] | None:
    """The field that says who speaks, and the role."""
    for key in filter(None, (column_of(turn, name) for name in SPEAKER_KEYS)):
        given = turn[key]
        if spelling(key).startswith("is"):
            role = {"true": "user", "false": "assistant"}.get(str(given).lower())
        else:
            role = _role(given.get("role") if isinstance(given, dict) else given)
        if role or spelling(key) == "role":
            return (key, role) if role else None
    return None


def text_key(turn: Row) -> str | None:
    keys = [key for name in _TEXT_KEYS if (key := column_of(turn, name))]
    return next((key for key in keys if turn[key] not in (None, "", [])), next(iter(keys), None))


def _role(name: Any) -> str | None:
    return _role_named(name) if isinstance(name, str) and len(name) < 30 else None


@functools.lru_cache(maxsize=256)
def _role_named(name: str) -> str | None:
    """Alike for "human", "HumanMessage" and "user_message"."""
    return _SPEAKERS.get(spelling(name).removesuffix("chunk").removesuffix("message"))


def _messages(turn: Row) -> list[Row]:
    if isinstance(turn.get("kwargs"), dict) and isinstance(turn.get("id"), list):
        turn = turn["kwargs"] | {"type": "".join(map(str, turn["id"][-1:]))}  # LangChain's dumps,
    elif isinstance(turn.get("data"), dict) and "content" in turn["data"]:
        turn = turn["data"] | {"type": turn.get("type")}  # and its stored histories.
    if not (speaker := speaker_of(turn)):
        # {"human": ..., "assistant": ...} is an exchange.
        said = [{"role": _role(key), "content": text} for key, text in turn.items()]
        is_exchange = {x["role"] for x in said} == {"user", "assistant"}
        return sorted(said, key=lambda x: x["role"] != "user") if is_exchange else [turn]
    (name, role), key = speaker, text_key(turn)
    message = {"role": role} | without(turn, name, key or "")
    if key is None:
        return [message]
    if turn[name] == "function_call":
        return [message | {"tool_calls": decoded(turn[key])}]
    content = nested(turn[key], "parts") or turn[key] if isinstance(turn[key], dict) else turn[key]
    if isinstance(content, list):
        return _from_blocks(message, content)
    return [message | {"content": content}]


def _from_blocks(message: Row, blocks: list[Any]) -> list[Row]:
    """Anthropic keeps reasoning, tool calls and their results among the parts of the text."""
    parts, calls, results, thoughts = [], [], [], []
    for block in blocks:
        kind = block.get("type") if isinstance(block, dict) else None
        if kind == "thinking" or (isinstance(block, dict) and block.get("thought") is True):
            thoughts.append(f"{block.get('thinking') or block.get('text') or ''}")
        elif kind == "tool_use":
            function = {"name": block.get("name"), "arguments": block.get("input")}
            calls.append({"id": block.get("id"), "type": "function", "function": function})
        elif kind == "tool_result":
            result = {"tool_call_id": block.get("tool_use_id"), "content": block.get("content")}
            results.append({"role": "tool"} | result)
        else:
            parts.append(block)
    extras = {"tool_calls": calls, "reasoning_content": "\n".join(thoughts)}
    whole = message | {"content": parts} | {name: x for name, x in extras.items() if x}
    return [*results, whole] if parts or not results else results
