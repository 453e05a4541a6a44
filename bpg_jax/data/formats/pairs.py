"""Two replies to one prompt, of which someone preferred one."""

import os
from typing import Any

from bpg_jax.data.containers.text import Row, Rows, decoded
from bpg_jax.data.fields.names import column_of, spelled, spelling, value_of, without
from bpg_jax.data.fields.numbers import to_name, to_number
from bpg_jax.data.fields.speakers import standard_messages
from bpg_jax.data.formats.adapter import Context, as_turns, name_for
from bpg_jax.data.formats.transcripts import parse_transcript
from bpg_jax.data.notes import shown
from bpg_jax.data.records import LABEL_FIELDS, REPLY_FIELDS
from bpg_jax.errors import UserError

# How a winner is spelled, and then the outcomes for A and for B.
_WINNERS = {
    name: outcomes
    for outcomes, names in {
        ("win", "loss"): "a model_a response_a answer_a left first 1 response_1",
        ("loss", "win"): "b model_b response_b answer_b right second 2 response_2",
        ("tie", "tie"): "tie tie(bothbad) both_bad both_good both neither draw equal same",
    }.items()
    for name in spelled(names)
}
_VERDICT_WORDS = ("winner", "prefer", "better", "chosen", "label", "vote")
_QUESTIONS = ("question", "query", "input", "context", "problem")


def chosen_and_rejected(place: str, row: Row, context: Context) -> Rows:
    if (rejected := row.get("rejected_response")) is not None:
        row = without(row, "rejected_response") | {"rejected": rejected}
        if row.get("chosen") is None:  # The record's own reply is the chosen one.
            row = _with_own_reply_chosen(row)
    sides = {side: row.get(side) for side in ("chosen", "rejected")}
    if row.get("completion") is not None or None in sides.values():
        yield place, row
        return
    shared = _shared(row, sides)
    if row.get("prompt") is None and row.get("messages") and _are_lone_replies(sides):
        shared["prompt"] = row["messages"]
    if shared.get("prompt") is None and all(isinstance(side, str) for side in sides.values()):
        whole = {side: parse_transcript(f"{text}") for side, text in sides.items()}
        sides = whole if all(whole.values()) else _after_shared_words(place, sides, shared, context)
    outcomes = {"chosen": {"outcome": "win"}, "rejected": {"outcome": "loss"}}
    yield from _replies(place, shared, sides, outcomes, context)


def _with_own_reply_chosen(row: Row) -> Row:
    if row.get("completion") is not None or not row.get("messages"):
        return without(row, "completion") | {"chosen": row.get("completion")}
    *prompt, reply = standard_messages(row["messages"])
    return row | {"prompt": prompt, "chosen": [reply]}


def winner_columns(place: str, row: Row, context: Context) -> Rows:
    """A column for each outcome, of which one holds a 1."""
    marks = {x: value_of(row, f"winner_model_{x}", f"winner_{x}") for x in ("a", "b", "tie")}
    marked = [x for x, mark in marks.items() if str(mark).lower() in ("1", "1.0", "true")]
    if len(marked) > 1:
        raise UserError(f"the winner columns mark both {' and '.join(marked)}. Mark one.")
    rest = without(row, *(x for x in row if spelling(x).startswith("winner")))
    if spelling(context.layout.wanted["rating"]).startswith("winner"):
        context.layout.found.add("rating")
    yield place, rest | {"winner": next(iter(marked), row.get("winner"))}


def a_or_b(place: str, row: Row, context: Context) -> Rows:
    sides = {side: row.get(side) for side in ("response_a", "response_b")}
    if row.get("completion") is not None or "response_b" not in row:
        yield place, row
        return
    winner = None if context.wants_prompts else _winner(row)
    shared, own = _shared(row, sides), {}
    for index, (side, letter) in enumerate(zip(sides, "ab", strict=True)):
        names = {"model": [f"model_{letter}"], "rating": [f"rating_{letter}", f"score_{letter}"]}
        own[side] = {name: value_of(row, *columns) for name, columns in names.items()}
        own[side]["outcome"] = winner and winner[index]
        own[side] = {name: value for name, value in own[side].items() if value is not None}
        shared = without(shared, "winner", *names["model"], *names["rating"])
    yield from _replies(place, shared, _as_conversations(sides, shared), own, context)


def _winner(row: Row) -> tuple[str, str] | None:
    """The outcomes for A and for B, or None if nobody has chosen yet."""
    if (winner := to_name(row.get("winner"))) is not None:
        bots = [x for x in "ab" if winner == value_of(row, f"model_{x}")]
        if not (outcomes := _WINNERS.get(spelling(winner)) or _WINNERS.get("".join(bots))):
            raise UserError(f"the winner is {shown(winner)}. Write a, b or tie, or leave it empty.")
        return outcomes
    if value_of(row, "rating", "ratings", "judgements") is not None:
        raise UserError(
            "the rating is one for two replies. Write a, b or tie under `winner`, or give each "
            "reply its own under `rating_a` and `rating_b`."
        )
    for column in () if "winner" in row else without(row, *LABEL_FIELDS):
        if any(word in spelling(column) for word in _VERDICT_WORDS) and row[column] is not None:
            raise UserError(
                f"{column!r} may say which reply won, but not in a known way. Write a, b or tie "
                "under `winner`."
            )
    return None


def _as_conversations(sides: Row, shared: Row) -> Row:
    """Arenas give a list of questions and one of replies, or say after which turn the vote came."""
    lists = [decoded(x) for x in (shared.get("prompt"), *sides.values())]
    if all(_are_texts(x) and len(x) == len(lists[0]) for x in lists):
        shared["prompt"], roles = [], ("user", "assistant")
        sides = {
            side: [
                {"role": role, "content": text}
                for exchange in zip(lists[0], replies, strict=True)
                for role, text in zip(roles, exchange, strict=True)
            ]
            for side, replies in zip(sides, lists[1:], strict=True)
        }
    if (turn := to_number(shared.get("turn"))) and shared.get("prompt") is None:
        for side, said in sides.items():
            ends = [x + 1 for x, y in enumerate(as_turns(said)) if y["role"] == "assistant"]
            sides[side] = said[: ends[int(turn) - 1]] if 0 < turn < len(ends) else said
    return sides


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(x is None or isinstance(x, str) for x in value)


def _shared(row: Row, sides: Row) -> Row:
    labels = {name: row[name] for name in LABEL_FIELDS if row.get(name) is not None}
    return without(row, *sides, *REPLY_FIELDS, "messages") | labels


def _replies(place: str, shared: Row, sides: Row, own: dict[str, Row], context: Context) -> Rows:
    """A row for each side or, where prompts are wanted, one for both."""
    name = name_for(place, sides)
    for side, reply in sides.items():
        item = shared | {"completion": [reply] if isinstance(reply, dict) else reply}
        if isinstance(reply, list) and len(reply) > 1:  # The prompt is repeated in it.
            given = shared["prompt"] if isinstance(shared.get("prompt"), list) else []
            is_whole = reply[: len(given)] == given
            item |= {"prompt": ([] if is_whole else given) + reply[:-1], "completion": reply[-1:]}
        if context.wants_prompts:
            yield place, without(item, "completion")
            return
        compared = {"comparison_id": name} if "outcome" in own[side] else {}
        yield f"{place}, {context.renamed.get(side, side)}", item | own[side] | compared


def _are_lone_replies(sides: dict[str, Any]) -> bool:
    return all(len(as_turns(side)) == 1 for side in sides.values())


def _after_shared_words(place: str, sides: Row, shared: Row, context: Context) -> Row:
    """TRL lets two whole texts imply their prompt. That goes into `shared`."""
    for name in _QUESTIONS:
        if (column := column_of(shared, name)) and shared[column]:
            raise UserError(
                f"the pair has no prompt, but has {column!r}. If that is the prompt, pass "
                f"--prompt_column={column}. If not, remove it."
            )
    common = os.path.commonprefix(list(sides.values()))  # noqa: RUF071 (text, not paths)
    if not (start := common[: max(common.rfind(" "), common.rfind("\n"), 0)]):
        raise UserError(
            "the pair has no prompt, and its texts do not begin alike. Name the prompt's column "
            "with --prompt_column."
        )
    context.notes.change(
        "the pair has no prompt, so the words that both texts begin with were guessed to be one. "
        "If a column holds it, name that with --prompt_column",
        place,
    )
    shared["prompt"] = start
    return {side: text.removeprefix(start) for side, text in sides.items()}
