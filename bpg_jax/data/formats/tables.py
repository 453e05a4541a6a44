"""CSV, TSV, xlsx and Parquet files as rows. Text stays text: "NA", "null" and "007" are replies."""

import contextlib
import csv
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bpg_jax import files
from bpg_jax.data.formats.layout import ID_NAMES, MAX_COLUMNS, Layout
from bpg_jax.data.formats.numbers import folded
from bpg_jax.data.formats.text import MAX_LINE, Rows, lines, open_text, parse_json
from bpg_jax.data.notes import Notes, shown
from bpg_jax.errors import UserError

HEADER_ROWS = 50  # How far down the header may be.
MAX_WORKBOOK = 1_000_000_000  # Bytes, unzipped.

_SEPARATORS = ",;\t|"
# The columns that may hold a JSON list, and how such a cell starts.
_LISTS = {
    **dict.fromkeys(
        ("messages", "ratings", "raters", "token_ids", "logprobs"), re.compile(r" *\[")
    ),
    **dict.fromkeys(
        ("prompt", "completion", "chosen", "rejected"),
        re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']"""),
    ),
}

Cells = Sequence[str]


def csv_dialect(path: files.PathLike, encoding: str, layout: Layout) -> dict[str, Any]:
    """The separator is the one that reveals a header with the wanted columns."""
    with open_text(path, encoding) as stream:
        top = list(itertools.islice(lines(stream, path), HEADER_ROWS))
        if any("\0" in line for line in top[:1]):
            raise UnicodeError
    csv.field_size_limit(MAX_LINE)
    headers = {}
    for separator in _SEPARATORS:
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in top
        ]
        if rows:
            index = _header_index(rows, layout)
            headers[separator] = (_fitness(rows[index], layout), len(rows[index]), top[index])
    best = max(headers, key=lambda separator: headers[separator][:2], default=",")
    # "a, b" pads its cells. Elsewhere a leading space is part of the text.
    padded = bool(headers) and 0 < headers[best][2].count(best + " ") >= headers[best][1] - 1
    return {"delimiter": best, "skipinitialspace": padded}


def csv_rows(
    path: files.PathLike, encoding: str, dialect: dict[str, Any], layout: Layout, notes: Notes
) -> Rows:
    with open_text(path, encoding) as stream:
        reader = csv.reader(lines(stream, path), strict=True, **dialect)

        def cells() -> Iterator[Cells]:
            start = 1
            try:
                for row in reader:
                    yield row
                    start = reader.line_num + 1
            except csv.Error as error:
                raise UserError(
                    f"{path}, line {start} starts a row that is not valid CSV ({error}). Put "
                    'a cell that holds a quote mark in quotes, and double the mark: "say ""hi""".'
                ) from None

        yield from _under_header(cells(), str(path), layout, notes)


def xlsx_rows(path: files.PathLike, worksheet: str | None, layout: Layout, notes: Notes) -> Rows:
    import openpyxl  # Slow to import, and most files are not workbooks.

    with files.as_path(path).open("rb") as stream, _reading(path, "an xlsx workbook"):
        if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_WORKBOOK:
            raise UserError(f"{path} unzips to over {MAX_WORKBOOK:,} bytes. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if worksheet is not None:
            titles = [title for title in sheets if folded(title) == folded(worksheet)]
        else:
            fitness = {}
            for title, sheet in sheets.items():
                top = itertools.islice(_sheet_cells(sheet), HEADER_ROWS)
                fitness[title] = min(2, max((_fitness(row, layout) for row in top), default=-1))
            titles = [title for title in sheets if fitness[title] == max(fitness.values())]
        if len(titles) != 1:
            raise UserError(
                f"{path} has the sheets {', '.join(map(shown, sheets))}. "
                "Name one of them with --worksheet."
            )
        name = f"{path}, sheet {titles[0]}" if len(sheets) > 1 else str(path)
        yield from _under_header(_sheet_cells(sheets[titles[0]]), name, layout, notes)


def _sheet_cells(sheet: Any) -> Iterator[Cells]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some writers state a size that cuts rows off.
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else unescape(str(cell)).replace("\r\n", "\n") for cell in row]


def parquet_rows(path: files.PathLike) -> Rows:
    import pyarrow.parquet

    with files.as_path(path).open("rb") as stream, _reading(path, "a Parquet file"):
        batches = pyarrow.parquet.ParquetFile(stream).iter_batches(batch_size=1024)
        rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
        for number, row in enumerate(rows, 1):
            place = f"{path}, row {number}"
            if len(line := json.dumps(row, default=_plain, ensure_ascii=False)) > MAX_LINE:
                raise UserError(f"{place} is longer than {MAX_LINE:,} characters. Remove it.")
            yield place, parse_json(line, place)


def _plain(value: Any) -> str:
    """Dates, decimals and bytes as the text that JSON can hold."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


@contextlib.contextmanager
def _reading(path: files.PathLike, kind: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Damage surfaces as any of a dozen types, from zlib to XML.
        raise UserError(
            f"{path} cannot be read as {kind} ({error}). Export it again, or correct its name."
        ) from None


def _fitness(cells: Cells, layout: Layout) -> int:
    """How much like the header a row is: the number of known names in it."""
    names = layout.recognised(cells[:MAX_COLUMNS])
    return (
        len(names) + ("messages" in names) if names & {*layout.wanted, "messages", *ID_NAMES} else 0
    )


def _header_index(top: Sequence[Cells], layout: Layout) -> int:
    """The first of the rows with the most known names or, with none, the most filled cells."""
    fitness = [_fitness(cells, layout) for cells in top]
    if not any(fitness):
        fitness = [sum(bool(cell.strip()) for cell in cells) for cells in top]
    return fitness.index(max(fitness))


def _under_header(table: Iterable[Cells], name: str, layout: Layout, notes: Notes) -> Rows:
    table = iter(table)
    top = list(itertools.islice(table, HEADER_ROWS))
    if not top:
        return
    index = _header_index(top, layout)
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
        row: dict[str, Any] = dict.fromkeys(header)
        row.update(
            (column, cell) for column, cell in zip(header, cells, strict=False) if cell.strip()
        )
        for column, start in lists.items():
            if start.match(row[column] or ""):
                row[column] = parse_json(row[column], f"{place}, column {column}")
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
