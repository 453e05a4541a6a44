"""Two replies to one prompt, of which someone preferred one."""

import hashlib
import os
from typing import Any

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.layout import spelling
from bpg_jax.data.fields.numbers import to_name
from bpg_jax.data.formats.adapter import Context, as_turns, column_of, without
from bpg_jax.data.formats.transcripts import parse_transcript
from bpg_jax.data.notes import shown
from bpg_jax.data.records import REPLY_FIELDS
from bpg_jax.errors import UserError

# How a winner is spelled, and then the rating of A.
_WINNERS = {
    **dict.fromkeys(("a", "modela", "responsea", "left", "first"), 1.0),
    **dict.fromkeys(("b", "modelb", "responseb", "right", "second"), 0.0),
    **dict.fromkeys(("tie", "tie(bothbad)", "bothbad", "both", "neither", "draw", "equal"), 0.5),
}
_QUESTIONS = ("question", "query", "input", "context", "problem")


def chosen_and_rejected(place: str, row: Row, context: Context) -> Rows:
    sides = {side: row.get(side) for side in ("chosen", "rejected")}
    if row.get("completion") is not None or None in sides.values():
        yield place, row
        return
    shared = without(row, *sides, *REPLY_FIELDS, "messages")
    shared |= {name: row[name] for name in ("rater", "labelled_by") if row.get(name) is not None}
    if row.get("prompt") is None and row.get("messages") and _are_lone_replies(sides):
        shared["prompt"] = row["messages"]
    if shared.get("prompt") is None and all(isinstance(side, str) for side in sides.values()):
        whole = {side: parse_transcript(f"{text}") for side, text in sides.items()}
        sides = whole if all(whole.values()) else _after_shared_words(place, sides, shared, context)
    ratings = {"chosen": {"label": True}, "rejected": {"label": False}}
    yield from _replies(place, shared, sides, ratings, context)


def a_or_b(place: str, row: Row, context: Context) -> Rows:
    sides = {side: row.get(side) for side in ("response_a", "response_b")}
    if row.get("completion") is not None or "response_b" not in row:
        yield place, row
        return
    shared, ratings = without(row, *sides, "winner", "model_a", "model_b"), {}
    winner = to_name(row.get("winner"))
    if winner is not None and spelling(winner) not in _WINNERS:
        raise UserError(f"the winner is {shown(winner)}. Write a, b or tie, or leave it empty.")
    for side in sides:
        own: Row = {"model": row[key]} if (key := f"model_{side[-1]}") in row else {}
        if winner is not None:
            of_a = _WINNERS[spelling(winner)]
            own["rating"] = of_a if side == "response_a" else 1 - of_a
        ratings[side] = own
    yield from _replies(place, shared, sides, ratings, context)


def _replies(place: str, shared: Row, sides: Row, own: dict[str, Row], context: Context) -> Rows:
    """A row for each side or, where prompts are wanted, one for both."""
    name = hashlib.blake2b(ascii((place, sides)).encode(), digest_size=8).hexdigest()
    for side, reply in sides.items():
        item = shared | {"completion": [reply] if isinstance(reply, dict) else reply}
        if isinstance(reply, list) and len(reply) > 1:  # The prompt is repeated in it.
            given = shared["prompt"] if isinstance(shared.get("prompt"), list) else []
            before = [] if reply[: len(given)] == given else given
            item |= {"prompt": before + reply[:-1], "completion": reply[-1:]}
        if context.wants_prompts:
            yield place, without(item, "completion")
            return
        yield f"{place}, {side}", item | own[side] | {"comparison_id": name}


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
