"""Ratings that are kept apart from their replies, joined to them by one or several columns."""

import dataclasses
import functools
from collections.abc import Iterator

from bpg_jax.data.containers.text import Row, nested
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.missing import columns_of
from bpg_jax.data.fields.names import (
    ID_NAMES,
    LINK_NAMES,
    SPOKEN,
    USUAL,
    column_of,
    spelling,
)
from bpg_jax.data.fields.numbers import to_name
from bpg_jax.data.notes import Notes, shown
from bpg_jax.data.records import LABEL_FIELDS, RATING_FIELDS
from bpg_jax.errors import UserError

UNMATCHED = "of ratings whose id matches no reply"
_REPLY_TEXTS = ("prompt", "completion", "messages", "instruction", "input", SPOKEN)
_POSITION = ("conversation_id", "turn")
_Key = tuple[str, ...]  # Columns, or their values.


@dataclasses.dataclass(slots=True)
class _Given:
    """All the ratings of one id."""

    places: list[str] = dataclasses.field(default_factory=list)
    judgements: list[Row] = dataclasses.field(default_factory=list)
    taken_by: tuple[int, str] | None = None  # A hash of the reply, and its place.


def is_lone_rating(row: Row) -> bool:
    keys = row.keys()
    return keys.isdisjoint(_REPLY_TEXTS) and bool(keys & {*RATING_FIELDS, "judgements"})


class RatingsById:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._given: dict[tuple[_Key, _Key], _Given] = {}
        self._column = functools.lru_cache(maxsize=1024)(self._find)
        self.keys: dict[_Key, None] = {}

    def __bool__(self) -> bool:
        return bool(self._given)

    def add(self, place: str, row: Row, judgements: list[Row]) -> None:
        key = self._key(place, row)
        if not all(values := tuple(self._value(row, name) for name in key)):
            raise UserError(
                f"{place} has a rating but no {key[values.index('')]}. Fill it in, or remove the "
                "row."
            )
        self.keys[key] = None
        given = self._given.setdefault((key, values), _Given())
        given.places.append(place)
        given.judgements += judgements

    def attach(self, row: Row, place: str) -> None:
        """Adds to `row` the ratings that name it."""
        if row.get(SPOKEN) and row[SPOKEN][-1]["role"] != "assistant":
            return  # A question may have its reply's turn number.
        for values, given in self._naming(row):
            reply = hash(repr([row.get(k) for k in _REPLY_TEXTS]))
            if given.taken_by is not None:
                if given.taken_by[0] == reply:
                    continue
                raise UserError(
                    f"the id {shown(', '.join(values))}, rated at {given.places[0]}, also names "
                    f"the reply at {given.taken_by[1]}. Name all the columns that tell replies "
                    "apart, as in --id_column=chat,turn. Choice 0 of a response with several is "
                    "ID-0."
                )
            given.taken_by = (reply, place)
            # The row's own rater is not the one who gave these.
            unlabelled = dict.fromkeys(name for name in LABEL_FIELDS if name in row)
            own = row.get("judgements") or ()
            row["judgements"] = [*own, *(unlabelled | x for x in given.judgements)]

    def finish(self, notes: Notes) -> None:
        for given in self._given.values():
            for place in given.places if given.taken_by is None else ():
                notes.skip(UNMATCHED, place)

    def _key(self, place: str, row: Row) -> _Key:
        """The most telling id alone: a plain `id` beside it numbers the rating, not the reply."""
        links = [(name,) for name in LINK_NAMES]
        usual = [*links[:-1], _POSITION, links[-1], ("prompt", "completion")]
        named = tuple(self._layout.id_columns)
        keys = [(x,) for x in ID_NAMES] if named == ("id",) else [named] if named else usual
        present = [key for key in keys if all(self._has(row, name) for name in key)]
        if not present:
            wanted = ", ".join(repr(x) for x in keys[0] if not self._has(row, x))
            raise UserError(
                f"{place} has no {wanted if len(keys) == 1 else repr('id')}. It has: "
                f"{columns_of(row)}. Name those that it shares with the replies, as in "
                "--id_column=ticket or --id_column=chat,turn."
            )
        return next((key for key in present if self._value(row, key[0])), present[0])

    def _naming(self, row: Row) -> Iterator[tuple[_Key, _Given]]:
        """An id is looked for in the field of its name. Without one it may be any of the row's."""
        for key in self.keys:
            if len(key) == 1 and (key == ("id",) or not self._has(row, key[0])):
                ids = (*ID_NAMES, "message_id") if key == ("id",) else ID_NAMES
                tried = [(self._value(row, name),) for name in ids]
            else:
                tried = [tuple(self._value(row, name) for name in key)]  # type: ignore[list-item]
            for values in dict.fromkeys(tried):
                if (key, values) in self._given:
                    yield values, self._given[key, values]

    def _find(self, header: tuple[str, ...], name: str) -> str | None:
        """The row has the standard names by now, and `name` may be the file's."""
        row = dict.fromkeys(header)
        known = USUAL | {x: (spelling(y),) for x, y in self._layout.wanted.items() if x != y}
        standard = (x for x, names in known.items() if spelling(name) in names and x in row)
        return column_of(row, name) or next(standard, None) or column_of(row, f"context.{name}")

    def _has(self, row: Row, name: str) -> bool:
        return bool(self._column(tuple(row), name) or self._value(row, name))

    def _value(self, row: Row, name: str) -> str:
        column = self._column(tuple(row), name)
        return to_name(row[column] if column else nested(row, name) if "." in name else None) or ""
