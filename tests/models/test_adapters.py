"""LoRA folders, frozen weights in bfloat16, and long rows."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import bpg_jax
from bpg_jax import UserError
from bpg_jax.data.batching import Packer
from bpg_jax.models.folder import load_model
from bpg_jax.models.transformer import adapters
from bpg_jax.runtime import memory
from tests.models.huggingface_folders import write_model
from tests.support import weights

ROWS = [
    {"prompt": f"Day {i}?", "completion": x, "rating": int(x == "a")}
    for i in range(30)
    for x in "ab"
]


def preference(model):
    scores = [row["logprobs"][0] for row in bpg_jax.score(model, ROWS).records]
    return np.mean(scores[::2]) - np.mean(scores[1::2])


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    root = tmp_path_factory.mktemp("both")
    write_model(root / "base")
    settings = {
        "lora_rank": 2,
        "dtype": "bfloat16",
        "rounds": 0,
        "epochs": 4,
        "learning_rate": 0.003,
    }
    assert bpg_jax.train(root / "base", ROWS, root / "tuned", **settings).improved
    return root


def test_a_lora_folder_holds_only_the_change(both):
    before, after = weights(both / "base"), weights(both / "tuned")
    assert all(np.array_equal(after[name], array) for name, array in before.items())
    assert {name.split("/")[0] for name in after.keys() - before.keys()} == {"layers_1", "layers_2"}
    stored = sum(x.stat().st_size for x in (both / "tuned/weights").rglob("*") if x.is_file())
    assert stored < (both / "base/model.safetensors").stat().st_size / 3
    assert preference(both / "tuned") > preference(both / "base") + 0.5


def test_a_base_that_moves_goes_or_changes(both, tmp_path):
    moved = shutil.copytree(both, tmp_path / "moved", ignore=shutil.ignore_patterns("private"))
    description = json.loads((moved / "tuned/model.json").read_text())

    def name_base(path):
        description["base"]["name"] = str(path)
        (moved / "tuned/model.json").write_text(json.dumps(description))

    name = load_model(moved / "tuned").name  # It is found beside the folder.
    (moved / "base").rename(tmp_path / "elsewhere")
    with pytest.raises(UserError, match=r"holds only a change.*cannot be opened.*model\.json"):
        load_model(moved / "tuned")
    name_base(tmp_path / "elsewhere")
    assert load_model(moved / "tuned").name == name
    with pytest.raises(UserError, match="the model that --model changes"):
        bpg_jax.export(moved / "tuned", tmp_path / "elsewhere", overwrite=True)
    file = tmp_path / "elsewhere/model.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    with pytest.raises(UserError, match="now has other weights"):
        load_model(moved / "tuned")


def test_a_second_round_widens_the_adapters_that_are_there(both, tmp_path):
    settings = {
        "lora_rank": 4,
        "trainable_layers": 3,
        "learning_rate": 1e-9,
        "folds": 1,
        "epochs": 1,
    }
    bpg_jax.train(both / "tuned", ROWS, tmp_path, **settings)
    again = load_model(tmp_path)
    assert (again.policy.lora_rank, again.base.name) == (4, str(both / "base"))
    assert preference(tmp_path) == pytest.approx(preference(both / "tuned"), abs=1e-3)


def test_export_rounds_only_when_asked_and_copies_the_tokenizer_whole(tmp_path):
    base = write_model(tmp_path / "base")
    (base / "merges.txt").write_text("a b")
    (base / "additional_chat_templates").mkdir()
    (base / "additional_chat_templates/rag.jinja").write_text("x")
    original = load_file(base / "model.safetensors")
    for dtype in ("float32", "bfloat16"):
        names = bpg_jax.export(base, tmp_path / "out", dtype=dtype, overwrite=True).files
        assert {"merges.txt", "additional_chat_templates"} <= set(names)
        for name, tensor in load_file(tmp_path / "out/model.safetensors").items():
            assert tensor.tobytes() == original[name].astype(dtype).tobytes()
    with pytest.raises(UserError, match="--lora_rank"):
        bpg_jax.export(base, tmp_path / "adapter", adapter=True)


def test_bfloat16_halves_frozen_matrices_and_keeps_the_name(both):
    exact, halved = (
        load_model(both / "base", dtype=x, lora_rank=1) for x in ("float32", "bfloat16")
    )
    assert exact.name == halved.name
    assert 0.5 < memory.size_of(halved.params) / memory.size_of(exact.params) < 0.55


def test_mixing_adapters_averages_their_products():
    chance = np.random.default_rng(0)
    a, b = (
        chance.normal(size=(2, 9)).astype("float32"),
        chance.normal(size=(2, 7, 2)).astype("float32"),
    )
    # The second spans the same rows with the opposite sign, which averaging A would cancel.
    trees = [{"m": {"lora_a": a, "lora_b": b[0]}}, {"m": {"lora_a": -a, "lora_b": b[1]}}]
    mixed = adapters.mixed(trees, [0.25, 0.75])["m"]
    np.testing.assert_allclose(
        mixed["lora_b"] @ mixed["lora_a"], (0.25 * b[0] - 0.75 * b[1]) @ a, atol=1e-5
    )


def test_a_long_row_goes_alone_and_changes_no_other_batch():
    short = [np.ones(20 + n % 9, np.int32) for n in range(200)]
    long = [*short[:50], np.ones(3000, np.int32), *short[50:]]

    def shapes(rows):
        packer = Packer(rows, rows, 16)
        packed = map(packer.pack, packer.in_order())
        return sorted((x.rows.shape, x.prompts.indexes.shape, x.prompts.longest) for x in packed)

    assert shapes(long) == [((1, 1), (1, 3072), 3072), *shapes(short)]


def test_a_long_prompt_and_reply_train_whole_with_no_flag(tmp_path, caplog):
    base = write_model(tmp_path / "base", max_position_embeddings=4096)
    rows = [*ROWS[:4], {"prompt": "q" * 3000, "completion": "z" * 700, "rating": 1}]
    assert bpg_jax.train(base, rows, tmp_path / "out", folds=1, epochs=1).replies == 5
    assert "limit" not in caplog.text
    with pytest.raises(UserError, match="context of 4,096"):
        load_model(base, max_prompt_tokens=4000, max_reply_tokens=200)
