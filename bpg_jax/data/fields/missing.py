"""One message for all the columns that a file lacks, with a guess for each."""

import difflib
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bpg_jax.data.containers.text import Row, decoded
from bpg_jax.data.fields import names
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.names import FLAGS, USUAL, spelling
from bpg_jax.data.fields.numbers import looks_like_rating
from bpg_jax.data.notes import shown

_MOST_COLUMNS, _DEEPEST = 100, 3
_TEXTS = ("prompt", "completion")
_HINTS = {  # Parts of a column's name, the surest first.
    "prompt": ("prompt", "question", "query", "input", "ask", "request", "user", "customer"),
    "completion": ("completion", "response", "reply", "answer", "output", "bot", "assistant"),
    "rating": (
        "rating",
        "score",
        "star",
        "thumb",
        "vote",
        "quality",
        "helpful",
        "feedback",
        "answer",
    ),
    "rater": ("rater", "worker", "user", "name"),
    "conversation_id": (*USUAL["conversation_id"], "ticket"),
}
_NO_RATINGS = ("reward", "turn", "index", "time", "token", "temperature", "topp", "(column")


def missing(wanted: Sequence[str], row: Row, layout: Layout) -> str:
    """The end of a message about a file that lacks these. `row` has the file's own names."""
    lacking = [repr(layout.wanted[name]) for name in wanted]
    listed = " or ".join(filter(None, [", ".join(lacking[:-1]), lacking[-1]]))
    guesses = guess(wanted, row, layout)
    flags = " ".join(as_flag(name, guesses.get(name, "COLUMN")) for name in wanted)
    ones = "ones" if len(wanted) > 1 else "one"
    return (
        f"has no {listed}. It has: {columns_of(row)}. "
        f"Name the right {ones}{', perhaps' if guesses else ':'} {flags}"
    )


def columns_of(header: Iterable[str]) -> str:
    present = [shown(column) for column in header]
    return ", ".join(present[:_MOST_COLUMNS]) + (", ..." if len(present) > _MOST_COLUMNS else "")


def as_flag(name: str, column: str) -> str:
    is_plain = column.replace("_", "").isalnum()
    return f"--{FLAGS[name]}={column if is_plain else shlex.quote(column)}"


def guess(wanted: Sequence[str], row: Row, layout: Layout) -> dict[str, str]:
    """By a column's name or, failing that, by what it holds."""
    plan = layout.plan(tuple(row))
    taken = {spelling(x) for x in (*names.STANDARD, *FLAGS, *plan.renamed.values())} - {"label"}
    taken -= {spelling(name) for name in wanted if name in layout.named}
    free = dict(_leaves({x: row[x] for x in list(row)[:_MOST_COLUMNS] if spelling(x) not in taken}))
    guesses = {}
    for choose in (_by_name, _by_content):
        for name in (name for name in wanted if name not in guesses):
            fitting = {x: value for x, value in free.items() if _could_be(name, x, value)}
            if column := choose(name, layout.wanted[name], fitting):
                guesses[name] = column
                del free[column]
    return guesses


def _leaves(row: Row, path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in list(row.items())[:_MOST_COLUMNS]:
        inner = decoded(value)
        if isinstance(inner, dict) and path.count(".") < _DEEPEST:
            yield from _leaves(inner, f"{path}{key}.")
        else:
            yield path + key, inner[0] if isinstance(inner, list) and inner else inner


def _could_be(name: str, column: str, value: Any) -> bool:
    is_id = spelling(column).endswith("id")
    is_number = value is not None and looks_like_rating(str(value))
    if name == "rating":
        is_other = is_id or any(x in spelling(column) for x in _NO_RATINGS)
        return not is_other and (is_number or value is None or len(str(value).split()) == 1)
    return not is_id and not isinstance(value, (int, float)) if name in _TEXTS else True


def _by_name(name: str, asked: str, columns: Row) -> str | None:
    spellings = {spelling(column): column for column in reversed(columns)}
    near = difflib.get_close_matches(spelling(asked), spellings, n=1, cutoff=0.8)
    hints = (*_HINTS.get(name, ()), *USUAL.get(name, ()))
    hinted = (x for hint in hints for x in columns if hint in spelling(x))
    return spellings[near[0]] if near else next(hinted, None)


def _by_content(name: str, _: str, columns: Row) -> str | None:
    if name == "rating":
        numbers = [x for x, value in columns.items() if looks_like_rating(str(value))]
        return numbers[-1] if numbers else None
    texts = [x for x, value in columns.items() if isinstance(value, str) and name in _TEXTS]
    texts = [x for x in texts if sum(map(str.isalpha, columns[x])) > len(columns[x]) / 2]
    sentences = [x for x in texts if " " in columns[x].strip() or not columns[x].isascii()]
    questions = [x for x in sentences if name == "prompt" and columns[x].endswith(("?", "？"))]
    return next(iter(questions or sentences or texts), None)
