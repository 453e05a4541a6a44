"""Fields that change what a record means, guesses, and small files that expand."""

import gzip
import json
import zipfile

import openpyxl
import pandas as pd
import pytest

import bpg_jax
from bpg_jax.errors import UserError
from tests.data.data_files import assistant, brief, jsonl, read, text, user

ROW = {"prompt": "Open?", "completion": "Yes.", "rating": 1}


def warnings_of(data, **flags):
    return " ".join(bpg_jax.check(data, **flags).warnings)


@pytest.mark.parametrize("field", ["status", "weight", "input", "context", "instructions"])
def test_a_telling_field_that_is_not_used_is_named(field):
    audit = bpg_jax.check([ROW | {field: "x", "colour": "red"}])
    assert f"The field {field!r} was not used" in " ".join(audit.warnings)
    assert (audit.columns_used, audit.columns_unused) == (list(ROW), [field, "colour"])
    assert "was not used" not in warnings_of([ROW | {field: ""}])


def test_alpaca_joins_instruction_and_input():
    rows = [{"instruction": "Spell.", "input": x, "output": "ok", "kto_tag": True} for x in "ab"]
    assert brief(read(rows)[0]) == [("Spell.\na", "ok", (1,)), ("Spell.\nb", "ok", (1,))]


def test_a_system_column_is_a_message_or_a_bot_and_a_flag_chooses():
    def reading(system, **columns):
        [record], notes = read([ROW | {"system": system}], **columns)
        return len(record.prompt), record.origin.model, bool(notes)

    assert reading("Be brief.") == (2, None, True)
    assert reading("Be brief.", model_column="system") == (1, "Be brief.", False)
    assert reading("bot-2") == (1, None, True)
    assert reading("bot-2", system_column="system") == (2, None, False)


def test_the_system_flag_fills_in_and_does_not_replace():
    own = ROW | {"prompt": [{"role": "system", "content": "Own."}, user("Shut?")]}
    records, notes = read([ROW, own], system="Be brief.")
    assert [row[0] for row in brief(records)] == ["Be brief.|Open?", "Own.|Shut?"]
    assert "own system message was used" in notes
    assert read([records[0].fields])[0] == records[:1]


def test_a_turn_of_weight_zero_is_context_only():
    turns = [user("a"), assistant("rude", weight=0), user("b"), assistant("kind", weight=1)]
    assert brief(read([{"messages": turns}], "replies")[0]) == [("a|rude|b", "kind", ())]


@pytest.mark.parametrize(
    ("setting", "reason", "is_logged", "finished"),
    [
        ({}, "stop", True, True),
        ({"bad_words": ["x"]}, "stop", False, True),
        ({"a_setting_of_the_future": 3}, "stop", False, True),
        ({}, "repetition", False, False),
        ({}, "a_reason_of_the_future", True, False),
    ],
)
def test_an_unknown_setting_or_reason_is_not_harmless(setting, reason, is_logged, finished):
    logprobs = {"content": [{"token": "token_id:5", "logprob": -0.5}]}
    choice = {"message": assistant("Yes"), "finish_reason": reason, "logprobs": logprobs}
    request = {"messages": [user("Open?")], "temperature": 1} | setting
    [record], notes = read([{"request": request, "response": {"choices": [choice]}, "rating": 1}])
    assert (record.logprob_source == "logged", record.finished) == (is_logged, finished)
    assert ("left top_p, top_k" in notes) == is_logged


def test_a_prompt_is_guessed_from_shared_words_only_aloud():
    pair = {"chosen": "The sky is blue.", "rejected": "The sky is green."}
    records, notes = read([pair])
    assert (records[0].last_turn, "were guessed" in notes) == ("The sky is", True)
    with pytest.raises(UserError, match="--prompt_column=problem"):
        read([pair | {"problem": "Colour?"}])
    records, notes = read([pair | {"question": "Colour?"}])
    assert (brief(records)[0], notes) == (("Colour?", "The sky is blue.", (1,)), "")


def test_replies_that_an_export_cut():
    row = {"user_query": "Why?", "ai_response": "x" * 500 + "...", "feedback_rating": "👍"}
    assert [(r.finished, len(r.completion)) for r in read([row])[0]] == [(False, 500)]
    alike = [ROW | {"completion": f"{n}".ljust(255, "x")} for n in range(6)]
    assert "exactly 255 characters" in warnings_of(alike)


def test_qualtrics_headers_and_previews_are_counted(tmp_path):
    table = (
        "StartDate,Status,ResponseId,prompt,completion,rating\nStart,Type,Response ID,p,c,r\n"
        '{},{},"{""ImportId"":""_recordId""}",{},{},{}\n-,1,R_1,a,b,5\n-,0,R_2,a,b,2\n'
    )
    records, notes = read(text(tmp_path / "q.csv", table))
    assert brief(records) == [("a", "b", (2,))]
    assert "2 rows of Qualtrics' further headers" in notes
    assert "1 row that Qualtrics marks as a preview" in notes


def test_a_stray_quote_and_a_bare_decimal_comma_are_questioned(tmp_path):
    with pytest.raises(UserError, match="opens a quote"):
        read(text(tmp_path / "r.tsv", 'prompt\tcompletion\trating\na\t"b\t1\nc\td"\t2\n'))
    table = "prompt,completion,rating,rater\na,b,1,5\nc,d,2\n"
    assert "decimal comma" in read(text(tmp_path / "r.csv", table))[1]


def test_records_under_one_of_several_keys(tmp_path):
    path = text(tmp_path / "r.json", json.dumps({"users": [{"id": 1}], "rows": [ROW]}))
    with pytest.raises(UserError, match="--records_key"):
        read(path)
    assert brief(read(path, records_key="rows")[0]) == [("Open?", "Yes.", (1,))]


def test_files_on_two_scales_are_never_pooled(tmp_path):
    def scales(*paths, **columns):
        return [(x.value, x.scale) for x in read(paths, **columns)[0][0].feedback]

    bits, stars = (jsonl(tmp_path / f"{n}.jsonl", ROW, ROW | {"rating": n}) for n in (0, 5))
    thumbs = jsonl(tmp_path / "thumbs.jsonl", ROW | {"rating": "👍"}, ROW | {"rating": "down"})
    with pytest.raises(UserError, match="--rating_scale"):
        scales(bits, stars)
    with pytest.raises(UserError, match="--rating_scale"):
        bpg_jax.check([bits, stars])
    stated = scales(bits, stars, rating_scale="0.jsonl=0-1,5.jsonl=1 to 5")
    assert stated == [(1, "0 to 1"), (0, "0 to 1"), (1, "1 to 5"), (5, "1 to 5")]
    assert scales(thumbs, stars) == [(1, "0 to 1"), (0, "0 to 1"), (1, None), (5, None)]
    with pytest.raises(UserError, match="--rating_scale has 'stars=1-5'"):
        scales(bits, stars, rating_scale="stars=1-5")
    with pytest.raises(UserError, match="given twice"):
        read([bits, bits])


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"completion": ""}, "the reply is empty"),
        ({"completion": '{"answer": "Yes."}'}, "the reply is JSON"),
        ({"prompt": ""}, "message is empty"),
        ({"finish_reason": "length"}, "were cut off"),
        ({"prompt": "[INST] Open? [/INST]"}, "template's tokens"),
        ({"completion": "Yes.<|eot_id|>"}, "template's tokens"),
    ],
)
def test_check_warns_about_the_text(change, phrase):
    assert phrase in warnings_of([ROW | change])
    assert phrase not in warnings_of([ROW])


def test_check_shows_the_first_records(bpg, tmp_path):
    rows = [ROW | {"prompt": f"Open on day {n}?"} for n in range(5)]
    first, rest = jsonl(tmp_path / "a.jsonl", *rows[:2]), jsonl(tmp_path / "b.jsonl", *rows[2:])
    result = json.loads(bpg("check", f"--data={first}", f"--data={rest}", "--json")[1])
    assert (result["ratings"], len(result["examples"])) == (5, 3)
    wanted = {"prompt": [user("Open on day 2?")], "completion": "Yes.", "ratings": [1]}
    assert wanted.items() <= result["examples"][2].items()
    assert "user       Open on day 0?" in bpg("check", f"--data={first}")[1]


def with_rows(path, xml):
    openpyxl.Workbook().save(plain := path.with_name("plain.xlsx"))
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            sheet = f"<worksheet><sheetData>{xml}</sheetData></worksheet>"
            new.writestr(name, sheet if "worksheets/" in name else old.read(name))


@pytest.mark.parametrize(
    ("name", "write", "limit"),
    [
        (
            "r.jsonl.gz",
            lambda path: path.write_bytes(gzip.compress(b" " * 40_000_000)),
            "200 times",
        ),
        (
            "r.parquet",
            lambda path: pd.DataFrame([ROW | {"prompt": "x" * 50_000}] * 1000).to_parquet(path),
            "200 times",
        ),
        ("far.xlsx", lambda path: with_rows(path, '<row r="2000000000"/>'), "1,048,576"),
        ("wide.xlsx", lambda path: with_rows(path, f"<row>{'<c/>' * 200_000}</row>"), "16,384"),
    ],
)
def test_a_small_file_that_expands_is_refused(name, write, limit, tmp_path):
    write(tmp_path / name)
    with pytest.raises(UserError, match=limit):
        read(tmp_path / name)
