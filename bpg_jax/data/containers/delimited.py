"""CSV and TSV files as rows. Text stays text: "NA", "null" and "007" are replies."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from bpg_jax.data.containers.header import Cells, fitness, header_index, under_header
from bpg_jax.data.containers.limits import HEADER_ROWS, MAX_LINE
from bpg_jax.data.containers.text import Rows, as_text, lines
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.numbers import looks_like_rating
from bpg_jax.data.notes import Notes
from bpg_jax.errors import UserError

_SEPARATORS = ",;\t|"
_WHOLE_NUMBER = re.compile(r"[-+]?\d+")
_QUOTING = 'Put a cell that holds a quote mark in quotes, and double the mark: "say ""hi""".'


class Dialect(NamedTuple):
    encoding: str
    separator: str
    padded: bool  # "a, b" pads its cells. Elsewhere a leading space is part of the text.
    width: int  # Of the header.
    rating: int | None  # The index of the first column of ratings.


def dialect_of(stream: IO[bytes], name: str, encoding: str, layout: Layout) -> Dialect:
    """The separator is the one that reveals a header with the wanted columns."""
    with as_text(stream, name, encoding) as text:
        top = list(itertools.islice(lines(text, name), HEADER_ROWS)) or [""]
        if "\0" in top[0]:
            raise UnicodeError
    csv.field_size_limit(MAX_LINE)
    headers = {}
    for separator in _SEPARATORS:
        rows = [next(csv.reader([x], delimiter=separator, skipinitialspace=True)) for x in top]
        index = header_index(rows, layout)
        headers[separator] = rows[index], top[index]
    best = max(headers, key=lambda x: (fitness(headers[x][0], layout), len(headers[x][0])))
    cells, line = headers[best]
    ratings = (i for i, cell in enumerate(cells) if layout.recognised([cell]) & {"rating", "label"})
    padded = 0 < line.count(best + " ") >= len(cells) - 1
    return Dialect(encoding, best, padded, len(cells), next(ratings, None))


def delimited_rows(
    stream: IO[bytes], name: str, dialect: Dialect, layout: Layout, notes: Notes
) -> Rows:
    with as_text(stream, name, dialect.encoding) as text:
        table = _cells(lines(text, name), name, dialect)
        if dialect.separator == "," and dialect.rating is not None:
            table = _watching_commas(table, name, dialect.rating, notes)
        yield from under_header(table, name, layout, notes)


def _cells(source: Iterator[str], name: str, dialect: Dialect) -> Iterator[Cells]:
    for_reader, as_written = itertools.tee(source)
    settings = {"delimiter": dialect.separator, "skipinitialspace": dialect.padded, "strict": True}
    reader, start = csv.reader(for_reader, **settings), 1  # type: ignore[arg-type]
    try:
        for cells in reader:
            written = list(itertools.islice(as_written, reader.line_num + 1 - start))
            if len(written) > 1 and all(_is_row(x, dialect) for x in written if x.strip()):
                raise UserError(
                    f"{name}, line {start} opens a quote that line {reader.line_num} closes, yet "
                    f"each of those lines looks like a row of its own. {_QUOTING} If they are one "
                    "row, save the file as xlsx."
                )
            yield cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {start} starts a row that is not valid CSV ({error}). {_QUOTING}"
        ) from None


def _is_row(line: str, dialect: Dialect) -> bool:
    """Whether the line would be a whole row if quote marks were plain text."""
    cells = line.split(dialect.separator)
    if len(cells) != dialect.width:
        return False
    if dialect.separator == "\t":  # Prose has commas by chance, and no tabs.
        return True
    return dialect.rating is not None and looks_like_rating(cells[dialect.rating])


def _watching_commas(
    table: Iterator[Cells], name: str, rating: int, notes: Notes
) -> Iterator[Cells]:
    """An unquoted 1,5 is two cells. All that shows it is that rows with a plain 2 are shorter."""
    rows: dict[int, int] = {}  # The first row of each width that has a whole number as its rating,
    split: dict[int, int] = {}  # and of those, the first with digits in the next cell.
    for number, cells in enumerate(table, 1):
        width = len(cells)
        if width > rating and width not in split and _WHOLE_NUMBER.fullmatch(cells[rating]):
            rows.setdefault(width, number)
            if width > rating + 1 and cells[rating + 1].isdecimal():
                split[width] = number
        yield cells
    for width in (width for width in split if width - 1 in rows):
        notes.remark(
            f"The rows of {name} differ in width: row {split[width]} has one cell more than row "
            f"{rows[width - 1]}, and digits after its rating. If that is a decimal comma, as in "
            '1,5, the rating was misread: write 1.5 or "1,5".'
        )
