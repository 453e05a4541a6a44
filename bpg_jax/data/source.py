"""The one path from files to rows with the standard names, a row for each reply.

container ─> another program's export ─> column flags ─> ratings joined by id ─> shape
"""

import contextlib
import itertools

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.limits import MAX_COLUMNS
from bpg_jax.data.containers.opening import Data, Table, open_tables
from bpg_jax.data.containers.text import Row, Rows, nested
from bpg_jax.data.fields.criteria import Criteria
from bpg_jax.data.fields.joining import RatingsById, is_lone_rating
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.numbers import RatingParser
from bpg_jax.data.formats import api_logs
from bpg_jax.data.formats.adapter import Adapter, Adapters, Context
from bpg_jax.data.formats.table import EXPORTS, SHAPES
from bpg_jax.data.notes import Notes
from bpg_jax.errors import UserError

_FIRST_LINES = 20  # Where an API log shows what it is.
_API_LINE = "an OpenAI request and response"


class Source:
    """The files behind --data, with those that are joined to them."""

    def __init__(
        self, data: Data, columns: Columns, notes: Notes, *, wants_prompts: bool = False
    ) -> None:
        self.layout, self.parse_rating = Layout(columns), RatingParser(columns.rating_words)
        self.name = ""  # Of the file that is being read.
        self.header: dict[str, None] = {}  # The names that the column flags can choose from.
        self._data, self._context = data, Context(self.layout, notes, wants_prompts)
        self._inner = [column for column in self.layout.wanted.values() if "." in column]
        self.criteria = Criteria(columns.criteria) if columns.criteria else None
        self._apart, self._is_log = RatingsById(), False

    @property
    def joined(self) -> bool:
        return bool(self._apart)

    def rows(self) -> Rows:
        notes, exchanges = self._context.notes, api_logs.Exchanges(self.layout, self._context.notes)
        logs = Adapter(_API_LINE, api_logs.MARKS, exchanges.add)
        adapters = Adapters(
            [logs, *EXPORTS, Adapter("a row", (), self._named), *SHAPES], self._context
        )
        with contextlib.ExitStack() as stack:
            tables = open_tables(self._data, self.layout, stack)
            self._gather_ratings(tables, stack)
            if other := self.layout.columns.requests_file:
                for place, row in open_tables(other, self.layout, stack)[0].rows(notes):
                    try:
                        exchanges.add_request(place, row)
                    except UserError as error:
                        raise UserError(f"{place}: {error}") from None
            for table in tables:
                self.name, self.parse_rating.decimal_comma = table.name, table.decimal_comma
                is_empty = True
                for place, row in table.rows(notes):
                    is_empty = False
                    yield from adapters.apply(place, row)
                if is_empty and len(tables) > 1:
                    notes.remark(f"{table.name} is empty, or has only a header.")
        for place, row in exchanges.held_back():
            yield from adapters.apply(place, row)
        self._apart.finish(notes)
        if self.criteria and not self._context.wants_prompts:
            self.criteria.finish()

    def _named(self, place: str, row: Row, context: Context) -> Rows:
        """The row's items, under the standard names and with the ratings that were kept apart."""
        if not self.header.keys() >= row.keys() and len(self.header) < MAX_COLUMNS:
            self.header |= dict.fromkeys(row)
        for here, item in self._items(place, row, context):
            if self._is_log and is_lone_rating(item):
                continue  # It is in `_apart`.
            if self._apart:
                self._apart.attach(item, here, self.parse_rating)
            yield here, item

    def _items(self, place: str, row: Row, context: Context) -> Rows:
        for path in self._inner:  # "a.b" is the field b inside a.
            if path not in row and isinstance(row.get(path.partition(".")[0]), (dict, list)):
                row[path] = nested(row, path)
        if not (items := self.layout.unfold(row)):
            context.notes.skip("with every item empty", place)
        for number, item in items:
            if self.criteria:
                self.criteria.rate(item, place, self.parse_rating, context.notes)
            yield f"{place}, item {number}" if number else place, item

    def _gather_ratings(self, tables: list[Table], stack: contextlib.ExitStack) -> None:
        """Those on lines of their own in an API log, and those in --ratings_file."""
        self._is_log = "completion" not in self.layout.named and any(map(_is_api_log, tables))
        for table in tables if self._is_log else ():
            lines = (line for line in table.rows(Notes()) if not api_logs.is_api_line(line[1]))
            rows = self._plain(lines, Notes())
            self._add_ratings(table, (row for row in rows if is_lone_rating(row[1])))
        other = self.layout.columns.ratings_file
        if other and not (self._is_log and any(files.is_same(other, x.name) for x in tables)):
            [table], notes = open_tables(other, self.layout, stack), self._context.notes
            self._add_ratings(table, self._plain(table.rows(notes), notes))
            if not self._apart:
                raise UserError(f"{other} holds no ratings. Check --ratings_file.")

    def _plain(self, rows: Rows, notes: Notes) -> Rows:
        table = [*EXPORTS, Adapter("a row", (), self._items)]
        adapters = Adapters(table, Context(self.layout, notes, wants_prompts=False))
        return itertools.chain.from_iterable(itertools.starmap(adapters.apply, rows))

    def _add_ratings(self, table: Table, rows: Rows) -> None:
        parse = RatingParser(self.layout.columns.rating_words)
        parse.decimal_comma = table.decimal_comma
        self._apart.add(rows, parse, self.layout, self._context.notes)


def _is_api_log(table: Table) -> bool:
    with contextlib.closing(table.rows(Notes())) as rows:  # type: ignore[type-var]
        return any(api_logs.is_api_line(row) for _, row in itertools.islice(rows, _FIRST_LINES))
