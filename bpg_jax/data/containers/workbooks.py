"""A sheet of an xlsx workbook as rows."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from xml.parsers import expat

from bpg_jax.data.containers.header import Cells, fitness, under_header
from bpg_jax.data.containers.limits import HEADER_ROWS, Allowance, unpacking
from bpg_jax.data.containers.text import Rows
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.numbers import folded
from bpg_jax.data.notes import Notes, shown
from bpg_jax.errors import UserError

SUFFIXES = (".xlsx", ".xlsm")
MAX_ROWS, MAX_CELLS = 1_048_576, 16_384  # Excel's own limits, on a sheet and on a row.
_XML_PER_ROW = 8 * MAX_CELLS  # Elements. openpyxl holds all of a row's at once.


def workbook_rows(stream: IO[bytes], name: str, size: int, layout: Layout, notes: Notes) -> Rows:
    import openpyxl  # Slow to import, and most files are not workbooks.

    with unpacking(name, "an xlsx workbook"):
        _refuse_oversized(stream, name, size)
        with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheets, allowance = {x.title: x for x in book.worksheets}, Allowance(name, size)
        if (wanted := layout.columns.worksheet) is not None:
            titles = [title for title in sheets if folded(title) == folded(wanted)]
        else:
            fits = {}
            for title, sheet in sheets.items():
                top = itertools.islice(_cells(sheet, allowance), HEADER_ROWS)
                fits[title] = min(2, max((fitness(row, layout) for row in top), default=-1))
            titles = [title for title in sheets if fits[title] == max(fits.values())]
        if len(titles) != 1:
            raise UserError(
                f"{name} has the sheets {', '.join(map(shown, sheets))}. "
                "Name one of them with --worksheet."
            )
        place = f"{name}, sheet {titles[0]}" if len(sheets) > 1 else name
        yield from under_header(_cells(sheets[titles[0]], allowance), place, layout, notes)


def _cells(sheet: Any, allowance: Allowance) -> Iterator[Cells]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some writers state a size that cuts rows off.
    for row in sheet.iter_rows(values_only=True):
        cells = ["" if x is None else unescape(str(x)).replace("\r\n", "\n") for x in row]
        allowance.spend(len(cells) + sum(map(len, cells)))  # Cells may share one long text.
        yield cells


def _refuse_oversized(stream: IO[bytes], name: str, size: int) -> None:
    """A quick pass over the XML, since openpyxl believes whatever sizes a file states."""
    elements = None  # In the row that is open.

    def opened(tag: str, attributes: dict[str, str]) -> None:
        nonlocal elements
        if tag.rpartition(":")[2] == "row":
            elements = 0
            if float(attributes.get("r", 0)) > MAX_ROWS:
                raise UserError(f"{name} has a row past the limit of {MAX_ROWS:,}. Remove it.")
        elif elements is not None and (elements := elements + 1) > _XML_PER_ROW:
            raise UserError(f"{name} has a row past the limit of {MAX_CELLS:,} cells. Remove it.")

    with contextlib.closing(zipfile.ZipFile(stream)) as archive:
        Allowance(name, size).spend(sum(part.file_size for part in archive.infolist()))
        for part in (x for x in archive.infolist() if x.filename.endswith(".xml")):
            elements, parser = None, expat.ParserCreate()
            parser.StartElementHandler = opened
            with archive.open(part) as xml:
                parser.ParseFile(xml)
