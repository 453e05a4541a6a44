"""What each release's user docs showed still works, and what it stored still opens."""

import importlib
import inspect
import json
import pathlib
import shutil

import numpy as np
import pytest
from absl import flags

import bpg_jax
from tests.support import lines, weights

HERE = pathlib.Path(__file__).parent
RELEASES = FIRST, SECOND = "9bdb65b", "af45de7"
PRETRAIN = bpg_jax.PretrainOptions(
    steps=120, batch_size=16, hidden_size=8, embed_size=8, tokenizer="word", learning_rate=0.03
)
each_release = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture
def stored(release, tmp_path, monkeypatch, caplog):
    shutil.unpack_archive(HERE / f"{release}.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "bpg_jax")
    return tmp_path


@each_release
def test_every_documented_name_and_flag_is_still_there(release):
    shown = json.loads((HERE / f"{release}.json").read_text())
    assert set(shown["names"].split()) <= set(bpg_jax.__all__)
    for command, names in shown["flags"].items():
        values = flags.FlagValues()
        importlib.import_module(f"bpg_jax.cli.{command}").define_flags(values)
        assert set(names.split()) <= set(values), command


@pytest.mark.parametrize(
    ("name", "positions", "keywords"),
    [
        ("train", "model data out options", "prompts"),
        ("sample", "model data", "num_samples temperature dtype system"),
        ("rate_with", "function data", ""),
        ("compare", "baseline candidate", ""),
        ("Conversation", "model", ""),
        ("ModelRater", "url model rubric", ""),
        ("TrainOptions", "", "epochs"),
        ("importance_ratios", "logprobs behaviour_logprobs mask", "clip"),
        ("constant_values", "mean_reward mask", ""),
        ("lambda_returns", "reward values ratios mask", "lam trace"),
    ],
)
def test_every_documented_call_still_binds(name, positions, keywords):
    signature, names = inspect.signature(getattr(bpg_jax, name)), positions.split()
    assert list(signature.parameters)[: len(names)] == names
    signature.bind(*names, **dict.fromkeys(keywords.split()))


@pytest.mark.parametrize(
    ("release", "model"),
    [(FIRST, "trained"), (FIRST, "llama"), (SECOND, "llama"), (SECOND, "adapter")],
)
def test_a_model_folder_gives_the_same_logprobs(model, stored):
    then, now = lines(stored / f"scored_by_{model}.jsonl"), bpg_jax.score(model, "few.jsonl")
    for old, new in zip(then, now.records, strict=True):
        assert new.pop("logprobs") == pytest.approx(old.pop("logprobs"), abs=1e-4)
        assert old.items() <= new.items()


@each_release
def test_a_model_still_knows_what_it_was_trained_on(stored):
    prompts = [{"prompt": "table 0 wants soup"}, {"prompt": "table wants"}]
    drawn = bpg_jax.sample("trained", prompts).records
    assert [row.get("trained_on") for row in drawn] == [True, None]


@pytest.mark.parametrize("release", [SECOND])
def test_an_adapter_exports_without_its_base_s_path(stored):
    bpg_jax.export("adapter", "out", adapter=True)
    assert not any(b"/tmp/" in file.read_bytes() for file in (stored / "out").iterdir())
    assert "`base`" in (stored / "out/README.md").read_text()


@pytest.mark.parametrize("release", [FIRST])
def test_a_changed_size_is_noticed_without_a_checksum(stored):
    file = stored / "trained/model.json"
    file.write_text(file.read_text().replace('"hidden_size": 8', '"hidden_size": 9'))
    with pytest.raises(bpg_jax.UserError, match="damaged"):
        weights("trained")


@pytest.mark.parametrize("release", [SECOND])
def test_a_judge_predicts_the_same(stored):
    now = bpg_jax.predict("judge", "few.jsonl").records
    for old, new in zip(lines(stored / "predicted.jsonl"), now, strict=True):
        for name in ("predicted_rating", "predicted_error"):
            assert new[name] == pytest.approx(old[name], abs=1e-3)


@pytest.mark.parametrize(
    ("release", "data", "given"),
    [(FIRST, "rated.jsonl", {}), (SECOND, "bare.jsonl", {"rounds": 12})],
)
def test_a_finished_run_returns_its_result_and_gets_a_report(data, given, stored):
    before, then = weights("trained"), json.loads((stored / "trained/run.json").read_text())
    result = bpg_jax.train("pretrained", data, "trained", **given)
    for name in ("improved", "replies", "ratings", "mean_rating"):
        assert getattr(result, name) == then["result"][name]
    np.testing.assert_equal(weights("trained"), before)
    bpg_jax.report("trained", "report.html")
    page = (stored / "report.html").read_text()
    assert all(words in page for words in ("no blind test", "wants soup", "<svg"))


@pytest.mark.parametrize(
    ("release", "data", "out", "given"),
    [
        (FIRST, "rated.jsonl", "training", {}),
        (SECOND, "rated.jsonl", "training", {}),
        (SECOND, "bare.jsonl", "rehearsing", {"rounds": 12}),
    ],
)
def test_an_unfinished_train_goes_on(data, out, given, stored, caplog):
    assert bpg_jax.train("pretrained", data, out, **given).improved
    assert "earlier release" in caplog.text
    drawn = bpg_jax.sample(out, "few.jsonl", temperature=0).records
    assert all(row["completion"].startswith("here") for row in drawn)


@each_release
def test_an_unfinished_pretrain_goes_on(stored, caplog):
    then = json.loads((stored / "pretrained/run.json").read_text())["result"]
    result = bpg_jax.pretrain("talk.jsonl", "pretraining", PRETRAIN)
    assert "earlier release" in caplog.text
    assert result.held_out_perplexity < 1.05 * then["held_out_perplexity"]


@each_release
def test_a_filled_sheet_reads_back_to_the_same_records(stored):
    bpg_jax.rate(["sampled.jsonl"], "now.jsonl", sheets="sheet.csv")
    then, now = lines(stored / "from_sheet.jsonl"), lines(stored / "now.jsonl")
    assert all(old.items() <= new.items() for old, new in zip(then, now, strict=True))
    assert bpg_jax.check("now.jsonl", "pretrained").behaviour == {"logged": 4}
