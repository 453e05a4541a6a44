"""Chat messages, with their tool calls and reasoning."""

import contextlib
import json
from typing import Any

from bpg_jax.data.containers.text import Row, parse_json, parse_list
from bpg_jax.data.fields.speakers import ROLES, standard_messages
from bpg_jax.data.notes import Notes, shown
from bpg_jax.data.records import Message, Prompt
from bpg_jax.errors import UserError

MAX_MESSAGES = 1_000

_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING = ("reasoning_content", "reasoning", "thinking")  # DeepSeek's, vLLM's and Ollama's name.
_SUBSTANCE = ("content", "tool_calls", "function_call")
MESSAGE_FIELDS = ("role", "tool_call_id", "name", *_SUBSTANCE, *_REASONING)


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
    if len(value := standard_messages(value)) > MAX_MESSAGES:
        raise UserError(f"the conversation has over {MAX_MESSAGES:,} messages. Split it.")
    return tuple([to_message(message, place, notes) for message in value])


def to_message(message: Any, place: str, notes: Notes) -> Message:
    if not isinstance(message, dict) or message.keys().isdisjoint(_SUBSTANCE):
        raise UserError(f'{shown(message)} is no message. Write {{"role": ..., "content": ...}}.')
    if (role := message.get("role")) not in ROLES:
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
    elif isinstance(content, dict) and role == "tool":
        content = json.dumps(content, ensure_ascii=False)
    text = "" if content is None else to_text(content, "message")
    is_bare = len(message) == 2 and "content" in message
    return Message(role, text, "" if is_bare else _extras(message))


def _part(part: Any) -> str | None:
    if not isinstance(part, dict):
        return to_text(part, "message")
    if part.get("type", "text") not in _TEXT_PARTS:
        return None
    if "text" not in part:
        raise UserError(
            f'the part {shown(part)} has no "text" field. Put its words under that name.'
        )
    return to_text(part["text"], "message")


def is_reply(message: Row) -> bool:
    """False for an assistant's turn that holds nothing at all."""
    return message.get("content") is not None or bool(_extras(message))


def _extras(message: Row) -> str:
    extras = {key: message[key] for key in ("tool_call_id", "name") if message.get(key)}
    if reasoning := next(filter(None, map(message.get, _REASONING)), None):
        extras["reasoning_content"] = to_text(reasoning, "reasoning")
    if calls := message.get("tool_calls") or message.get("function_call"):
        extras["tool_calls"] = [_tool_call(call) for call in to_objects(calls, "tool_calls")]
    return _as_json(extras, "message") if extras else ""


def _tool_call(call: Row) -> Row:
    """OpenAI's API spells the arguments as text. Templates take an object, as vLLM gives them."""
    if "args" in call and "function" not in call:  # LangChain's spelling.
        function = {"name": call.get("name"), "arguments": call["args"]}
        call = {"id": call.get("id"), "type": "function", "function": function}
    call = call if "function" in call else {"type": "function", "function": call}
    if not isinstance(function := call["function"], dict):
        raise UserError(f"the tool call {shown(call)} has no name and arguments. Mend it.")
    if isinstance(arguments := function.get("arguments"), str):
        with contextlib.suppress(UserError):  # A bot may well write arguments that are not JSON.
            arguments = parse_json(arguments or "{}", "")
        function = function | {"arguments": arguments}
    return call | {"function": function}


def with_tools(prompt: Prompt, tools: Any) -> Prompt:
    listed = [
        tool if "type" in tool else {"type": "function", "function": tool}
        for tool in to_objects(tools, "tools")
    ]
    if not listed or not prompt:
        return prompt
    return (prompt[0]._replace(tools=_as_json(listed, "list of tools")), *prompt[1:])


def to_objects(value: Any, what: str) -> list[Row]:
    """A list of objects, or one alone, or either as JSON text."""
    parsed = parse_list(value, what) if isinstance(value, str) else value
    listed = [parsed] if isinstance(parsed, dict) else parsed
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise UserError(f"{what} is {shown(value)}, not a list of objects. Mend or rename it.")
    return listed


def _as_json(value: Any, what: str) -> str:
    return to_text(json.dumps(value, ensure_ascii=False), what)
