"""Runs the commands of docs/guide.md and the example of docs/python.md, with a tiny model."""

import io
import itertools
import pathlib
import re
import shlex
import shutil

from experiments.study.panel import Collecting, request, task_on
from tests.conftest import DISHES, TINY
from tests.evaluation.logs import read_lines, write_lines, write_table

GUIDE = pathlib.Path(__file__).parents[1] / "docs" / "guide.md"
# The shared model's sizes, so that the other tests' compiled programs serve here too.
SMALLER = {
    "pretrain": [f"--{name}={value}" for name, value in vars(TINY).items() if value is not None],
    "train": ["--epochs=2", "--rounds=2"],
}


def commands():
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    return "".join(blocks).replace("\\\n", "").splitlines()


def test_the_guide_runs_to_a_second_round(bpg, conversations, rated_log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("0\n1\n2\n" * 64))
    shutil.copy(conversations, "conversations.jsonl")
    names = {"question": "prompt", "answer": "completion", "score": "rating"}
    logs = [{new: row[old] for new, old in names.items()} for row in read_lines(rated_log)]
    write_table(tmp_path / "logs.csv", logs)
    prompts = [{"prompt": f"table {100 + number} wants pie"} for number in range(64)]
    write_lines(tmp_path / "new_prompts.jsonl", prompts)

    printed, ratings = {}, itertools.cycle([0, 1, 2])
    for line in commands():
        _, name, *flags = shlex.split(line)
        if name == "collect":
            server = Collecting(*flags, "--overlap=0")
            for link in (server.links["ana"], server.links["ben"]):
                while task := task_on(request(link)[1]):
                    request(link, {"task": task, "answer": next(ratings)})
            assert "Next: bpg compare" in server.stop()
            continue
        status, printed[name], errors = bpg(name, *flags, *SMALLER.get(name, []))
        assert status == 0, f"{line}\n{errors}"

    assert "64 replies in 64 conversations" in printed["evaluate"]
    assert "64 pairs" in printed["compare"]
    assert "192 ratings" in printed["train"]
    assert "logged log-probs for 64" in printed["train"]
    sampled = {row["sample_id"]: row for row in read_lines(tmp_path / "sampled.jsonl")}
    for row in read_lines(tmp_path / "later.jsonl"):
        assert row == sampled[row["sample_id"]] | {"rating": row["rating"]}


def test_the_notebook_example_reaches_a_verdict(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model, "bot")
    asked = [f"table {table} wants {dish}" for table in range(20) for dish in DISHES]
    write_table(tmp_path / "questions.csv", [{"prompt": prompt} for prompt in asked])
    page = GUIDE.with_name("python.md").read_text(encoding="utf-8")
    example, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {}
    exec(example.replace("prompts=known", "prompts=known, rounds=6"), names)
    assert (names["verdict"].verdict, "model-labelled" in str(names["verdict"])) == ("better", True)
