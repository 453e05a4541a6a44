"""The one place where a row, from whatever format, becomes a Record."""

import dataclasses
from typing import Any

from bpg_jax.data.containers.text import Row
from bpg_jax.data.fields.judgements import feedback_of, placed
from bpg_jax.data.fields.messages import is_reply, to_messages, to_text, with_tools
from bpg_jax.data.fields.numbers import RatingParser, folded, to_name, to_number
from bpg_jax.data.notes import Notes, shown
from bpg_jax.data.records import FEEDBACK_FIELDS, Message, Origin, Record
from bpg_jax.errors import UserError

_UNKNOWN_LOGPROB = -9999.0  # OpenAI's and vLLM's mark for a value that they do not have.
_ROUNDING = 1e-3  # How far above 0 a rounded log-probability may be.
_LEAST_SETTING = 1e-12  # Dividing by much less would overflow.
_NO_ORIGIN = Origin()
_ORIGIN_FIELDS = frozenset(field.name for field in dataclasses.fields(Origin))
# The reasons for a reply's end that mean that the bot chose it, and those known to mean otherwise.
_ENDED: tuple[str | None, ...] = (None, "", "stop", "eos", "eos token", "end turn")
_ENDED += ("stop sequence", "tool calls", "tool use", "function call")
_CUT = ("length", "max tokens", "content filter", "abort", "repetition", "error")
# All that a record is made from.
READ_FIELDS = _ORIGIN_FIELDS | {
    *("prompt", "completion", "tools", "token_ids", "logprobs", "finish_reason"),
    *("conversation_id", "sample_id", "trained_on", *FEEDBACK_FIELDS),
}
OTHER_LABELS = (
    "`label` is a number other than 0 and 1, so it was not taken as a rating. If it is one, pass "
    "--rating_column=label"
)


def to_record(row: Row, place: str, parse: RatingParser, notes: Notes) -> Record:
    """`row` has the standard names. It becomes the record's `fields`, its ratings as numbers."""
    given = row["prompt"]
    if isinstance(given, list):
        prompt = to_messages(given, place, notes)
    else:
        prompt = (Message("user", to_text(given, "prompt")),)
    if row.get("tools"):
        prompt = with_tools(prompt, row["tools"])
    feedback = feedback_of(row, parse)
    if not feedback and to_number(row.get("label"), decimal_comma=True) is not None:
        notes.change(OTHER_LABELS, place)
    token_ids, reply = _token_ids(row.get("token_ids")), _reply(row.get("completion"), place, notes)
    origin = _NO_ORIGIN if _ORIGIN_FIELDS.isdisjoint(row) else _origin(row)
    if origin.left_to_server and not origin.scored_by:
        notes.change(
            f"the request left {', '.join(origin.left_to_server)} to the server, which may have "
            "filled in values that the log-probs do not show. State them in each request",
            place,
        )
    conversation = to_name(row.get("conversation_id"))
    if "conversation_rating" in row or "correction" in row or "judgements" in row:
        feedback = placed(feedback, prompt, reply, conversation)
    return Record(
        prompt=prompt,
        completion=reply.content if reply else None,
        reply_extras=reply.extras if reply else "",
        feedback=feedback,
        token_ids=token_ids,
        logprobs=_logprobs(row.get("logprobs"), token_ids, place, notes),
        finished=_is_finished(row.get("finish_reason"), place, notes),
        origin=origin,
        conversation=conversation,
        sample_id=to_name(row.get("sample_id")),
        place=place,
        fields=row,
    )


def _is_finished(reason: Any, place: str, notes: Notes) -> bool:
    if (word := None if reason is None else folded(str(reason))) not in (*_ENDED, *_CUT):
        notes.change(
            f"the finish_reason {shown(reason)} is not known, so the reply counts as cut off", place
        )
    return word in _ENDED


def _reply(value: Any, place: str, notes: Notes) -> Message | None:
    if not isinstance(value, list):
        return None if value is None else Message("assistant", to_text(value, "completion"))
    messages = to_messages(value, place, notes)
    if [message.role for message in messages] != ["assistant"]:
        raise UserError(
            "the completion is not one assistant message. Write several turns under `messages`."
        )
    return messages[0] if is_reply(value[0]) else None


def _token_ids(value: Any) -> tuple[int, ...] | None:
    if value is None or value == []:
        return None
    if not isinstance(value, list) or not all(
        type(i) in (int, float) and 0 <= i < 2**31 and i % 1 == 0 for i in value
    ):
        raise UserError(f"token_ids is {shown(value)}. Give a list of whole numbers, or remove it.")
    return tuple(map(int, value))


def _logprobs(
    value: Any, token_ids: tuple[int, ...] | None, place: str, notes: Notes
) -> tuple[float, ...] | None:
    if value is None or value == []:
        return None
    if not isinstance(value, list) or not all(x is None or type(x) in (float, int) for x in value):
        raise UserError(f"logprobs is {shown(value)}. Give a number for each token, or remove it.")
    if not all(x is not None and x > _UNKNOWN_LOGPROB for x in value):
        problem = "some are unknown (null, NaN or -9999)"
    elif max(value) > _ROUNDING:
        problem = "some are above 0, which no log-probability is"
    elif token_ids is not None and len(token_ids) != len(value):
        problem = "there is not one for each token id"
    else:
        return tuple(map(float, value))
    notes.change(f"the log-probs were set aside because {problem}", place)
    return None


def _origin(row: Row) -> Origin:
    left = row.get("left_to_server")
    return Origin(
        model=to_name(row.get("model")),
        tokenizer=to_name(row.get("tokenizer")),
        temperature=_setting(row, "temperature", 1e6),
        top_p=_setting(row, "top_p", 1),
        scored_by=to_name(row.get("scored_by")),
        reshaped_by=to_name(row.get("reshaped_by")),
        left_to_server=tuple(map(str, left)) if isinstance(left, list) else (),
    )


def _setting(row: Row, name: str, most: float) -> float | None:
    if row.get(name) is None:
        return None
    number = to_number(row[name], decimal_comma=True)
    if number is None or not (number == 0 or _LEAST_SETTING <= number <= most):
        raise UserError(
            f"{name} is {shown(row[name])}, which is no sampler's setting. Correct it, or rename "
            "the field if it means something else."
        )
    return number
