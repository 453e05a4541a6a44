"""What release 9bdb65b offered still works, and what it stored still opens."""

import importlib
import inspect
import json
import pathlib
import shutil

import numpy as np
import pytest
from absl import flags

import bpg_jax
from tests.released.write_files import PRETRAIN
from tests.support import lines, weights

HERE = pathlib.Path(__file__).parent
# Parameters in order: * marks a keyword-only one, and = one with a default.
INTERFACE = json.loads((HERE / "9bdb65b.json").read_text())


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / "9bdb65b.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_same_weights(one, other):
    for name, array in weights(one).items():
        np.testing.assert_allclose(weights(other)[name], array, atol=2e-4, err_msg=name)


@pytest.mark.parametrize("name", sorted(set(INTERFACE["exports"]) - {"UserError"}))
def test_every_released_call_still_binds(name):
    signature, released = inspect.signature(getattr(bpg_jax, name)), INTERFACE["exports"][name]
    parameters = released.split()
    positional = [p.strip("=") for p in parameters if not p.startswith("*")]
    assert list(signature.parameters)[: len(positional)] == positional
    signature.bind(*positional, **{p.strip("*="): None for p in parameters if p.startswith("*")})
    signature.bind(**{p.strip("*"): None for p in parameters if not p.endswith("=")})


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_every_released_flag_is_still_defined(command):
    values = flags.FlagValues()
    importlib.import_module(f"bpg_jax.cli.{command}").define_flags(values)
    assert set(INTERFACE["flags"][command].split()) <= set(values)


@pytest.mark.parametrize("model", ["trained", "llama"])
def test_a_model_folder_gives_the_same_logprobs(model, stored):
    bpg_jax.score(model, "few.jsonl", "now.jsonl")
    then = lines(stored / f"scored_by_{model}.jsonl")
    for old, new in zip(then, lines(stored / "now.jsonl"), strict=True):
        assert new.pop("logprobs") == pytest.approx(old.pop("logprobs"), abs=1e-4)
        assert new == old


def test_a_finished_run_returns_its_result_and_gets_a_report(stored):
    result = bpg_jax.train("pretrained", "rated.jsonl", "trained")
    then = json.loads((stored / "trained/run.json").read_text())["result"]
    assert {name: getattr(result, name) for name in then} == then
    assert "Kept epoch 5" in str(result)
    bpg_jax.report("trained", "report.html")
    assert "Held-out ratings favour" in (stored / "report.html").read_text()


def test_an_unfinished_train_ends_as_the_release_would_have(stored, caplog):
    caplog.set_level("INFO", "bpg_jax")
    assert bpg_jax.train("pretrained", "rated.jsonl", "training").selected_epoch == 5
    assert "Resuming from update 40" in caplog.text
    assert_same_weights("training", "trained")


def test_an_unfinished_pretrain_ends_as_the_release_would_have(stored, caplog):
    caplog.set_level("INFO", "bpg_jax")
    bpg_jax.pretrain("talk.jsonl", "pretraining", PRETRAIN)
    assert "Resuming from update 50" in caplog.text
    assert_same_weights("pretraining", "pretrained")


def test_a_filled_sheet_reads_back_to_the_same_records(stored):
    bpg_jax.rate(["sampled.jsonl"], "now.jsonl", sheets="sheet.csv")
    assert lines(stored / "now.jsonl") == lines(stored / "from_sheet.jsonl")
    assert bpg_jax.check("now.jsonl", "pretrained").behaviour == {"logged": 4}
