"""A prompt or a reply inside an object, as APIs and tracing tools record their calls."""

from typing import Any

from bpg_jax.data.containers.text import Row, decoded, nested, parse_json
from bpg_jax.data.fields.names import PAIR_SIDES, USUAL, column_of, spelled, spelling, value_of
from bpg_jax.data.fields.speakers import are_messages, standard_messages, text_key
from bpg_jax.data.formats import server_settings
from bpg_jax.data.formats.adapter import Context, as_turns
from bpg_jax.data.notes import shown
from bpg_jax.errors import UserError

_ASKED_IN = ("messages", "contents", "prompt", *USUAL["prompt"], "text", "args", "kwargs")
_ANSWERED_IN = (
    *("choices", "candidates", "generations", "message", "messages", "completion"),
    *(*USUAL["completion"], "result", "content", "text"),
)
# What an envelope may hold beside the text, by its standard name.
_WITH_PROMPT = {
    "system": ("system", "instructions", "system_instruction", *USUAL["system"]),
    "history": ("history", *USUAL["history"]),
    "context": ("context", *USUAL["context"]),
    **{name: (name,) for name in ("tools", "model", "temperature", "top_p")},
}
_WITH_REPLY = {
    "finish_reason": ("finish_reason", *USUAL["finish_reason"]),
    "response_id": ("id",),
    "model": ("model",),
}
_ENDINGS = {"stop_sequence": "stop", "refusal": "content_filter", "SAFETY": "content_filter"}
_TRACED = spelled("input inputs request attributes.input.value")


def opened(place: str, row: Row, context: Context) -> None:
    """Puts what the row's envelopes hold in their place.

    A user may well ask in JSON, and a bot reply in it. So a text is opened only if it holds
    messages or is a tracing tool's, and never under the names `prompt` and `completion`.
    """
    own = context.renamed
    is_traced = spelling(own.get("prompt", "")) in _TRACED
    if is_traced and _is_quoted(row["prompt"]) and _is_quoted(row.get("completion")):
        row |= {name: parse_json(row[name], "") for name in ("prompt", "completion")}
    given, reply, was_wrapped = row.get("prompt"), row.get("completion"), False
    inner = decoded(given) if "prompt" in own else given
    if isinstance(inner, (list, dict) if "prompt" in own else dict):
        found = _asked(inner, place, context)
        if found and (is_traced or inner is given or isinstance(found["prompt"], list)):
            _fill(row, found)
            was_wrapped = True
        elif isinstance(given, dict):
            raise _unknown("prompt", given, context)
    if isinstance(inner := decoded(reply) if "completion" in own else reply, (list, dict)):
        found = _answered(inner) if "completion" in own or are_messages([inner]) else None
        if found and (was_wrapped or inner is reply or isinstance(found["completion"], list)):
            _fill(row, found)
            _split_reply(row)
        elif isinstance(reply, dict):
            raise _unknown("completion", reply, context)
    for side in PAIR_SIDES:
        if side in row and are_messages(turns := _listed(row[side])):
            row[side] = standard_messages(turns)


def _asked(value: Any, place: str, context: Context) -> Row | None:
    if isinstance(value, str):
        return {"prompt": value}
    if are_messages(turns := _listed(value)):
        return {"prompt": standard_messages(turns)}
    if isinstance(value, list):
        return _asked(value[0], place, context) if len(value) == 1 else None
    key = _inner_key(value, _ASKED_IN) if isinstance(value, dict) else None
    if key is None or not (found := _asked(value[key], place, context)):
        return None
    beside = {name: value_of(value, *names) for name, names in _WITH_PROMPT.items()}
    known = {spelling(x) for names in (*_WITH_PROMPT.values(), [key]) for x in names}
    for name, text in value.items():
        if spelling(name) not in known and isinstance(text, str) and " " in text.strip():
            context.notes.change(f"the text in the prompt's {shown(name)} was left out", place)
    if system := beside.pop("system"):
        content = system.get("parts", [system]) if isinstance(system, dict) else system
        found["prompt"] = [{"role": "system", "content": content}, *as_turns(found["prompt"])]
    beside["reshaped_by"] = server_settings.reshaping(value, has_other_fields=True)
    return beside | {name: x for name, x in found.items() if x is not None}


def _answered(value: Any) -> Row | None:
    """The completion is a list where the envelope holds messages."""
    if isinstance(value, str):
        return {"completion": value}
    if isinstance(value, list):
        if are_messages(value):
            return (_answered(value[-1]) or {}) | {"completion": standard_messages(value)}
        if value and all(nested(x, "type") in ("text", "thinking", "tool_use") for x in value):
            return _answered({"role": "assistant", "content": value})
        return _answered(value[0]) if len(value) == 1 else None
    if not isinstance(value, dict):
        return None
    messages = standard_messages([value])
    if are_messages(messages) and (text_key(messages[-1]) or "tool_calls" in messages[-1]):
        found, value = {"completion": messages}, messages[-1]
    elif not (key := _inner_key(value, _ANSWERED_IN)) or not (found := _answered(value[key]) or {}):
        return None
    about = (value.get("response_metadata") or value.get("generation_info") or {}) | value
    beside = {name: value_of(about, *names) for name, names in _WITH_REPLY.items()}
    beside["finish_reason"] = _ENDINGS.get(f"{beside['finish_reason']}", beside["finish_reason"])
    return beside | {name: x for name, x in found.items() if x is not None}


def _split_reply(row: Row) -> None:
    """An agent returns the steps that led to its reply, or the whole conversation."""
    if isinstance(row["completion"], list) and row["completion"][-1]["role"] == "assistant":
        *before, reply = row["completion"]
        row["completion"] = [reply]
        if before:
            is_whole = before[0]["role"] in ("system", "user")
            row["prompt"] = before if is_whole else [*as_turns(row.get("prompt")), *before]


def _inner_key(value: Row, names: tuple[str, ...]) -> str | None:
    keys = (key for name in names if (key := column_of(value, name)) and value[key])
    return next(keys, next(iter(value)) if len(value) == 1 else None)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value := decoded(value), dict) else value


def _is_quoted(value: Any) -> bool:
    try:
        return value.startswith('"') and isinstance(parse_json(value, ""), str)
    except (AttributeError, UserError):
        return False


def _fill(row: Row, found: Row) -> None:
    for name, value in found.items():
        if value not in (None, []) and (name in ("prompt", "completion") or row.get(name) is None):
            row[name] = value


def _unknown(name: str, value: Row, context: Context) -> UserError:
    column = context.renamed.get(name, name)
    return UserError(
        f"the {name} is {shown(value)}, which is not text. Name the field that holds the text, as "
        f"in --{name}_column={column}.{next(iter(value), 'text')}"
    )
