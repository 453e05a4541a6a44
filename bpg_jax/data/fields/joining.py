"""Ratings that are kept apart from their replies, joined to them by id."""

import dataclasses
from collections.abc import Iterator

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.layout import ID_NAMES, Layout
from bpg_jax.data.fields.numbers import RatingParser, to_name
from bpg_jax.data.fields.rows import take_ratings
from bpg_jax.data.notes import Notes, shown
from bpg_jax.data.records import RATING_FIELDS
from bpg_jax.errors import UserError

_REPLY_TEXTS = (
    "prompt",
    "completion",
    "messages",
    "conversations",
    "instruction",
    "input",
    "output",
)
UNMATCHED = "of ratings whose id matches no reply"


@dataclasses.dataclass(slots=True)
class _Given:
    """All the ratings of one id."""

    places: list[str] = dataclasses.field(default_factory=list)
    ratings: list[float] = dataclasses.field(default_factory=list)
    raters: list[str | None] = dataclasses.field(default_factory=list)
    taken_by: tuple[int, str] | None = None  # A hash of the reply, and its place.


def is_lone_rating(row: Row) -> bool:
    keys = row.keys()
    return keys.isdisjoint(("prompt", "completion", "messages")) and bool(keys & {*RATING_FIELDS})


class RatingsById:
    def __init__(self) -> None:
        self._given: dict[tuple[str, str], _Given] = {}  # By the id's field and its value.
        self._keys: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._given)

    def add(self, rows: Rows, parse: RatingParser, layout: Layout, notes: Notes) -> None:
        for place, row in rows:
            try:
                ratings, raters = take_ratings(row, parse)
            except UserError as error:
                raise UserError(f"{place}: {error}") from None
            if not ratings:
                if row.keys().isdisjoint(("rating", "ratings", "label")) and not self._given:
                    raise UserError(f"{place} {layout.missing('rating', row)}")
                notes.skip("with no rating", place)
                continue
            # The most telling id alone: a plain `id` beside it numbers the rating, not the reply.
            key = next((key for key in layout.ids if key in row), None)
            if key is None:
                raise UserError(f"{place} {layout.missing('id', row)}")
            if (name := to_name(row[key])) is None:
                raise UserError(f"{place} has a rating but no id. Fill it in, or remove the row.")
            self._keys[key] = None
            given = self._given.setdefault((key, name), _Given())
            given.places.append(place)
            given.ratings += ratings
            given.raters += raters or [None] * len(ratings)

    def attach(self, row: Row, place: str, parse: RatingParser) -> None:
        """Adds to `row` the ratings that name it."""
        for name, given in self._naming(row):
            reply = hash(repr([row.get(k) for k in _REPLY_TEXTS]))
            if given.taken_by is not None:
                if given.taken_by[0] == reply:
                    continue
                raise UserError(
                    f"the id {shown(name)}, rated at {given.places[0]}, also names the reply at "
                    f"{given.taken_by[1]}. Give each rating the id of one reply; choice 0 of a "
                    "response with several is ID-0."
                )
            given.taken_by = (reply, place)
            ratings, raters = take_ratings(row, parse)
            for field in RATING_FIELDS:
                row.pop(field, None)
            row["ratings"] = [*ratings, *given.ratings]
            if any(names := [*(raters or [None] * len(ratings)), *given.raters]):
                row["raters"] = names

    def _naming(self, row: Row) -> Iterator[tuple[str, _Given]]:
        """An id is looked for in the field of its name; a plain `id` may be any of the reply's."""
        for key in self._keys:
            fields = (key,) if key != "id" and key in row else ID_NAMES
            for name in dict.fromkeys(to_name(row.get(field)) for field in fields):
                if name and (key, name) in self._given:
                    yield name, self._given[key, name]

    def finish(self, notes: Notes) -> None:
        for given in self._given.values():
            for place in given.places if given.taken_by is None else ():
                notes.skip(UNMATCHED, place)
