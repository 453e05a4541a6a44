"""Gives a file's columns their standard names, and unfolds rows that hold several items."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.limits import MAX_COLUMNS
from bpg_jax.data.containers.text import Row
from bpg_jax.data.fields.numbers import folded
from bpg_jax.data.notes import shown
from bpg_jax.errors import UserError

# Standard name -> the field of `Columns` that says where it is.
FLAGS = {
    "prompt": "prompt_column",
    "completion": "completion_column",
    "rating": "rating_column",
    "rater": "rater_column",
    "conversation_id": "conversation_column",
    "id": "id_column",
    "system": "system_column",
    "model": "model_column",
}
ID_NAMES = ("sample_id", "response_id", "custom_id", "request_id", "id")
_OTHER_NAMES = (
    *("messages", "ratings", "raters", "label", "token_ids", "logprobs", "finish_reason", "tools"),
    *("tokenizer", "temperature", "top_p", "scored_by", "left_to_server", *ID_NAMES),
    *("chosen", "rejected", "response_a", "response_b", "winner"),
    *("conversation_rating", "correction", "comparison_id", "labelled_by"),
    *("conversations", "instruction", "input", "output", "history"),
)
# Other programs' names, which serve where a file has neither the standard one nor a rival.
_ALIASES = {
    "workerid": "rater",  # Mechanical Turk and CrowdFlower
    "ktotag": "label",  # LLaMA-Factory
    "userquery": "prompt",  # Dify
    "airesponse": "completion",
    "feedbackrating": "rating",
    "systemprompt": "system",
    "systemmessage": "system",
}
# Fields that would be read in place of a column that the user named.
_RIVALS = {"rating": ("ratings", "label"), "rater": ("raters",)}


@functools.lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """Alike for "Worker ID", "worker_id" and "WorkerId"."""
    return folded(name).replace(" ", "").replace("-", "")


class _Item(NamedTuple):
    number: str  # What {i} stood for, or "".
    names: dict[str, str]  # The file's name -> the name in the result.
    own: tuple[str, ...]  # The columns that belong to this item alone.


class Layout:
    """Names match whatever their case and spacing, and an exact match wins."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.wanted = {name: getattr(columns, flag) or name for name, flag in FLAGS.items()}
        # The ids that ratings may be joined by, the most telling first. A known one keeps its name.
        self.ids: tuple[str, ...] = ID_NAMES
        if columns.id_column != "id":
            known = [name for name in ID_NAMES if spelling(name) == spelling(columns.id_column)]
            self.ids = tuple(known) or ("id",)
            self.wanted["id"] = "id" if known else columns.id_column
        self.named = [name for name, column in self.wanted.items() if column != name]
        self.named += ["system"] * (columns.system_column == "system")
        self.found: set[str] = set()  # The standard names that some row has supplied.
        self._patterns = {
            name: re.compile(r"(\d{1,9})".join(map(re.escape, spelling(column).split("{i}"))))
            for name, column in ({name: name for name in _OTHER_NAMES} | self.wanted).items()
        }
        self._items = functools.lru_cache(maxsize=256)(self._plan)

    def recognised(self, header: Iterable[str]) -> set[str]:
        """The standard names that `header` supplies."""
        cells = set(map(spelling, header))
        names = {name for name, form in self._patterns.items() if any(map(form.fullmatch, cells))}
        return names | {_ALIASES[cell] for cell in cells & _ALIASES.keys()}.difference(self.named)

    def unfold(self, row: Row) -> list[tuple[str, Row]]:
        """Each item's number ("" in an ordinary row) and fields. Unused slots are left out."""
        items = self._items(tuple(row))
        if items is None:
            return [("", row)]
        return [
            (item.number, {new: row[old] for old, new in item.names.items()})
            for item in items
            if not item.own or any(row[name] is not None for name in item.own)
        ]

    def _plan(self, header: tuple[str, ...]) -> list[_Item] | None:
        """None where rows with this header need no change."""
        if len(header) > MAX_COLUMNS:
            raise UserError(f"there are over {MAX_COLUMNS:,} fields. Remove those not needed.")
        matches = self._match(header)
        self.found.update(matches)
        taken = {column for columns in matches.values() for column in columns.values()}
        displaced = {*self.named, *(r for name in self.named for r in _RIVALS.get(name, ()))}
        rest = {
            column: f"original_{column}" if spelling(column) in map(spelling, displaced) else column
            for column in header
            if column not in taken
        }
        wide = {name: columns for name, columns in matches.items() if "" not in columns}
        shared = {columns[""]: name for name, columns in matches.items() if "" in columns}
        if not wide:
            names = {column: shared.get(column) or rest[column] for column in header}
            return None if list(header) == list(names.values()) else [_Item("", names, ())]
        items = []
        for number in sorted({number for columns in wide.values() for number in columns}, key=int):
            for name in wide.keys() - {"rating", "rater"}:
                if number not in wide[name]:
                    missing = self.wanted[name].replace("{i}", number)
                    raise UserError(f"item {number} has no {missing!r}. Check --{FLAGS[name]}.")
            own = {columns[number]: name for name, columns in wide.items() if number in columns}
            items.append(_Item(number, shared | own | rest, tuple(own)))
        return items

    def _match(self, header: tuple[str, ...]) -> dict[str, dict[str, str]]:
        """Standard name -> item number -> column. Columns that the user named choose first."""
        free = {column: spelling(column) for column in header}
        hidden = {rival for name in self.named for rival in _RIVALS.get(name, ())}
        matches: dict[str, dict[str, str]] = {}
        for name in dict.fromkeys([*self.named, *self._patterns]):
            exact = self.wanted.get(name, name)
            for column in () if name in hidden else [exact] if exact in free else list(free):
                if match := self._patterns[name].fullmatch(free[column]):
                    number = match.group(1) if match.groups() else ""
                    if (first := matches.setdefault(name, {}).setdefault(number, column)) != column:
                        raise UserError(
                            f"both {shown(first)} and {shown(column)} could be the {name}. "
                            "Rename one."
                        )
                    del free[column]
        for column, text in free.items():
            alias = _ALIASES.get(text, "")
            if alias and {alias, *_RIVALS.get(alias, ())}.isdisjoint([*matches, *self.named]):
                matches[alias] = {"": column}
        return matches

    def missing(self, name: str, header: Iterable[str]) -> str:
        """The end of a message about a file that lacks a column."""
        present = [shown(column) for column in header]
        listed = ", ".join(present[:100]) + (", ..." if len(present) > 100 else "")
        column, flag = self.wanted[name], FLAGS[name]
        return f"has no {column!r}. It has: {listed}. Name the right one with --{flag}."
