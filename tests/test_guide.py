"""Runs the commands of the README and docs/guide.md, and docs/python.md's, with tiny models."""

import contextlib
import io
import itertools
import json
import pathlib
import re
import shlex
import shutil
import subprocess
import time

from experiments.study.panel import Collecting, request, task_on
from experiments.study.processes import BPG
from tests.conftest import DISHES, TINY
from tests.evaluation.logs import read_lines, write_lines, write_table
from tests.models.huggingface_folders import write_model

ROOT = pathlib.Path(__file__).parents[1]
GUIDE, HUB_MODEL = ROOT / "docs" / "guide.md", "HuggingFaceTB/SmolLM2-135M-Instruct"
# The shared model's sizes, so that the other tests' compiled programs serve here too.
SMALLER = {
    "pretrain": [f"--{name}={value}" for name, value in vars(TINY).items() if value is not None],
    "train": ["--rounds=2"],
}


def commands(page=GUIDE):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [x for x in "".join(blocks).replace("\\\n", "").splitlines() if x.startswith("bpg ")]


def test_the_readme_runs(bpg, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("My tart was cold.\n"))
    write_model(tmp_path / "llama", max_position_embeddings=512)
    *first_screen, improve = commands(ROOT / "README.md")
    printed = {}
    for line in first_screen:
        _, name, *flags = shlex.split(line.replace(HUB_MODEL, "llama"), comments=True)
        status, printed[name], errors = bpg(name, *flags, *SMALLER.get(name, []))
        assert status == 0, f"{line}\n{errors}"
    assert list(printed) == ["example", "check", "train", "chat"]
    assert "simulated" in printed["example"]
    assert "Training stopped after step 2" in printed["train"]
    assert "proposals" in json.loads((tmp_path / "better/private/proposals.json").read_text())

    line = improve.replace(HUB_MODEL, str(tiny_model)).replace("--ratings=300", "--ratings=4")
    command = [*BPG, *shlex.split(line)[1:], "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        links = dict(process.stdout.readline().strip().split(": ") for _ in range(3))
        while process.poll() is None:
            with contextlib.suppress(OSError):  # It may have just finished.
                for link in (links["ana"], links["ben"]):
                    if task := task_on(request(link)[1]):
                        request(link, {"task": task, "answer": 1})
            time.sleep(0.1)
    assert (process.returncode, (tmp_path / "improved/model.json").exists()) == (0, True)


def test_the_guide_runs_to_a_second_training(bpg, conversations, rated_log, tmp_path, monkeypatch):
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
    assert "592 ratings" in printed["train"]
    sampled = {row["sample_id"]: row for row in read_lines(tmp_path / "sampled.jsonl")}
    for row in read_lines(tmp_path / "later.jsonl"):
        assert sampled[row["sample_id"]].items() < row.items()


def test_the_notebook_example_reaches_a_verdict(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model, "bot")
    asked = [f"table {table} wants {dish}" for table in range(20) for dish in DISHES]
    write_table(tmp_path / "questions.csv", [{"prompt": prompt} for prompt in asked])
    page = GUIDE.with_name("python.md").read_text(encoding="utf-8")
    example, names = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {}
    exec(example.replace("prompts=known", "prompts=known, rounds=6"), names)
    assert (names["verdict"].verdict, "model-labelled" in str(names["verdict"])) == ("better", True)
