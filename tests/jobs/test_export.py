import json

import pytest

import bpg_jax
from bpg_jax.files import as_path
from bpg_jax.models.folder import load_model, save_model
from bpg_jax.models.huggingface import weights
from tests.models.huggingface_folders import write_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    source, folder = write_model(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("own")
    save_model(load_model(source), as_path(folder))
    return folder


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_an_export_is_the_same_model_in_plain_files(bpg, model, tmp_path):
    status, out, _ = bpg("export", f"--model={model}", f"--out={tmp_path / 'new/out'}", "--json")
    files = contents(tmp_path / "new/out")
    assert status == 0
    assert json.loads(out)["files"] == sorted(files)
    assert sorted(files) == [
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    assert json.loads(files["generation_config.json"])["eos_token_id"] == [2]
    assert load_model(tmp_path / "new/out").name == load_model(model).name  # A hash of the weights.


def test_overwriting_takes_the_flag_and_leaves_no_old_shard(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(weights, "_SHARD_BYTES", 50_000)
        assert "model.safetensors.index.json" in bpg_jax.export(model, tmp_path).files
    with pytest.raises(bpg_jax.UserError, match="--overwrite"):
        bpg_jax.export(model, tmp_path)
    files = bpg_jax.export(model, tmp_path, overwrite=True).files
    assert sorted(contents(tmp_path)) == list(files)
    assert [name for name in files if name.startswith("model")] == ["model.safetensors"]


def test_other_work_is_never_overwritten(model, tmp_path):
    (tmp_path / "notes.txt").write_text("Mine")
    for out, message in [
        (tmp_path, "holds notes"),
        (tmp_path / "notes.txt", "is a file"),
        (model, "the --model itself"),
    ]:
        with pytest.raises(bpg_jax.UserError, match=message):
            bpg_jax.export(model, out, overwrite=True)
    assert contents(tmp_path) == {"notes.txt": b"Mine"}


def test_a_failed_write_keeps_the_earlier_export(model, tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError("No space left on device")

    bpg_jax.export(model, tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(weights, "write_weights", disk_full)
    with pytest.raises(OSError, match="No space"):
        bpg_jax.export(model, tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_an_lstm_is_refused(bpg, tiny_model, tmp_path):
    status, _, err = bpg("export", f"--model={tiny_model}", f"--out={tmp_path / 'out'}")
    assert status == 2
    assert "began as a Hugging Face model" in err
    assert not (tmp_path / "out").exists()
