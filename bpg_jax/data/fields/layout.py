"""Gives a file's columns their standard names, and unfolds rows that hold several items."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.limits import MAX_COLUMNS
from bpg_jax.data.containers.text import Row
from bpg_jax.data.fields import names
from bpg_jax.data.fields.names import FLAGS, RIVALS, SPOKEN, USUAL, spelling
from bpg_jax.data.notes import shown
from bpg_jax.errors import UserError

_Matches = dict[str, dict[str, str]]  # Standard name -> item number ("" if none) -> column.
_RATED_BY = (*names.WORTH, *names.CRITERIA, *names.HOLDERS)
_KNOWN = {
    **{usual: name for name, spellings in USUAL.items() for usual in spellings},
    **dict.fromkeys(map(spelling, names.LINK_NAMES), "id"),
    **dict.fromkeys(names.spelled("role speaker sender"), "role"),
    **dict.fromkeys(names.spelled("conversations"), "messages"),
    **dict.fromkeys((*names.WORTH, *names.CRITERIA), "rating"),
}
# A row with one of these has its feedback, whatever its other columns are called.
# So has one with a tokenizer's fingerprint: `sample` wrote it, and only passed the others on.
_SETTLED = {"rating", "ratings", "judgements", "comparison_id", "chosen", "response_a", "tokenizer"}


class _Item(NamedTuple):
    number: str  # What {i} stood for, or "".
    names: dict[str, str]  # The file's name -> the name in the result.
    own: tuple[str, ...]  # The columns that belong to this item alone.


class Plan(NamedTuple):
    """What becomes of the rows with one header."""

    items: list[_Item] | None  # None where they need no change.
    renamed: dict[str, str]  # Standard name -> the file's, where that is another word.
    rated_by: tuple[str, ...]  # The columns that may hold ratings, where none is `rating`.

    def unfold(self, row: Row) -> list[tuple[str, Row]]:
        """Each item's number ("" in an ordinary row) and fields. Unused slots are left out."""
        if self.items is None:
            return [("", row)]
        return [
            (item.number, {new: row[old] for old, new in item.names.items()})
            for item in self.items
            if not item.own or any(row[name] is not None for name in item.own)
        ]


class Layout:
    """Names match whatever their case and spacing, and an exact match wins."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        given = {name: getattr(columns, flag) for name, flag in FLAGS.items()}
        self.wanted = {name: column or name for name, column in given.items()}
        defaults = {name: getattr(Columns, flag) for name, flag in FLAGS.items()}
        self.named = [name for name, column in given.items() if column and column != defaults[name]]
        # Fields that are switched off, or would be read in place of a column that a flag names.
        self._hidden = {name for name, column in given.items() if column == ""}
        self._hidden.update(x for name in {"rating", "rater"} & {*self.named} for x in RIVALS[name])
        self.id_columns = [x.strip() for x in (columns.id_column or "").split(",") if x.strip()]
        self.found: set[str] = set()  # The standard names that some row has supplied.
        self._patterns = {
            name: re.compile(r"(\d{1,9})".join(map(re.escape, spelling(column).split("{i}"))))
            for name, column in ({name: name for name in names.STANDARD} | self.wanted).items()
        }
        self._known = _KNOWN | dict.fromkeys(map(spelling, self.id_columns), "id")
        self.plan = functools.lru_cache(maxsize=256)(self._plan)

    def recognised(self, header: Iterable[str], *, usual_too: bool = True) -> set[str]:
        """The standard names that `header` may supply."""
        cells = set(map(spelling, header))
        # A flag may name a field inside a column.
        cells |= {spelling(x) for x in self.wanted.values() if spelling(x).split(".")[0] in cells}
        found = {name for name, form in self._patterns.items() if any(map(form.fullmatch, cells))}
        usual = {self._known[x] for x in cells & self._known.keys()}.difference(self.named)
        return found | usual if usual_too else found

    def unfold(self, row: Row) -> list[tuple[str, Row]]:
        return self.plan(tuple(row)).unfold(row)

    def _plan(self, header: tuple[str, ...]) -> Plan:
        if len(header) > MAX_COLUMNS:
            raise UserError(f"there are over {MAX_COLUMNS:,} fields. Remove those not needed.")
        free = {column: spelling(column) for column in header}
        matches = self._match(free)
        self._match_usual(free, matches)
        self.found.update(matches)
        displaced = {*self.named, *self._hidden}
        rest = {x: f"original_{x}" if free[x] in map(spelling, displaced) else x for x in free}
        wide = {name: columns for name, columns in matches.items() if "" not in columns}
        shared = {columns[""]: name for name, columns in matches.items() if "" in columns}
        renamed = {name: x for x, name in shared.items() if spelling(x) != spelling(name)}
        is_settled = "rating" in self.named or not _SETTLED.isdisjoint(matches)
        rated_by = tuple(x for x in free if free[x] in _RATED_BY)
        if is_settled or all(free[x] in names.TRAITS for x in rated_by):
            rated_by = ()
        if not wide:
            new = {column: shared.get(column) or rest[column] for column in header}
            is_same = list(header) == list(new.values())
            return Plan(None if is_same else [_Item("", new, ())], renamed, rated_by)
        items = []
        for number in sorted({number for columns in wide.values() for number in columns}, key=int):
            for name in wide.keys() - {"rating", "rater"}:
                if number not in wide[name]:
                    missing = self.wanted[name].replace("{i}", number)
                    raise UserError(f"item {number} has no {missing!r}. Check --{FLAGS[name]}.")
            own = {columns[number]: name for name, columns in wide.items() if number in columns}
            items.append(_Item(number, shared | own | rest, tuple(own)))
        return Plan(items, renamed, rated_by)

    def _match(self, free: dict[str, str]) -> _Matches:
        """Takes the columns that it matches out of `free`. Those that flags name choose first."""
        matches: _Matches = {}
        for name in dict.fromkeys([*self.named, *self._patterns]):
            exact = self.wanted.get(name, name)
            for column in () if name in self._hidden else [exact] if exact in free else list(free):
                if match := self._patterns[name].fullmatch(free[column]):
                    number = match.group(1) if match.groups() else ""
                    if (first := matches.setdefault(name, {}).setdefault(number, column)) != column:
                        raise UserError(
                            f"both {shown(first)} and {shown(column)} could be the {name}. "
                            "Rename one."
                        )
                    del free[column]
        return matches

    def _match_usual(self, free: dict[str, str], matches: _Matches) -> None:
        def take(name: str, columns: list[str]) -> None:
            # Beside a question, `inputs` are a template's variables.
            columns = [x for x in columns if free[x] != "inputs"] or columns
            is_in_doubt = len(columns) > 1 and name in ("prompt", "completion")
            taken = {*matches, *self.named, *self._hidden, *free.keys() & {SPOKEN}}
            if columns and not is_in_doubt and taken.isdisjoint((name, *RIVALS.get(name, ()))):
                matches[name] = {"": columns[0]}
                del free[columns[0]]

        def among(spellings: Iterable[str]) -> list[str]:
            return [column for x in spellings for column in free if free[column] == x]

        if "instruction" in matches:  # Alpaca's names.
            take("input", among(["input"]))
            take("completion", among(["output"]))
        is_pair = all(
            side in matches or among(USUAL[side]) for side in ("response_a", "response_b")
        )
        is_pair = is_pair and not among(["response0", "response3"]) and "completion" not in matches
        for name, spellings in USUAL.items():
            if name in ("response_a", "response_b", "winner") and not is_pair:
                continue
            if name != "conversation_id" or "turn" in matches or SPOKEN in free:
                take(name, among(spellings))
        askers, answerers = map(among, names.SPEAKER_COLUMNS)
        if askers and answerers and matches.keys().isdisjoint(("prompt", "completion")):
            take("prompt", askers)
            take("completion", answerers)
