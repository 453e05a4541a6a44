import dataclasses
import json
import shutil

import numpy as np
import pytest

import bpg_jax
from tests.conftest import TINY
from tests.support import lines, weights


def test_perplexity_nears_that_of_the_true_process(tiny_model):
    # One choice of 0.6 against 0.4 in replies of 4 or 5 tokens; the rest follows from the prompt.
    floor = np.exp(-(0.6 * np.log(0.6) + 0.4 * np.log(0.4)) / 4.4)
    perplexity = json.loads((tiny_model / "run.json").read_text())["result"]["held_out_perplexity"]
    assert perplexity == pytest.approx(floor, abs=0.1)
    assert [row["step"] for row in lines(tiny_model / "metrics.jsonl")] == list(range(15, 151, 15))
    assert len(list((tiny_model / "tensorboard").glob("events.out.tfevents.*"))) == 1


def test_a_csv_trains_a_model_without_attention(tmp_path, bpg):
    rows = "".join(f"{n} ping,pong ✓\n{n} marco,polo\n" for n in range(20))
    (tmp_path / "d.csv").write_text("Q,A\n" + rows, encoding="utf-8")
    status, output, _ = bpg(
        *("pretrain", "--data", tmp_path / "d.csv", "--out", tmp_path / "m", "--json"),
        *("--prompt_column=q", "--completion_column=a", "--noattention", "--seed=1"),
        *("--steps=60", "--hidden_size=16", "--embed_size=8", "--learning_rate=0.05"),
    )
    assert (status, json.loads(output)["replies"]) == (0, 40)
    answers = [bpg_jax.Conversation(tmp_path / "m").reply(text) for text in ("3 ping", "3 marco")]
    assert answers == ["pong ✓", "polo"]


def test_a_moved_folder_still_opens(tiny_model, tmp_path):
    np.testing.assert_equal(
        weights(shutil.copytree(tiny_model, tmp_path / "m")), weights(tiny_model)
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: shutil.rmtree(folder / "weights"), "weights are gone"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "model.json").write_text('{"format_version": 99}'), "newer"),
        (lambda folder: (folder / "model.json").unlink(), "model.json is gone"),
        (lambda folder: [(folder / n).unlink() for n in ("model.json", "run.json")], "not a model"),
        (lambda folder: (folder / "tokenizer.json").write_text("[]"), "tokenizer.json"),
        (
            lambda folder: (folder / "tokenizer.json").write_text(
                (folder / "tokenizer.json").read_text().replace('"soup"', '"broth"')
            ),
            "not the one",
        ),
    ],
)
def test_a_damaged_folder_is_named_with_its_remedy(damage, message, tiny_model, tmp_path, bpg):
    damage(shutil.copytree(tiny_model, tmp_path / "m"))
    status, _, errors = bpg("chat", "--model", tmp_path / "m")
    assert status == 2
    assert message in errors
    assert str(tmp_path / "m") in errors


def test_a_diverging_run_stops_with_a_message_and_no_model(conversations, tmp_path):
    with pytest.raises(bpg_jax.UserError, match="lower --learning_rate"):
        bpg_jax.pretrain(conversations, tmp_path, dataclasses.replace(TINY, learning_rate=1e30))
    assert not (tmp_path / "model.json").exists()
