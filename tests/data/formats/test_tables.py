import csv
import io

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from bpg_jax import UserError
from bpg_jax.data.containers import limits
from tests.data.data_files import assistant, brief, read, text, user

HEADER = ["prompt", "completion", "rating"]
ROWS = [
    ["Café, or bar?", 'Say "café";\nthen sit', 4.5],
    ["Code?", "007", -1],
    ["你好", "NA", 0],
    ["مرحبا 👩‍🍳", "null", 2],
]
EXPECTED = [(prompt, reply, (rating,)) for prompt, reply, rating in ROWS]


def delimited(rows, delimiter=",", lineterminator="\n"):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator=lineterminator).writerows(rows)
    return stream.getvalue()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


CLEAN = delimited([HEADER, *ROWS])
FORMS = {
    "clean": CLEAN,
    "tabs": delimited([HEADER, *ROWS], "\t"),
    "semicolons and decimal commas": delimited([HEADER, *ROWS], ";").replace("4.5", "4,5"),
    "a quoted decimal comma": CLEAN.replace("4.5", '"4,5"'),
    "a byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "Excel's sep line": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "a title": "Ratings, week 3\n\n" + CLEAN,
    "empty rows": delimited([HEADER, [], ROWS[0], ["", "", ""], *ROWS[1:], []]),
    "header case and spaces": delimited([[" Prompt", "COMPLETION ", "Rating"], *ROWS]),
    "unrated rows": delimited([HEADER, ["Hi", "Hello", ""], *ROWS, ["Bye", "Bye"]]),
    "a repeated header": delimited([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "an index column": delimited([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "a typographic minus": CLEAN.replace("-1", "−1"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_records(tmp_path, form):
    assert brief(read(text(tmp_path / "r.csv", FORMS[form]))[0]) == EXPECTED


@pytest.mark.parametrize(
    ("form", "warning"),
    [
        ("a title", "Skipped 1 row above the header (first: {}, row 1)."),
        ("unrated rows", "Skipped 2 rows with no rating (first: {}, row 2)."),
        ("a repeated header", "Skipped 1 row repeating the header (first: {}, row 3)."),
    ],
)
def test_rows_left_out_are_counted(tmp_path, form, warning):
    path = text(tmp_path / "r.csv", FORMS[form])
    assert read(path)[1] == warning.format(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,completion,rating\na,b,4,5\n", "row 2 has 4 cells under a header of 3"),
        ('prompt,completion,rating\na,b,1\nc,"d,2\ne,f,3\n', "line 3 starts a row that is not"),
        ("prompt,completion,rating\na,b,NaN\n", "row 2: the rating 'NaN' is not a number"),
        ('prompt,completion,rating\na,b,"1,250"\n', "could mark decimals or thousands"),
        ("prompt,completion,rating,rating\na,b,1,2\n", "two columns called 'rating'"),
        ("prompt,completion,Rating,RATING\na,b,1,2\n", "could be the rating"),
        ("ask,completion,rating\na,b,1\n", "'ask'.*--prompt_column=ask"),
        ("prompt,completion,mark\na,b,1\n", "'mark'.*--rating_column=mark"),
        ("prompt,completion,rating\n,b,1\n", "row 2: the prompt is empty"),
        ("prompt,completion,rating\na,b,\n", "all are empty"),
        ("prompt,completion,rating\n", "only a header"),
        ("", "It is empty"),
    ],
)
def test_a_faulty_table_names_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(text(tmp_path / "r.csv", content))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Où est l’entrée du musée ? À côté – près de la cathédrale"),
        ("utf-16", "Où est l’entrée ? 👍"),
        ("cp1251", "Когда открывается библиотека? В девять часов утра"),
        ("cp932", "図書館はいつ開きますか。九時に開きます"),
        ("utf-8", "Ã©½│─┼ª™±"),  # It looks like a mistake, and is none.
        ("utf-8", "Write charset=cp1252 for é"),
    ],
)
def test_the_encoding_is_found(tmp_path, encoding, words):
    plain = "When does it open?,At nine.,1\n" * (0 if encoding == "cp932" else 3000)
    path = text(tmp_path / "r.csv", f"prompt,completion,rating\n{plain}{words},b,1\n", encoding)
    records, warnings = read(path)
    assert brief(records)[-1] == (words, "b", (1,))
    assert ("was read as" in warnings) == encoding.startswith("cp")


def test_a_named_encoding_decides(tmp_path):
    path = text(tmp_path / "r.csv", "prompt,completion,rating\ncafé,oui,1\n", "mac_roman")
    assert read(path, encoding="mac_roman")[0][0].last_turn == "café"
    with pytest.raises(UserError, match="not all utf-8 text"):
        read(path, encoding="utf-8")


def test_texts_that_a_spreadsheet_destroyed_are_left_out_and_named(tmp_path):
    rows = [HEADER, ["a", "#NAME?", 5], ["b", "Type #NAME? here", 1], ["#REF!", "c", 4]]
    for path in (text(tmp_path / "r.csv", delimited(rows)), workbook(tmp_path / "r.xlsx", A=rows)):
        records, warnings = read(path)
        assert brief(records) == [("b", "Type #NAME? here", (1,))]
        assert f"({path}, row 2; {path}, row 4)" in warnings


def test_cells_may_hold_lists(tmp_path):
    prompt = '[{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]'
    rows = [["prompt", "completion", "ratings"], [prompt, "[laughs] Hi", "[1, 2]"]]
    records, _ = read(text(tmp_path / "r.csv", delimited(rows)))
    assert brief(records) == [("Be brief|Hi", "[laughs] Hi", (1, 2))]


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    path = workbook(tmp_path / "r.xlsx", Notes=[["Read me"]], Data=[["Title"], [], HEADER, *ROWS])
    assert brief(read(path)[0]) == EXPECTED


def test_two_sheets_with_the_columns_need_a_choice(tmp_path):
    path = workbook(tmp_path / "r.xlsx", May=[HEADER, ROWS[0]], June=[HEADER, ROWS[1]])
    with pytest.raises(UserError, match=r"'May', 'June'.*--worksheet"):
        read(path)
    assert brief(read(path, worksheet="june")[0]) == EXPECTED[1:2]


def test_a_workbook_that_unzips_too_large_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 1000)
    monkeypatch.setattr(limits, "MAX_EXPANSION", 1)
    with pytest.raises(UserError, match="unpacks to over 1,000 bytes"):
        read(workbook(tmp_path / "r.xlsx", Data=[HEADER, *ROWS]))


def test_parquet_keeps_text_and_nested_messages(tmp_path):
    path = tmp_path / "r.parquet"
    rows = [{"q": [user(p)], "completion": [assistant(c)], "rating": float(r)} for p, c, r in ROWS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    assert brief(read(path, prompt_column="q")[0]) == EXPECTED


@pytest.mark.parametrize("name", ["r.xlsx", "r.parquet"])
def test_a_damaged_binary_file_is_named(tmp_path, name):
    with pytest.raises(UserError, match=f"{name} cannot be read as"):
        read(text(tmp_path / name, CLEAN))
