"""A table with a row for each exchange of a conversation. Each reply gets its history back."""

import collections
from typing import Any

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.messages import MAX_MESSAGES
from bpg_jax.data.fields.missing import missing
from bpg_jax.data.fields.names import value_of
from bpg_jax.data.fields.numbers import to_name, to_number
from bpg_jax.data.fields.speakers import standard_messages
from bpg_jax.data.formats.adapter import Context, Placed, Spool, as_turns
from bpg_jax.data.notes import shown
from bpg_jax.errors import UserError

_Turns = dict[float, list[Row]]  # The rows of one conversation, by their number.
_OR_ALONE = "To read each row with no history, pass --turn_column=''."
_CONTINUED = ("if_chosen", "is_chosen", "selected")  # Marks the reply that the user went on from.


def is_exchange(row: Row) -> bool:
    """A log with a tokenizer's fingerprint is `sample`'s, whose model saw the prompt as it is."""
    has_text = row.get("prompt") is not None or row.get("completion") is not None
    return "prompt" in row and has_text and not row.get("tokenizer")


def with_histories(held: Spool, context: Context) -> Rows:
    """In the file's order. A conversation is in memory only from its first row to its last."""
    unread: collections.Counter[str | None] = collections.Counter()
    first = 1.0  # The number of a first question. A bot's greeting may come before it.
    for place, row in held:
        unread[_name(row)] += 1
        if row["prompt"] is not None:
            first = min(first, number(place, row, context))
    unanswered, waiting = unread.copy(), collections.deque[Placed]()
    conversations: dict[str | None, _Turns] = collections.defaultdict(dict)
    for place, row in held:
        waiting.append((place, row))
        unread[name := _name(row)] -= 1
        if name:
            conversations[name].setdefault(number(place, row, context), []).append(row)
        while waiting and not ((name := _name(waiting[0][1])) and unread[name]):
            here, oldest = waiting.popleft()
            yield here, _with_history(here, oldest, conversations[name], first, context)
            unanswered[name] -= 1
            if not unanswered[name]:
                del conversations[name]


def _with_history(place: str, row: Row, own: _Turns, first: float, context: Context) -> Row:
    turn, said = number(place, row, context), _asked(row)
    is_opening = turn <= first and turn - 1 not in own
    is_greeting = not said and is_opening and turn + 1 in own
    if _has_history(said) or (not is_greeting and (is_opening or not said)):
        return row.copy()  # Later steps change it, and later turns still need it.
    if not own:
        raise no_conversation(place, row, context)
    system = [x for x in said if _role(x) == "system"]
    said = [x for x in said if _role(x) != "system"]
    while turn > first or turn - 1 in own:
        if (turn := turn - 1) not in own:
            raise gap(place, _name(row), turn, context)
        earlier = _continued(own[turn], row, place, context)
        before = _asked(earlier)
        system = system or [x for x in before if _role(x) == "system"]
        said = [*(x for x in before if _role(x) != "system"), *_replied(earlier), *said]
        if _has_history(before) or len(said) > MAX_MESSAGES:
            break
    return row | {"prompt": system + said}


def _name(row: Row) -> str | None:
    return to_name(row.get("conversation_id"))


def number(place: str, row: Row, context: Context) -> float:
    if (turn := to_number(row.get("turn"), decimal_comma=True)) is None or not turn.is_integer():
        raise UserError(
            f"{place}: {_column(context)} is {shown(row.get('turn') or '')}, which is no number. "
            f"Correct it, or name the column that has them with --turn_column. {_OR_ALONE}"
        )
    return turn


def no_conversation(place: str, row: Row, context: Context) -> UserError:
    if "conversation_id" in row:
        column = context.renamed.get("conversation_id", "conversation_id")
        return UserError(f"{place}: {column!r} is empty, so the history is unknown. Fill it in.")
    own = {context.renamed.get(x, x): value for x, value in row.items() if " " not in x}
    lack = missing(["conversation_id"], own, context.layout)
    remedy = f"\n{_OR_ALONE}" if "prompt" in row else ""
    return UserError(f"{place} is a turn of a conversation, but {lack}{remedy}")


def rivals(place: str, name: Any, context: Context) -> UserError:
    return UserError(
        f"{place}: the conversation {shown(name)} has different replies with the same "
        f"{_column(context)}, so it is unknown which came before the next turn. Give each branch "
        f"a conversation of its own. {_OR_ALONE}"
    )


def gap(place: str, name: Any, turn: float, context: Context) -> UserError:
    return UserError(
        f"{place}: the conversation {shown(name)} has no row whose {_column(context)} is "
        f"{turn:.0f}, so this reply's history is unknown. Export unrated turns too. {_OR_ALONE}"
    )


def _continued(rows: list[Row], later: Row, place: str, context: Context) -> Row:
    """The row of an earlier turn. There may be one for each rater, or for each bot."""
    marked = [x for x in rows if _is_yes(value_of(x, *_CONTINUED))] if len(rows) > 1 else []
    rows = marked or [x for x in rows if x.get("model") == later.get("model")] or rows
    if "completion" not in rows[0]:
        raise UserError(f"{place} follows a turn that has no one reply as history. {_OR_ALONE}")
    if any(x.get(k) != rows[0][k] for x in rows[1:] for k in ("prompt", "completion")):
        raise rivals(place, later.get("conversation_id"), context)
    return rows[0]


def _is_yes(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "1")


def _asked(row: Row) -> list[Any]:
    return [] if row["prompt"] is None else standard_messages(as_turns(row["prompt"]))


def _replied(row: Row) -> list[Any]:
    if (reply := row["completion"]) is None or isinstance(reply, list):
        return reply or []
    return [{"role": "assistant", "content": reply}]


def _role(message: Any) -> Any:
    return message.get("role") if isinstance(message, dict) else None


def _has_history(said: list[Any]) -> bool:
    return any(_role(x) == "assistant" for x in said)


def _column(context: Context) -> str:
    return repr(context.renamed.get("turn", "turn"))
