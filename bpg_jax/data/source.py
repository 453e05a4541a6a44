"""The one path from files to rows with the standard names, a row for each reply.

container ─> another program's export ─> standard names ─> ratings joined by id ─> shape
"""

import contextlib
import itertools

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, Table, open_tables
from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.criteria import Criteria
from bpg_jax.data.fields.joining import RatingsById, is_lone_rating
from bpg_jax.data.fields.judgements import feedback_of
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.missing import missing
from bpg_jax.data.fields.numbers import RatingParser
from bpg_jax.data.fields.scores import Scores
from bpg_jax.data.file_scales import FileScales
from bpg_jax.data.formats import api_logs
from bpg_jax.data.formats.adapter import Adapter, Adapters, Context, Placed
from bpg_jax.data.formats.table import EXPORTS, SHAPES, WITHDRAWN
from bpg_jax.data.naming import Naming
from bpg_jax.data.notes import Notes
from bpg_jax.data.records import FEEDBACK_FIELDS, LABEL_FIELDS
from bpg_jax.data.writing import feedback_fields
from bpg_jax.errors import UserError

_FIRST_LINES = 20  # Where an API log shows what it is.
_API_LINE = "an OpenAI request and response"
_SAID = frozenset(FEEDBACK_FIELDS).difference(LABEL_FIELDS)
_UNICODE = ("utf_16", "utf_32", "utf-8-sig", None)


class Source:
    """The files behind --data, with those that are joined to them."""

    def __init__(
        self, data: Data, columns: Columns, notes: Notes, *, wants_prompts: bool = False
    ) -> None:
        self.layout, self._data = Layout(columns), data
        # A tracing tool's export may repeat the ratings that it also lists apart.
        scores = Scores(columns, notes, guesses=not columns.ratings_file)
        self.context = Context(self.layout, notes, scores, wants_prompts)
        self.naming, self.apart = Naming(self.context), RatingsById(self.layout)
        self.criteria = Criteria(columns.criteria) if columns.criteria else None
        self.name = ""  # Of the file that is being read.
        self.scales, self._is_log = FileScales(None, []), False
        self._weighs_after_joining = False  # Where each criterion's rating has a row of its own.

    def rows(self) -> Rows:
        columns, notes = self.layout.columns, self.context.notes
        exchanges = api_logs.Exchanges(self.layout, notes)
        logs = Adapter(_API_LINE, api_logs.MARKS, exchanges.add, api_logs.is_api_line)
        with contextlib.ExitStack() as stack:
            tables = open_tables(self._data, self.layout, stack)
            names = [*(table.name for table in tables), *filter(None, [columns.ratings_file])]
            self.scales = FileScales(columns.rating_scale, list(dict.fromkeys(map(str, names))))
            self._gather_ratings(tables, stack)
            if other := columns.requests_file:
                for place, row in open_tables(other, self.layout, stack)[0].rows(notes):
                    try:
                        exchanges.add_request(place, row)
                    except UserError as error:
                        raise UserError(f"{place}: {error}") from None
            steps = [logs, *EXPORTS, Adapter("a row", (), self.naming.items)]
            if self.scales or self.apart or self.criteria or self._is_log:
                steps.append(Adapter("a row", (), self._with_ratings))
            adapters = Adapters([*steps, *SHAPES], self.context, stack)
            for table in tables:
                self.name, is_empty = table.name, True
                self._begin(table, self.context)
                for place, row in table.rows(notes):
                    is_empty = False
                    yield from adapters.apply(place, row)
                yield from adapters.end_of_file()
                if is_empty and len(tables) > 1:
                    notes.remark(f"{table.name} is empty, or has only a header.")
            for place, row in exchanges.held_back():
                yield from adapters.apply(place, row)
            yield from adapters.end_of_file()
        self.apart.finish(notes)
        if self.criteria and not self.context.wants_prompts:
            self.criteria.finish()

    def _begin(self, table: Table, context: Context) -> None:
        context.scores.parse = RatingParser(self.layout.columns.rating_words)
        context.scores.parse.decimal_comma = table.decimal_comma
        if table.encoding not in _UNICODE and not self.layout.columns.encoding:
            self.context.notes.remark(
                f"{table.name} is not UTF-8, and was read as {table.encoding}. If `bpg check` "
                "shows wrong letters, name the right one with --encoding."
            )

    def _with_ratings(self, place: str, row: Row, context: Context) -> list[Placed]:
        """The row with its scale, the ratings that were kept apart, and its criteria weighed."""
        if self._is_log and is_lone_rating(row):
            return []  # It is in `apart`.
        parse = context.scores.parse
        self.scales.fill(row, self.name)
        if self.criteria and not self._weighs_after_joining:
            self.criteria.rate(row, place, parse, context.notes)
        if self.apart:
            if self.scales.are_several:  # Once they are joined, nothing shows whose are whose.
                self.scales.add(self.name, feedback_of(dict(row), parse))
            self.apart.attach(row, place)
        if self.criteria and self._weighs_after_joining:
            self.criteria.rate(row, place, parse, context.notes)
        return [(place, row)]

    def _gather_ratings(self, tables: list[Table], stack: contextlib.ExitStack) -> None:
        """Those on lines of their own in an API log, and those in --ratings_file."""
        self._is_log = "completion" not in self.layout.named and any(map(_is_api_log, tables))
        for table in tables if self._is_log else ():
            lines = (line for line in table.rows(Notes()) if not api_logs.is_api_line(line[1]))
            self._add_ratings(table, lines, stack, is_log=True)
        other = self.layout.columns.ratings_file
        if other and not (self._is_log and any(files.is_same(other, x.name) for x in tables)):
            [table] = open_tables(other, self.layout, stack)
            self._add_ratings(table, table.rows(self.context.notes), stack, is_log=False)
            if not self.apart:
                raise UserError(f"{other} holds no ratings. Check --ratings_file.")

    def _add_ratings(
        self, table: Table, rows: Rows, stack: contextlib.ExitStack, *, is_log: bool
    ) -> None:
        notes = Notes() if is_log else self.context.notes  # A log's lines are read again.
        context = Context(self.layout, notes, Scores(self.layout.columns, notes))
        naming = Naming(context)
        steps = [*EXPORTS, Adapter("a row", (), naming.items), WITHDRAWN]
        adapters = Adapters(steps, context, stack)
        self._begin(table, context)
        for place, row in itertools.chain.from_iterable(itertools.starmap(adapters.apply, rows)):
            if is_log and not is_lone_rating(row):
                continue
            try:
                context.scores.label(row, place)
                self.scales.fill(row, table.name)
                if row.get("criterion"):
                    self._weighs_after_joining = True
                elif self.criteria:
                    self.criteria.rate(row, place, context.scores.parse, notes)
                feedback = feedback_of(row, context.scores.parse)
            except UserError as error:
                raise context.explain(place, error) from None
            if feedback:
                self.scales.add(table.name, feedback)
                self.apart.add(place, row, [feedback_fields([entry]) for entry in feedback])
            elif _SAID.isdisjoint(row) and not self.apart:
                raise UserError(f"{place} {missing(['rating'], naming.latest, self.layout)}")
            else:
                self.context.notes.skip("with no rating", place)
        context.scores.finish(is_strict=True)


def _is_api_log(table: Table) -> bool:
    with contextlib.closing(table.rows(Notes())) as rows:  # type: ignore[type-var]
        return any(api_logs.is_api_line(row) for _, row in itertools.islice(rows, _FIRST_LINES))
