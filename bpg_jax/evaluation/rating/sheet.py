"""The sheet that raters fill in. Only its item keys and ratings are taken back from it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.notes import shown
from bpg_jax.data.reading import read_records
from bpg_jax.errors import UserError
from bpg_jax.evaluation.rating.blind import Answer, Item, Scale, transcript
from bpg_jax.terminal import printable

SUFFIXES = (".xlsx", ".csv", ".tsv")
MAX_CELL = 32_000  # Excel's limit is 32,767 UTF-16 units.
MAX_ROWS = 1_000_000

_WIDTHS = {"item": 22, "prompt": 60, "reply": 60, "rating": 9, "scale": 26, "rater": 14}
# Wherever a spreadsheet might start a cell, whichever separator it takes the file to have.
_FORMULA = re.compile(r'(^|[;\t\n])(?=[ "]*[-+=@－＋＝＠])')
_XML_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")


def write_sheet(path: files.Path, items: Sequence[Item], scale: Scale) -> None:
    if len(items) > MAX_ROWS:
        raise UserError(f"A sheet holds {MAX_ROWS:,} replies at most. Split --data.")
    rows = [list(_WIDTHS), *(_row(item, scale) for item in items)]
    suffix = path.suffix.lower()
    content = _workbook(rows, scale) if suffix == ".xlsx" else _delimited(rows, suffix)
    with files.replacing(path) as scratch:
        scratch.write_bytes(content)


def _row(item: Item, scale: Scale) -> list[str]:
    prompt, reply = _visible(transcript(item.prompt)), _visible(item.reply)
    if len(reply.encode("utf-16")) // 2 > MAX_CELL:
        raise UserError(
            f"{item.records[0].place}: the reply is over a cell's limit of {MAX_CELL:,} "
            "characters. Remove it, or rate in the terminal with --out=rated.jsonl."
        )
    if len(prompt) > MAX_CELL // 2:
        prompt = "…" + prompt[-MAX_CELL // 2 :]
    return [item.key, prompt, reply, "", str(scale), ""]


def _visible(text: str) -> str:
    return printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")  # Not XML.


def _disarmed(text: str) -> str:
    return _FORMULA.sub(r"\1'", text)


def _delimited(rows: list[list[str]], suffix: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, "excel-tab" if suffix == ".tsv" else "excel", quoting=csv.QUOTE_ALL)
    writer.writerows([_disarmed(cell) for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel takes it for ANSI.


def _workbook(rows: list[list[str]], scale: Scale) -> bytes:
    import openpyxl  # Slow to import, and the terminal does not need it.
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

    book = openpyxl.Workbook()
    sheet, wrapped = book.active, Alignment(wrap_text=True, vertical="top")
    for number, row in enumerate(rows, 1):
        for column, text in enumerate(row, 1):
            cell = sheet.cell(number, column, _XML_ESCAPE.sub("_x005F_", text) or None)
            cell.alignment = wrapped
            if text:  # Text now, and still text after someone edits the cell.
                cell.data_type, cell.quotePrefix = "s", True
    for cell, width in zip(sheet[1], _WIDTHS.values(), strict=True):
        cell.font = Font(bold=True)
        sheet.column_dimensions[cell.column_letter].width = width
    sheet.title, sheet.freeze_panes = "ratings", "A2"
    rule = DataValidation(
        type="decimal",
        formula1=scale.worst,
        formula2=scale.best,
        allow_blank=True,
        showErrorMessage=True,
        error=f"Give a number {scale}.",
        sqref=f"D2:D{len(rows)}",
    )
    sheet.add_data_validation(rule)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def read_sheet(
    path: files.PathLike, items: Sequence[Item], scale: Scale, *, encoding: str, words: str | None
) -> Iterator[tuple[str, Answer]]:
    """Each rated row's item key and answer. Rows may have been sorted, removed or left blank."""
    columns = Columns(
        completion_column="reply", conversation_column="item", encoding=encoding, rating_words=words
    )
    try:
        rows = read_records(path, columns)
    except UserError as error:
        message = str(error).replace("--encoding", "--sheet_encoding")
        raise UserError(
            re.sub(r"Name the right one with --\w+", "Restore the header", message)
        ) from None
    if not any(row.ratings for row in rows):
        raise UserError(f"{path} has no ratings. Fill in its `rating` column, and save it.")
    replies = {item.key: _gist(item.reply) for item in items}
    known = set(replies.values()) - {""}
    for row in rows:
        if not row.ratings:
            continue
        if (key := row.conversation) is None or key not in replies:
            raise UserError(
                f"{row.place}: the item {shown(key or '')} is not among the replies in --data. "
                "Give the same --data files as when the sheet was written, and leave its `item` "
                "column as it was."
            )
        if (gist := _gist(row.completion or "")) != replies[key] and gist in known:
            raise UserError(
                f"{row.place}: the reply belongs to another item, as when some columns are sorted "
                "without the rest. Undo that, or fill in a new sheet."
            )
        scale.check(row)
        raters = row.raters or [None] * len(row.ratings)
        yield from ((key, Answer(*answer)) for answer in zip(row.ratings, raters, strict=True))


def _gist(text: str) -> str:
    """The letters, which outlast a spreadsheet's reformatting. A lossy encoding leaves a "?"."""
    return "".join(char for char in _visible(text) if char.isalpha() or char == "?")
