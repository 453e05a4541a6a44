"""The one place where a row, from whatever format, becomes a Record."""

import dataclasses
from typing import Any

from bpg_jax.data.containers.text import Row
from bpg_jax.data.fields.messages import is_reply, to_messages, to_text, with_tools
from bpg_jax.data.fields.numbers import RatingParser, folded, to_name, to_number
from bpg_jax.data.notes import Notes, shown
from bpg_jax.data.records import FEEDBACK_FIELDS, RATING_FIELDS, Group, Message, Origin, Record
from bpg_jax.errors import UserError

_UNKNOWN_LOGPROB = -9999.0  # OpenAI's and vLLM's mark for a value that they do not have.
_ROUNDING = 1e-3  # How far above 0 a rounded log-probability may be.
_LEAST_SETTING = 1e-12  # Dividing by much less would overflow.
_NO_ORIGIN = Origin()
_ORIGIN_FIELDS = frozenset(field.name for field in dataclasses.fields(Origin))
_FURTHER = frozenset(FEEDBACK_FIELDS).difference(RATING_FIELDS)
_LABELS = ("true", "false", "0", "1", "0.0", "1.0")
# The reasons for a reply's end that mean that the bot chose it, and those known to mean otherwise.
_ENDED: tuple[str | None, ...] = (None, "", "stop", "eos", "eos token", "end turn")
_ENDED += ("tool calls", "tool use", "function call")
_CUT = ("length", "max tokens", "content filter", "abort", "repetition", "error")
# All that a record is made from.
READ_FIELDS = _ORIGIN_FIELDS | {
    *("prompt", "completion", "tools", "token_ids", "logprobs", "finish_reason"),
    *("conversation_id", "sample_id", *FEEDBACK_FIELDS),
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
    ratings, raters = take_ratings(row, parse)
    if not ratings and to_number(row.get("label"), decimal_comma=True) is not None:
        notes.change(OTHER_LABELS, place)
    token_ids, reply = _token_ids(row.get("token_ids")), _reply(row.get("completion"), place, notes)
    origin = _NO_ORIGIN if _ORIGIN_FIELDS.isdisjoint(row) else _origin(row)
    if origin.left_to_server and not origin.scored_by:
        notes.change(
            f"the request left {', '.join(origin.left_to_server)} to the server, which may have "
            "filled in values that the log-probs do not show. State them in each request",
            place,
        )
    feedback = {} if _FURTHER.isdisjoint(row) else _further_feedback(row, len(ratings), parse)
    return Record(
        prompt=with_tools(prompt, row["tools"]) if row.get("tools") else prompt,
        completion=reply.content if reply else None,
        reply_extras=reply.extras if reply else "",
        ratings=ratings,
        raters=raters,
        token_ids=token_ids,
        logprobs=_logprobs(row.get("logprobs"), token_ids, place, notes),
        finished=_is_finished(row.get("finish_reason"), place, notes),
        origin=origin,
        conversation=to_name(row.get("conversation_id")),
        sample_id=to_name(row.get("sample_id")),
        place=place,
        fields=row,
        **feedback,
    )


def _further_feedback(row: Row, ratings: int, parse: RatingParser) -> dict[str, Any]:
    names = row.get("comparison_id")
    names = names if isinstance(names, list) else [names] * ratings
    if len(names) != ratings:
        raise UserError(
            f"there are {len(names)} comparison ids for {ratings} ratings. Give one each."
        )
    groups = tuple(Group("comparison", name) if name else None for name in map(to_name, names))
    correction = "" if row.get("correction") is None else to_text(row["correction"], "correction")
    return {
        "groups": groups if any(groups) else (),
        "conversation_rating": parse.apart(row.get("conversation_rating")),
        "correction": correction if correction.strip() else None,
        "model_labelled": row.get("labelled_by") == "model",
    }


def take_ratings(row: Row, parse: RatingParser) -> tuple[tuple[float, ...], tuple[str | None, ...]]:
    """The row's ratings and raters. Ratings that `row` spells as words become numbers in it."""
    name = "rating" if row.get("ratings") in (None, []) else "ratings"
    given = row.get(name)
    if given is None:
        label = row.get("label")
        if label is None or folded(str(label)) not in _LABELS:
            return (), ()  # Other labels are more often topics than ratings.
        given = label
    if isinstance(given, dict):
        weights = ",".join(f"{name}=1" for name in list(given)[:5])
        raise UserError(
            f"the rating has several parts. Weigh them with --criteria={shown(weights)}."
        )
    several = isinstance(given, list)
    read = parse.apart if row.get("comparison_id") else parse  # A win is on no scale.
    values = [read(value) for value in given] if several else [read(given)]
    if values != (given if several else [given]):
        row[name] = values if several else values[0]
    ratings = tuple([value for value in values if value is not None])
    names = row.get("rater" if row.get("raters") in (None, []) else "raters")
    if names is None:
        return ratings, ()
    if not isinstance(names, list):
        names = [names] * len(values)
    if len(names) != len(values):
        raise UserError(
            f"there are {len(names)} raters for {len(values)} ratings. Give one for each rating."
        )
    raters = tuple(to_name(n) for n, value in zip(names, values, strict=True) if value is not None)
    return ratings, raters if any(raters) else ()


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
