"""The sheet that raters fill in. Only its item keys and ratings are taken back from it."""

import contextlib
import csv
import hashlib
import io
import re
from collections.abc import Iterator, Sequence

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import open_tables
from bpg_jax.data.containers.text import Row
from bpg_jax.data.fields.judgements import feedback_of
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.numbers import RatingParser, folded, to_name
from bpg_jax.data.notes import Notes, shown
from bpg_jax.errors import UserError
from bpg_jax.rating.blind import (
    CUT_MARK,
    WITHOUT_HISTORY,
    Answer,
    Item,
    Scale,
    former_keys,
    transcript,
)
from bpg_jax.terminal import log, printable

SUFFIXES = (".xlsx", ".csv", ".tsv")
MAX_CELL = 32_000  # Excel's limit is 32,767 UTF-16 units.
MAX_ROWS = 1_000_000

_WIDTHS = {"item": 22, "prompt": 60, "reply": 60, "rating": 9, "scale": 26, "rater": 14}
_WIDTHS["rubric"] = 60
_TERMS = re.compile(r"(from \S+ \(worst\) to \S+ \(best\))(?:, rubric (\w{8}))?")
# Wherever a spreadsheet might start a cell, whichever separator it takes the file to have.
_FORMULA = re.compile(r'(^|[;\t\n])(?=[ "]*[-+=@－＋＝＠])')
_XML_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")


def write_sheet(path: files.Path, items: Sequence[Item], scale: Scale, rubric: str) -> None:
    if len(items) > MAX_ROWS:
        raise UserError(f"A sheet holds {MAX_ROWS:,} replies at most. Split --data.")
    if len(rubric) > MAX_CELL // 2:
        raise UserError(f"A sheet holds a rubric of {MAX_CELL // 2:,} characters. Shorten it.")
    # Every row names its terms, since any row may be deleted.
    terms = f"{scale}, rubric {_mark(rubric)}" if rubric else str(scale)
    rows = [list(_WIDTHS), *(_row(item, terms) for item in items)]
    rows[1][-1] = _visible(rubric)
    rows = rows if rubric else [row[:-1] for row in rows]
    suffix = path.suffix.lower()
    content = _workbook(rows, scale) if suffix == ".xlsx" else _delimited(rows, suffix)
    with files.replacing(path) as scratch:
        scratch.write_bytes(content)


def _mark(rubric: str) -> str:
    return hashlib.blake2b(rubric.encode(errors="replace"), digest_size=4).hexdigest()


def _row(item: Item, terms: str) -> list[str]:
    prompt, reply = _visible(transcript(item.prompt)), _visible(item.shown)
    if len(reply.encode("utf-16")) // 2 > MAX_CELL:
        raise UserError(
            f"{item.records[0].place}: the reply is over a cell's limit of {MAX_CELL:,} "
            "characters. Remove it, or rate in the terminal with --out=rated.jsonl."
        )
    if len(prompt) > MAX_CELL // 2:
        prompt = "…" + prompt[-MAX_CELL // 2 :]
    return [item.key, prompt, reply, "", terms, "", ""]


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
    for cell, width in zip(sheet[1], _WIDTHS.values(), strict=False):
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
    path: files.PathLike, items: Sequence[Item], scale: Scale, rubric: str, columns: Columns
) -> Iterator[tuple[str, Answer]]:
    """Each rated row's item key and answer. Rows may have been sorted, removed or left blank.

    Of `columns`, the encoding, the worksheet and the rating words apply.
    """
    by_key = {key: item for item in items for key in former_keys(item.records[0])}
    by_key |= {item.key: item for item in items}
    firsts: dict[tuple[str, str], str] = {}
    for place, row, answer in _answers(path, scale, columns):
        if (item := by_key.get(key := to_name(row["conversation_id"]) or "")) is None:
            raise UserError(
                f"{place}: the item {shown(key)} is not among the replies in --data. "
                "Give the same --data files as when the sheet was written, and leave its `item` "
                f"column as it was. {WITHOUT_HISTORY}"
            )
        if not _is_unchanged(cell := f"{row['completion'] or ''}", item):
            if any(_gist(cell) == _gist(other.reply) for other in items):
                raise UserError(
                    f"{place}: the reply belongs to another item, as when some columns are sorted "
                    "without the rest. Undo that, or fill in a new sheet."
                )
            raise UserError(
                f"{place}: the reply was rewritten, so its rating may not be of the original, "
                f"{shown(item.reply)}. Restore the text, or clear the rating."
            )
        if (first := firsts.setdefault((item.key, folded(answer.rater or "")), place)) != place:
            raise UserError(
                f"{place} rates the same item as {first}. Remove one, or, if two people rated it, "
                "name each in the `rater` column."
            )
        _check_terms(f"{row.get('scale') or ''}", scale, rubric, place)
        scale.check([answer.rating], place)
        yield item.key, answer
    if not firsts:
        raise UserError(f"{path} has no ratings. Fill in its `rating` column, and save it.")


def _check_terms(cell: str, scale: Scale, rubric: str, place: str) -> None:
    """A sheet that names no rubric was filled in under instructions that were given elsewhere."""
    if not (stated := _TERMS.fullmatch(cell.strip())):
        return
    if stated[1] != str(scale):
        raise UserError(
            f"{place} was rated {stated[1]}, not {scale}. Give that with --worst and --best or, "
            "if the raters were told otherwise, clear the sheet's `scale` column."
        )
    if stated[2] and stated[2] != _mark(rubric):
        raise UserError(
            f"{place} was rated under {'another' if rubric else 'a'} rubric. Give the --rubric "
            "that the sheet was written with, or fill in a new sheet."
        )


def _answers(
    path: files.PathLike, scale: Scale, columns: Columns
) -> Iterator[tuple[str, Row, Answer]]:
    kept = {name: getattr(columns, name) for name in ("encoding", "worksheet")}
    layout = Layout(Columns(completion_column="reply", conversation_column="item", **kept))
    parse, notes = RatingParser(columns.rating_words, scale=(scale.worst, scale.best)), Notes()
    with contextlib.ExitStack() as stack:
        try:
            [table] = open_tables(path, layout, stack)
            rows = [(place, layout.unfold(row)[0][1]) for place, row in table.rows(notes)]
        except UserError as error:
            raise UserError(str(error).replace("--encoding", "--sheet_encoding")) from None
    parse.decimal_comma = table.decimal_comma
    for warning in notes.warnings():
        log.warning("%s", warning)
    for place, row in rows:
        for name in ("conversation_id", "completion", "rating"):
            if name not in row:
                raise UserError(f"{path} has no {layout.wanted[name]!r}. Restore the header.")
        try:
            given = feedback_of({name: row.get(name) for name in ("rating", "rater")}, parse)
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        if given:
            yield place, row, Answer(given[0].value, given[0].rater)


def _is_unchanged(cell: str, item: Item) -> bool:
    """Spreadsheets may reformat numbers, and write "?" for what their encoding lacks."""
    found = _gist(cell)
    if not found or not any(char.isalpha() for char in item.reply):
        return not any(char.isalpha() for char in found) or bool(re.search(r"\d", found))
    for wanted in map(_gist, (item.reply, item.records[0].completion or "")):
        is_lossy = "?" in cell and found.encode("ascii", "ignore") == wanted.encode(
            "ascii", "ignore"
        )
        if found == wanted or is_lossy:
            return True
    return False


def _gist(text: str) -> str:
    plain = _visible(text).strip().removesuffix(CUT_MARK.strip()).casefold()
    return "".join(char for char in plain if char.isalnum())
