"""Each remedy that a message gives, followed."""

import csv
import json
import re

import openpyxl
import pytest

import bpg_jax
from bpg_jax import UserError
from bpg_jax.data.reading import read_rated
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.models.folder import load_model
from tests.conftest import TINY
from tests.data.data_files import assistant, jsonl, text, user
from tests.models.huggingface_folders import write_model
from tests.support import lines

PAIR = '{"problem": "Q", "chosen": "a b", "rejected": "a c"}'


@pytest.mark.parametrize(
    ("name", "content", "encoding", "value", "ratings"),
    [
        ("r.csv", "ask,completion,rating\na,b,1\n", "utf-8", "ask", 1),
        ("r.csv", "prompt,said,rating\na,b,1\n", "utf-8", "said", 1),
        ("r.csv", "prompt,completion,mark\na,b,1\n", "utf-8", "mark", 1),
        ("r.csv", "prompt,completion,label\na,b,4\n", "utf-8", None, 1),
        ("r.csv", "prompt,completion,rating\né,b,1\n", "cp1252", "cp1252", 1),
        ("r.csv", "prompt,completion,rating\na,b,fine\n", "utf-8", "fine=1", 1),
        ("r.jsonl", PAIR, "utf-8", None, 1),
        (
            "r.json",
            f'{{"a": [{{}}], "b": [{PAIR.replace("problem", "prompt")}]}}',
            "utf-8",
            "b",
            1,
        ),
    ],
)
def test_the_flag_that_check_names_reads_the_file(
    name, content, encoding, value, ratings, tmp_path, bpg
):
    data = f"--data={text(tmp_path / name, content, encoding)}"
    said = "".join(bpg("check", data)[1:])
    named = re.findall(r"--(\w+)(?:=(\w+))?", said[re.search("error:|warning:", said).start() :])
    flag, given = next(x for x in named if "fine" not in content or x[0] == "rating_words")
    status, output, _ = bpg("check", data, f"--{flag}={value or given}", "--json")
    audit = json.loads(output)
    assert (status, audit["ratings"] + audit["comparisons"]) == (0, ratings)


def test_long_replies_and_prompts_train_with_the_flags_named(tmp_path, caplog):
    model = write_model(tmp_path / "model")
    rows = [{"prompt": f"{n} " + "q" * 40, "completion": "a" * 40, "rating": n} for n in range(2)]
    settings = {"folds": 1, "epochs": 1, "max_prompt_tokens": 32}
    with pytest.raises(UserError, match="Raise --max_reply_tokens"):
        bpg_jax.train(model, rows, tmp_path / "out", max_reply_tokens=8, **settings)
    assert (
        bpg_jax.train(model, rows, tmp_path / "out", max_reply_tokens=48, **settings).replies == 2
    )
    for job in (bpg_jax.sample, bpg_jax.score):
        caplog.clear()
        job(tmp_path / "out", rows)
        assert "Cut 2 prompts" in caplog.text
    audit = bpg_jax.check(rows, tmp_path / "out", max_prompt_tokens=64)
    assert audit.long_prompts == 0
    assert audit.examples[0]["templated"].endswith("<|open|>assistant\n" + "a" * 40 + "<|close|>")


def test_a_greeting_trains_and_comes_back_from_its_sheet(tmp_path):
    rows = [{"messages": [assistant("Welcome!"), user("Two?"), assistant("Yes.")]}]
    assert bpg_jax.pretrain(rows, tmp_path / "bot", TINY, steps=1).replies == 2
    filled = sheet(tmp_path, rows, lambda table: [row.update(rating="1") for row in table])
    assert bpg_jax.rate(rows, tmp_path / "r.jsonl", sheets=filled).rated == 2


def test_raw_logprobs_are_set_aside_until_a_behaviour_model_recomputes_them(
    tiny_model, rated_log, tmp_path, caplog
):
    raw = [
        row | {"temperature": 0.5, "model": "served", "tokenizer": None} for row in lines(rated_log)
    ]
    audit = bpg_jax.check(raw, tiny_model)
    assert (audit.behaviour, "--behaviour_model" in audit.warnings[-1]) == (
        {"starting_model": 400},
        True,
    )
    result = bpg_jax.train(tiny_model, raw, tmp_path, behaviour_model=tiny_model, folds=1, epochs=1)
    assert result.behaviour == {"behaviour_model": 400}


def test_score_by_the_starting_model_leaves_a_guess_a_guess(tiny_model, trained_on_log, bare_log):
    scored = bpg_jax.score(tiny_model, bare_log)
    assert bpg_jax.check(scored, tiny_model).behaviour == {"starting_model": 400}
    assert bpg_jax.check(scored, trained_on_log).behaviour == {"behaviour_model": 400}


def test_drift_is_a_fault_where_the_server_chose_settings(tiny_model, rated_log):
    model = load_model(tiny_model)
    scores = score_examples(model, encode_for(model, read_rated(rated_log)))
    rows = [
        row | {"logprobs": (0.3 * x).tolist(), "model": "served", "tokenizer": None}
        for row, x in zip(lines(rated_log), scores, strict=True)
    ]
    for left, source in ((None, "logged"), (["top_k"], "starting_model")):
        audit = bpg_jax.check([row | {"left_to_server": left} for row in rows], tiny_model)
        assert (audit.behaviour, "not this model's" in audit.warnings[-1]) == ({source: 400}, True)


def test_later_turns_of_a_trained_conversation_are_seen(tiny_model, trained_on_log, rated_log):
    first = lines(rated_log)[0]
    later = first | {"prompt": [user(first["prompt"]), assistant("no"), user("why")]}
    assert bpg_jax.evaluate(trained_on_log, tiny_model, [later]).left_out == {"seen": 1}


def sheet(folder, rows, edit):
    path = folder / "sheet.csv"
    bpg_jax.rate(rows, path, overwrite=True)
    with path.open(encoding="utf-8-sig", newline="") as stream:
        table = list(csv.DictReader(stream))
    edit(table)
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(table[0]))
        writer.writeheader()
        writer.writerows(table)
    return path


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda table: table[0].update(rating="2", reply="We open at 10."), "rewritten"),
        (lambda table: table[0].update(rating="yes"), "any number from 0 to 2"),
        (lambda table: table.append(table[0]) or table[0].update(rating="1"), "the same item"),
    ],
)
def test_a_sheet_is_questioned(edit, complaint, tmp_path):
    rows = [{"prompt": "When?", "completion": "We open at 9."}]
    with pytest.raises(UserError, match=complaint):
        bpg_jax.rate(rows, tmp_path / "r.jsonl", sheets=sheet(tmp_path, rows, edit))


def test_raters_see_a_cut_and_the_named_worksheet_is_read(tmp_path):
    data = jsonl(
        tmp_path / "d.jsonl", {"prompt": "When?", "completion": "At", "finish_reason": "length"}
    )
    bpg_jax.rate(data, path := tmp_path / "sheet.xlsx")
    book = openpyxl.load_workbook(path)
    assert book.active["C2"].value == "At [cut off]"
    second = book.copy_worksheet(book.active)
    second.title, second["D2"], book.active["D2"] = "Second", 2, 0
    book.save(path)
    with pytest.raises(UserError, match="--worksheet"):
        bpg_jax.rate(data, tmp_path / "r.jsonl", sheets=path)
    bpg_jax.rate(data, tmp_path / "r.jsonl", sheets=path, worksheet="second")
    assert lines(tmp_path / "r.jsonl")[0]["rating"] == 2
