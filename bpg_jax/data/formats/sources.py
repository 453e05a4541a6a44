"""Any supported file as rows with the standard names, one for each reply."""

import itertools
from collections.abc import Iterator

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.formats import tables
from bpg_jax.data.formats.api_logs import Exchanges, is_api_line
from bpg_jax.data.formats.joining import RatingsById, is_lone_rating
from bpg_jax.data.formats.layout import Layout
from bpg_jax.data.formats.messages import pair, turns
from bpg_jax.data.formats.numbers import RatingParser, folded
from bpg_jax.data.formats.open_webui import feedback_row, is_feedback
from bpg_jax.data.formats.text import Row, Rows, json_rows, nested
from bpg_jax.data.notes import Notes
from bpg_jax.errors import UserError

_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm")
_UNREAD = (".xls", ".ods", ".numbers", ".gz", ".zip", ".zst", ".bz2", ".xz")
_FIRST_LINES = 20  # Where an API log shows what it is.


class Source:
    """The file behind --data, with those that are joined to it."""

    def __init__(self, path: files.PathLike, columns: Columns, notes: Notes) -> None:
        self.path, self.columns, self.notes = path, columns, notes
        self.layout = Layout(columns)
        self.header: list[str] = []  # The first row's names, for messages.
        self._mapped = "completion" in self.layout.named  # Then no log format is looked for.
        self._rows, self.parse_rating = self._open(path)

    def replies(self, *, open_prompts: bool) -> Rows:
        """Renamed and unfolded, with ratings joined, and conversations and pairs taken apart."""
        first = list(itertools.islice(self._rows, _FIRST_LINES))
        is_log = not self._mapped and any(is_api_line(row) for _, row in first)
        apart = self._ratings_apart(is_log=is_log)
        for place, row in self._items(self._flattened(itertools.chain(first, self._rows))):
            if is_log and is_lone_rating(row):
                continue  # It is in `apart`.
            try:
                if apart:
                    apart.attach(row, place, self.parse_rating)
                if "prompt" in row and row.get("completion") is not None:
                    yield place, row
                else:
                    yield from self._parts(row, place, open_prompts)
            except UserError as error:
                raise UserError(f"{place}: {error}") from None
        if apart:
            apart.finish(self.notes)

    def _ratings_apart(self, *, is_log: bool) -> RatingsById | None:
        """Those in --ratings_file, and those on lines of their own in an API log."""
        other = self.columns.ratings_file
        if is_log and other and files.as_path(other) == files.as_path(self.path):
            other = None
        apart = RatingsById()
        if is_log:
            rows, parse = self._open(self.path)
            items = self._items((place, row) for place, row in rows if not is_api_line(row))
            lone = ((place, row) for place, row in items if is_lone_rating(row))
            apart.add(lone, parse, self.layout, self.notes)
        if other:
            rows, parse = self._open(other)
            apart.add(self._items(rows), parse, self.layout, self.notes)
            if not apart:
                raise UserError(f"{other} holds no ratings. Check --ratings_file.")
        return apart or None

    def _flattened(self, rows: Rows) -> Rows:
        """Other programs' logs as plain rows."""
        exchanges = Exchanges(self.layout, self.notes)
        if self.columns.requests_file:
            for place, row in self._open(self.columns.requests_file)[0]:
                exchanges.add_request(place, row)
        for place, row in rows:
            self.header = self.header or list(row)
            if self._mapped:
                yield place, row
            elif is_api_line(row):
                yield from exchanges.add(place, row)
            elif not is_feedback(row):
                yield place, row
            elif flat := feedback_row(row, place, self.notes):
                yield place, flat
        yield from exchanges.finish()

    def _items(self, rows: Rows) -> Rows:
        for place, row in rows:
            try:
                items = self.layout.unfold(row)
            except UserError as error:
                raise UserError(f"{place}: {error}") from None
            if not items:
                self.notes.skip("with every item empty", place)
            elif "AssignmentStatus" in items[0][1] and self._rejected(items[0][1], place):
                self.notes.skip("rejected on Mechanical Turk", place)
            else:
                for number, item in items:
                    yield f"{place}, item {number}" if number else place, item

    def _parts(self, row: Row, place: str, open_prompts: bool) -> Iterator[tuple[str, Row]]:
        if row.get("completion") is None and None not in (row.get("chosen"), row.get("rejected")):
            yield from pair(row, place, open_prompts=open_prompts)
        elif row.get("messages") is None:
            yield place, row
        elif row.get("completion") is None:
            yield from turns(row, place, self.layout, self.notes, open_prompts=open_prompts)
        else:
            yield place, {"prompt": row.pop("messages")} | row

    def _open(self, path: files.PathLike) -> tuple[Rows, RatingParser]:
        """The name's ending gives the container; anything unknown is taken for JSON."""
        columns, target = self.columns, files.as_path(path)
        suffix, decimal_comma = target.suffix.lower(), False
        if target.is_dir():
            raise UserError(f"{path} is a folder. Give the name of a file in it.")
        if not target.exists():
            raise UserError(f"{path} does not exist. Check the path.")
        if suffix in _UNREAD:
            raise UserError(f"{path}: {suffix} files are not read. Unpack it, or save it as CSV.")
        if suffix in _DELIMITED:
            dialect = tables.csv_dialect(path, columns.encoding, self.layout)
            decimal_comma = dialect["delimiter"] == ";"  # That is why spreadsheets choose it.
            rows = tables.csv_rows(path, columns.encoding, dialect, self.layout, self.notes)
        elif suffix in _WORKBOOKS:
            rows = tables.xlsx_rows(path, columns.worksheet, self.layout, self.notes)
        elif suffix in (".parquet", ".pq"):
            rows = tables.parquet_rows(path)
        else:
            rows = json_rows(path, columns.encoding)
        if paths := [column for column in self.layout.wanted.values() if "." in column]:
            rows = _with_inner_fields(rows, paths)
        return rows, RatingParser(columns.rating_words, decimal_comma=decimal_comma)

    def _rejected(self, row: Row, place: str) -> bool:
        if folded(self.columns.rating_column) == "reward":
            raise UserError(
                f"{place} is from Mechanical Turk, where Reward is the worker's pay. "
                "Give --rating_column one of the Answer columns."
            )
        return folded(str(row["AssignmentStatus"])) == "rejected"


def _with_inner_fields(rows: Rows, paths: list[str]) -> Rows:
    """Lifts "a.b", the field b inside a, to the top of each row."""
    for place, row in rows:
        for path in paths:
            if path not in row and isinstance(row.get(path.partition(".")[0]), (dict, list)):
                row[path] = nested(row, path)
        yield place, row
