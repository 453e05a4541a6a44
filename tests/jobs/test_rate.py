import io
import json

import openpyxl
import pytest

import bpg_jax
from bpg_jax.data.columns import Columns
from bpg_jax.data.reading import read_rated
from tests.evaluation.logs import (
    HOSTILE,
    fill_sheet,
    read_lines,
    read_table,
    write_lines,
    write_table,
)

LABELS = {"scale": "0 to 2", "labelled_by": "person", "wave": 1}


def replies(model, texts):
    logged = {"model": model, "token_ids": [5, 1], "logprobs": [-0.1234567890123, -2.5]}
    return [{"prompt": f"ask {n}", "completion": text, **logged} for n, text in enumerate(texts)]


@pytest.fixture
def data(tmp_path):
    """Two models' replies to 8 prompts. They agree on the last."""
    old = replies("alpha", [f"meh {letter}" for letter in "abcdefg"] + ["same"])
    new = replies("omega", [f"très bien {letter}" for letter in "abcdefg"] + ["same"])
    return [write_lines(tmp_path / "old.jsonl", old), write_lines(tmp_path / "new.jsonl", new)]


@pytest.fixture
def sheet(data, tmp_path):
    bpg_jax.rate(data, path := tmp_path / "sheet.csv")
    fill_sheet(path, lambda row: 2 if "bien" in row["reply"] else 0.5)
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "rated.jsonl"


@pytest.fixture
def typing(monkeypatch):
    return lambda text: monkeypatch.setattr("sys.stdin", io.StringIO(text))


def test_the_sheet_is_shuffled_and_names_no_model(data, sheet):
    rows = read_table(sheet)
    assert len(rows) == 15
    assert not any(name in sheet.read_text() for name in ("alpha", "omega", "old", "new"))
    firsts = {row["prompt"]: row["reply"][:3] for row in rows[::-1]}
    assert set(firsts.values()) == {"meh", "trè", "sam"}
    assert list(firsts) not in (sorted(firsts), sorted(firsts)[::-1])


def test_a_sheet_comes_back_as_records_for_train_and_compare(bpg, data, sheet, out):
    flags = [f"--data={path}" for path in data]
    status, printed, _ = bpg("rate", *flags, f"--sheet={sheet}", f"--out={out}", "--json")
    given = [row for path in data for row in read_lines(path)]
    assert status == 0
    assert read_lines(out) == [
        r | {"rating": 2 if "bien" in r["completion"] else 0.5, "blinded_by": "bpg"} | LABELS
        for r in given
    ]
    result = bpg_jax.compare(*json.loads(printed)["parts"])
    assert (result.verdict, result.difference) == ("better", 1.5 * 7 / 8)


def test_one_file_of_two_models_is_split_by_model(data, sheet, out, tmp_path):
    both = write_lines(tmp_path / "both.jsonl", [row for path in data for row in read_lines(path)])
    parts = bpg_jax.rate(both, out, sheets=sheet).parts
    assert parts == (f"{tmp_path}/rated.alpha.jsonl", f"{tmp_path}/rated.omega.jsonl")


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
def test_hostile_text_stays_text_and_returns_unchanged(tmp_path, out, suffix):
    rows = [{"prompt": text or "-", "completion": text} for text in HOSTILE]
    data, sheet = write_lines(tmp_path / "data.jsonl", rows), tmp_path / f"sheet{suffix}"
    bpg_jax.rate(data, sheet)
    cells = [cell for row in read_table(sheet) for cell in row.values()]
    assert not any("\x1b" in cell for cell in cells)
    if suffix == ".xlsx":
        written = [cell for row in openpyxl.load_workbook(sheet).active for cell in row]
        assert {cell.data_type for cell in written if cell.value} == {"s"}
        assert "=SUM(A1)" in cells
    else:
        assert {"'=SUM(A1)", "'+1 or -1;' =2*3\n'@home\\r\n'- a list"} <= set(cells)
    fill_sheet(sheet, lambda row: 1)
    bpg_jax.rate(data, out, sheets=sheet)
    assert read_lines(out) == [row | {"rating": 1} | LABELS for row in rows]  # One bot: not blind.


def test_a_sheet_as_a_european_spreadsheet_saves_it(data, sheet, out):
    rows = sorted(read_table(sheet), key=lambda row: row["reply"])
    rows = [{k.upper(): v.replace("0.5", "0,5") for k, v in row.items()} for row in rows]
    rows[0]["RATING"] = ""
    write_table(sheet, rows, delimiter=";", encoding="cp1252", title="Round one\r\n\r\n")
    with pytest.raises(bpg_jax.UserError, match="--sheet_encoding=cp1252"):
        bpg_jax.rate(data, out, sheets=sheet, sheet_encoding="utf-8")
    assert bpg_jax.rate(data, out, sheets=sheet).rated == 14
    assert [row["rating"] for row in read_lines(out)] == [0.5] * 7 + [2] * 7 + [0.5]


def test_two_raters_sheets_give_two_ratings_a_reply(data, sheet, out, tmp_path):
    rows = [row | {"rating": 1, "rater": "second"} for row in read_table(sheet)]
    bpg_jax.rate(data, out, sheets=[sheet, write_table(tmp_path / "other.csv", rows)])
    first = read_rated(out)[0]
    assert (first.ratings, first.raters) == ((0.5, 1), ("sheet.csv", "second"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [rows[0] | {"rating": 22}], "row 2: the rating 22 is not on the scale"),
        (lambda rows: [rows[0] | {"item": "item-0"}], "row 2: the item 'item-0' is not among"),
        (lambda rows: [rows[0] | {"item": rows[1]["item"]}], "belongs to another item"),
        (
            lambda rows: [rows[0] | {"scale": "from 0 (worst) to 1 (best)"}],
            "was rated from 0 .* to 1",
        ),
        (lambda rows: [rows[0] | {"rating": ""}], "has no ratings"),
        (lambda rows: [dict(list(rows[0].items())[1:])], "has no 'item'.*Restore the header"),
    ],
)
def test_a_spoilt_sheet_is_refused(data, sheet, out, change, message):
    write_table(sheet, change(read_table(sheet)))
    with pytest.raises(bpg_jax.UserError, match=message):
        bpg_jax.rate(data, out, sheets=sheet)
    assert not out.exists()


def test_the_terminal_saves_each_answer_before_the_next_question(data, out, monkeypatch):
    saved = []

    class Rater:
        def readline(self):
            saved.append({row["completion"] for row in read_lines(out)} if out.exists() else set())
            if len(saved) == 4:
                raise KeyboardInterrupt
            return "1\n"

    monkeypatch.setattr("sys.stdin", Rater())
    assert bpg_jax.rate(data, out).rated == 3
    assert list(map(len, saved)) == [0, 1, 2, 3]


def test_the_terminal_resumes_and_asks_again_after_a_slip(data, out, typing, capsys):
    typing("2\n7\nnan\n\n1,5\ns\nq\n0\n")
    assert bpg_jax.rate(data, out).rated == 2
    out.write_text(out.read_text().rstrip())
    capsys.readouterr()
    typing("0\n" * 99)
    assert bpg_jax.rate(data, out, seed=1).rated == 15
    assert capsys.readouterr().err.count("REPLY") == 13
    records = read_rated(out)
    assert [record.ratings for record in records[:3]] == [(2,), (1.5,), (0,)]
    assert {record.logprobs for record in records} == {(-0.1234567890123, -2.5)}


def test_a_second_rater_adds_to_the_same_file(data, out, typing):
    for name, answer in (("first", "0\n"), ("second", "2\n")):
        typing(answer * 15)
        parts = bpg_jax.rate(data, out, rater=name).parts
    assert {(r.ratings, r.raters) for r in read_rated(parts[0])} == {((0, 2), ("first", "second"))}


def test_answers_in_the_terminal_belong_to_their_rubric_and_scale(data, out, typing, capsys):
    typing("2\nq\n1\nq\n0\n")
    bpg_jax.rate(data, out, rater="ana", rubric="Be kind.", criterion="tone")
    for other, message in (({"rubric": "Be brief."}, "another rubric"), ({"best": 5}, "0 to 2")):
        with pytest.raises(bpg_jax.UserError, match=message):
            bpg_jax.rate(data, out, **other)
    assert bpg_jax.rate(data, out, rater="Ana").rated == 2  # The rubric is remembered.
    assert capsys.readouterr().err.count("Be kind.") == 2
    labels = {(row["rater"], row["rubric"], row["criterion"]) for row in read_lines(out)}
    assert labels == {("ana", "Be kind.", "tone")}
    assert bpg_jax.rate(data, out, rubric="Be brief.", overwrite=True).rated == 1
    assert {(row["rating"], row["rubric"]) for row in read_lines(out)} == {(0, "Be brief.")}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_sheet_shows_its_rubric_and_belongs_to_it(data, out, tmp_path, suffix):
    bpg_jax.rate(data, sheet := tmp_path / f"sheet{suffix}", rubric="Be kind.\r\nAnd true.")
    assert read_table(sheet)[0]["rubric"] == "Be kind.\nAnd true."
    fill_sheet(sheet, lambda row: 1)
    for rubric, message in ((None, "under a rubric"), ("Be brief.", "under another rubric")):
        with pytest.raises(bpg_jax.UserError, match=message):
            bpg_jax.rate(data, out, sheets=sheet, rubric=rubric)
    bpg_jax.rate(data, out, sheets=sheet, rubric="Be kind.\nAnd true.")
    assert {row["rubric"] for row in read_lines(out)} == {"Be kind.\nAnd true."}


@pytest.mark.parametrize(("flags", "longest"), [({}, 5), ({"turn_column": ""}, 1)])
def test_a_table_of_turns_resumes_with_or_without_history(out, typing, flags, longest):
    rows = [
        {"conversation_id": "c", "turn": n, "prompt": f"ask {n}", "completion": f"say {n}"}
        for n in (1, 2, 3)
    ]
    for rated in (1, 2, 3):
        typing("1\n")
        assert bpg_jax.rate(rows, out, **flags).rated == rated
    assert max(len(record.prompt) for record in read_rated(out, Columns(**flags))) == longest


def test_an_emptied_file_does_not_empty_the_files_for_compare(data, out, typing):
    typing("1\n" * 99)
    parts = bpg_jax.rate(data, out).parts
    out.write_text("")
    with pytest.raises(bpg_jax.UserError, match="holds 8 answers that"):
        bpg_jax.rate(data, out)
    assert len(read_rated(parts[0])) == 8


def test_the_terminal_shows_hostile_text_as_text(tmp_path, out, typing, capsys):
    rows = [{"prompt": text or "-", "completion": text} for text in HOSTILE]
    typing("1\n" * 99)
    bpg_jax.rate(write_lines(tmp_path / "data.jsonl", rows), out)
    shown = capsys.readouterr().err
    assert r"\x1b[2J" in shown
    assert not set(shown) & set("\x1b\x07\r\u202e")
    assert sorted(row["completion"] for row in read_lines(out)) == sorted(HOSTILE)


def test_no_other_work_is_overwritten(data, sheet, out, typing):
    typing("1\n" * 99)
    write_lines(out, [{"prompt": "other", "completion": "work", "rating": 1}])
    before = [path.read_bytes() for path in (*data, sheet, out)]
    for target, options, message in [
        (sheet, {}, "already exists"),
        (out, {"sheets": sheet}, "already exists"),
        (out, {}, "not an answer about these replies"),
        (data[0], {"overwrite": True}, "replace an input"),
    ]:
        with pytest.raises(bpg_jax.UserError, match=message):
            bpg_jax.rate(data, target, **options)
    assert [path.read_bytes() for path in (*data, sheet, out)] == before


def test_a_reply_too_long_for_a_cell_is_refused(tmp_path):
    data = write_lines(tmp_path / "data.jsonl", replies("alpha", ["x" * 40_000]))
    with pytest.raises(bpg_jax.UserError, match="line 1: the reply is over a cell's limit"):
        bpg_jax.rate(data, tmp_path / "sheet.xlsx")
