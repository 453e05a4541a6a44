"""The Alpaca and ShareGPT shapes, as LLaMA-Factory documents them."""

from typing import Any

from bpg_jax.data.containers.text import Row, Rows, nested, parse_list
from bpg_jax.data.fields.messages import to_objects, to_text
from bpg_jax.data.formats.adapter import Context, without

_ROLES = {"gpt": "assistant", "chatgpt": "assistant", "model": "assistant", "observation": "tool"}


def alpaca(place: str, row: Row, context: Context) -> Rows:
    if any(row.get(name) is not None for name in ("prompt", "messages", "conversations")):
        yield place, row
        return
    parts = [to_text(row[x], x) for x in ("instruction", "input") if row.get(x) not in (None, "")]
    prompt: Any = "\n".join(parts) or None
    history = row.get("history") or []
    if history := parse_list(history, "history") if isinstance(history, str) else history:
        earlier = [
            {"role": role, "content": text}
            for exchange in history
            for role, text in zip(("user", "assistant"), exchange, strict=True)
        ]
        prompt = [*earlier, {"role": "user", "content": prompt}]
    rest = without(row, "instruction", "input", "history")
    if "completion" not in row and "output" in row:
        rest["completion"] = rest.pop("output")
    yield place, rest | {"prompt": prompt}


def sharegpt(place: str, row: Row, context: Context) -> Rows:
    """`conversation` is the same list in LMSYS's and WildChat's files."""
    names = ("messages", "conversations", "conversation")
    name = next((name for name in names if isinstance(row.get(name), list)), None)
    if name is None or (name != "messages" and not isinstance(nested(row[name], "0"), dict)):
        yield place, row
        return
    sides = {side: _message(row[side]) for side in ("chosen", "rejected") if side in row}
    yield place, without(row, name) | sides | {"messages": [_message(x) for x in row[name]]}


def _message(turn: Any) -> Any:
    if not isinstance(turn, dict) or "from" not in turn:
        return turn
    rest, speaker = without(turn, "from", "value"), str(turn["from"]).lower()
    if speaker == "function_call":
        return rest | {"role": "assistant", "tool_calls": to_objects(turn["value"], "the call")}
    return rest | {"role": _ROLES.get(speaker, speaker), "content": turn["value"]}
