"""Every command on a tiny Llama, in the order in which a team would run them."""

import io
import json

import jax
import numpy as np

from bpg_jax.models.folder import load_model
from tests.models.huggingface_folders import write_model

SHORT = {"num_hidden_layers": 2, "tie_word_embeddings": True, "max_position_embeddings": 128}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def changed(before, after):
    same = jax.tree.map(np.array_equal, load_model(before).params, load_model(after).params)
    return {name for name, part in same.items() if not all(jax.tree.leaves(part))}


def test_a_hugging_face_model_goes_through_every_command(bpg, tmp_path, monkeypatch):
    def run(command):
        status, out, err = bpg(*command.split())
        assert status == 0, err
        return out

    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "base", **SHORT)
    talk = [{"prompt": f"Day {i}?", "completion": text} for i in range(40, 80) for text in "abb"]
    write_lines(tmp_path / "talk.jsonl", talk)
    top = "--trainable_layers=1"
    run(
        f"pretrain --model=base --data=talk.jsonl --out=tuned --steps=150 --learning_rate=.03 {top}"
    )
    assert changed("base", "tuned") == {"layers_1", "norm", "log_scale"}

    run("sample --model=tuned --data=talk.jsonl --out=log.jsonl --num_samples=2")
    log = read_lines(tmp_path / "log.jsonl")
    log = [row | {"rating": int(row["completion"] == "a")} for row in log]
    write_lines(tmp_path / "seen.jsonl", log[:120])
    write_lines(tmp_path / "unseen.jsonl", log[120:])
    run("score --model=tuned --data=seen.jsonl --out=scored.jsonl")
    for drawn, scored in zip(log[:120], read_lines(tmp_path / "scored.jsonl"), strict=True):
        np.testing.assert_allclose(scored["logprobs"], drawn["logprobs"], atol=1e-4)
    assert json.loads(run("check --model=tuned --data=seen.jsonl --json"))["replies"] == 120

    run(f"train --model=tuned --data=seen.jsonl --out=rounded --dtype=bfloat16 --folds=1 {top}")
    assert changed("tuned", "rounded") == {"layers_1", "norm", "log_scale"}
    run(f"train --model=tuned --data=seen.jsonl --out=better --learning_rate=3e-3 --rounds=4 {top}")
    assert changed("tuned", "better") - {"log_scale"} == {"layers_1", "norm"}
    estimate = json.loads(
        run("evaluate --model=better --baseline=tuned --data=unseen.jsonl --json")
    )
    assert estimate["difference"] > 0
    run("report --model=better --out=report.html")
    assert "Day " in (tmp_path / "report.html").read_text()

    run("export --model=better --out=exported")
    assert changed("better", "exported") == {"norm", "log_scale"}  # One went into the other.
    for name in ("better", "exported"):
        run(f"score --model={name} --data=seen.jsonl --out={name}.jsonl")
    for ours, theirs in zip(*map(read_lines, sorted(tmp_path.glob("[be]*.jsonl"))), strict=True):
        np.testing.assert_allclose(ours["logprobs"], theirs["logprobs"], atol=1e-4)
    monkeypatch.setattr("sys.stdin", io.StringIO("Day 41?\n"))
    assert run("chat --model=exported --temperature=0") == "bot> a\n"
