"""Finds a table's header, and names the cells under it."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from bpg_jax.data.containers.limits import HEADER_ROWS, MAX_COLUMNS
from bpg_jax.data.containers.text import Rows, parse_list
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.names import ID_NAMES, PAIR_SIDES
from bpg_jax.data.notes import Notes, shown
from bpg_jax.errors import UserError

Cells = Sequence[str]

# The columns that may hold a list or an object, and how such a cell starts.
_LISTS = {
    **dict.fromkeys(
        ("messages", "ratings", "raters", "judgements", "token_ids", "logprobs", "left_to_server"),
        re.compile(r" *\["),
    ),
    **dict.fromkeys(
        ("prompt", "completion", *PAIR_SIDES),
        re.compile(
            r"""\s*(\[\s*\{\s*["'](role|content|from|value)["']"""
            r"""|\{\s*["'](messages["']\s*:\s*\[|role["']\s*:\s*["'](user|assistant)["']))"""
        ),
    ),
}
_LEADING_NAMES = ("messages", "instruction", "chosen", "role", *ID_NAMES)


def fitness(cells: Cells, layout: Layout) -> int:
    """How much like the header a row is: the number of known names in it."""
    names = layout.recognised(cells[:MAX_COLUMNS])
    if len(names) == 1:  # A word such as "chat" or "reply" may as well be in a cell.
        names = layout.recognised(cells[:MAX_COLUMNS], usual_too=False)
    if names.isdisjoint((*layout.wanted, *_LEADING_NAMES)):
        return 0
    return len(names) + ("messages" in names)


def header_index(top: Sequence[Cells], layout: Layout) -> int:
    """The first of the rows with the most known names or, with none, the most filled cells."""
    fits = [fitness(cells, layout) for cells in top]
    if not any(fits):
        fits = [sum(bool(cell.strip()) for cell in cells) for cells in top]
    return fits.index(max(fits))


def under_header(table: Iterable[Cells], name: str, layout: Layout, notes: Notes) -> Rows:
    table = iter(table)
    top = list(itertools.islice(table, HEADER_ROWS))
    if not top:
        return
    index = header_index(top, layout)
    header = _column_names(top[index], f"{name}, row {index + 1}", layout)
    for number, cells in enumerate(top[:index], 1):
        if "".join(cells).strip():
            notes.skip("above the header", f"{name}, row {number}")
    lists = {c: _LISTS[kind] for c in header for kind in layout.recognised([c]) & _LISTS.keys()}
    for number, cells in enumerate(itertools.chain(top[index + 1 :], table), index + 2):
        place = f"{name}, row {number}"
        if not "".join(cells).strip():
            continue
        if cells == top[index]:
            notes.skip("repeating the header", place)
            continue
        if "".join(cells[len(header) :]).strip():
            raise UserError(
                f"{place} has {len(cells)} cells under a header of {len(header)}. Put cells that "
                "hold the separator (or a decimal comma) in quotes, or name the extra column."
            )
        filled = itertools.zip_longest(header, cells[: len(header)], fillvalue="")
        row: dict[str, Any] = {column: cell if cell.strip() else None for column, cell in filled}
        for column, start in lists.items():
            if start.match(row[column] or ""):
                row[column] = parse_list(row[column], f"{place}, column {column}")
        yield place, row


def _column_names(cells: Cells, place: str, layout: Layout) -> list[str]:
    """A distinct name for each column, up to the last that has one."""
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        raise UserError(f"{place} has over {MAX_COLUMNS:,} columns. Remove those not needed.")
    seen: set[str] = set()
    for index, name in enumerate(names):
        if name in seen and layout.recognised([name]):
            raise UserError(f"{place} has two columns called {shown(name)}. Rename one.")
        if name in seen or not name:
            names[index] = f"{name} (column {index + 1})".lstrip()
        seen.add(name)
    return names
