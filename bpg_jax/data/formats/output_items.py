"""The items of OpenAI's Responses API, which Open WebUI stores too, as chat messages."""

from typing import Any

from bpg_jax.data.containers.text import Row
from bpg_jax.data.notes import Notes, shown


def messages_from(items: list[Row], place: str, notes: Notes) -> list[Row]:
    """Reasoning, text and calls that follow one another make one turn of the assistant's."""
    messages: list[Row] = []

    def turn() -> Row:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        return messages[-1]

    def add(field: str, text: str) -> None:
        if text:
            turn()[field] = "\n".join(filter(None, [turn().get(field), text]))

    for item in items:
        kind = item.get("type", "message")
        if kind == "message" and item.get("role", "assistant") != "assistant":
            messages.append({"role": item["role"], "content": item["content"]})
        elif kind == "message":
            turn()
            add("content", _text(item["content"]))
        elif kind == "reasoning":
            add("reasoning_content", _text(item.get("content") or item.get("summary") or ""))
        elif kind == "function_call":
            function = {"name": item["name"], "arguments": item.get("arguments", "")}
            call = {"id": item.get("call_id"), "type": "function", "function": function}
            turn().setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            result = {"tool_call_id": item.get("call_id"), "content": _text(item["output"])}
            messages.append({"role": "tool"} | result)
        else:
            notes.change(f"an item of the type {shown(kind)} was left out", place)
    return messages


def _text(parts: Any) -> str:
    if isinstance(parts, str):
        return parts
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)
