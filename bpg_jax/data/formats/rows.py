"""The one place where a row, from whatever format, becomes a Record."""

from typing import Any

from bpg_jax.data.formats.messages import has_text, to_messages, to_text
from bpg_jax.data.formats.numbers import RatingParser, folded, to_name, to_number
from bpg_jax.data.formats.text import Row
from bpg_jax.data.notes import Notes, shown
from bpg_jax.data.records import Message, Origin, Record
from bpg_jax.errors import UserError

_UNKNOWN_LOGPROB = -9999.0  # OpenAI's and vLLM's mark for a value that they do not have.
_ROUNDING = 1e-3  # How far above 0 a rounded log-probability may be.
_NO_ORIGIN = Origin()
_ORIGIN_FIELDS = frozenset(("model", "tokenizer", "temperature", "top_p", "scored_by"))


def to_record(row: Row, place: str, parse: RatingParser, notes: Notes) -> Record:
    """`row` has the standard names. It becomes the record's `fields`, its ratings as numbers."""
    prompt = row["prompt"]
    ratings, raters = take_ratings(row, parse)
    token_ids = _token_ids(row.get("token_ids"))
    return Record(
        prompt=(
            to_messages(prompt, place, notes)
            if isinstance(prompt, list)
            else (Message("user", to_text(prompt, "prompt")),)
        ),
        completion=_completion(row.get("completion"), place, notes),
        ratings=ratings,
        raters=raters,
        token_ids=token_ids,
        logprobs=_logprobs(row.get("logprobs"), token_ids, place, notes),
        finished=row.get("finish_reason") not in ("length", "content_filter", "abort"),
        origin=_NO_ORIGIN if _ORIGIN_FIELDS.isdisjoint(row) else _origin(row),
        conversation=to_name(row.get("conversation_id")),
        sample_id=to_name(row.get("sample_id")),
        place=place,
        fields=row,
    )


def take_ratings(row: Row, parse: RatingParser) -> tuple[tuple[float, ...], tuple[str | None, ...]]:
    """The row's ratings and raters. Ratings that `row` spells as words become numbers in it."""
    name = "rating" if row.get("ratings") in (None, []) else "ratings"
    given = row.get(name)
    if given is None:
        given = row.get("label")
        if given is None or folded(str(given)) not in ("true", "false"):
            return (), ()  # Other labels are more often topics than ratings.
    several = isinstance(given, list)
    values = [parse(value) for value in given] if several else [parse(given)]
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


def _completion(value: Any, place: str, notes: Notes) -> str | None:
    if not isinstance(value, list):
        return None if value is None else to_text(value, "completion")
    messages = to_messages(value, place, notes)
    if [message.role for message in messages] != ["assistant"]:
        raise UserError(
            "the completion is not one assistant message. Write several turns under `messages`."
        )
    return messages[0].content if has_text(value[0]) else None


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
    return Origin(
        model=to_name(row.get("model")),
        tokenizer=to_name(row.get("tokenizer")),
        temperature=_setting(row, "temperature", 1e6),
        top_p=_setting(row, "top_p", 1),
        scored_by=to_name(row.get("scored_by")),
    )


def _setting(row: Row, name: str, most: float) -> float | None:
    if row.get(name) is None:
        return None
    number = to_number(row[name], decimal_comma=True)
    if number is None or not 0 <= number <= most:
        raise UserError(
            f"{name} is {shown(row[name])}, which is no sampler's setting. Correct it, or rename "
            "the field if it means something else."
        )
    return number
