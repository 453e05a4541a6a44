"""Against transformers, on models that transformers made."""

import copy
import dataclasses
import json
import os

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import bpg_jax
from bpg_jax.files import as_path
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.models.folder import load_model, save_model
from bpg_jax.models.huggingface import saving, weights
from bpg_jax.models.huggingface.families import FAMILIES, MULTIMODAL
from bpg_jax.models.huggingface.families.reading import read_architecture
from tests.models.huggingface_folders import (
    CONFIG,
    RECORDS,
    assert_matches_transformers,
    load,
    their_model,
    write_tokenizer,
)
from tests.models.published import PUBLISHED, narrowed

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

ROWS = [{"prompt": [m.as_dict() for m in r.prompt], "completion": r.completion} for r in RECORDS]
# Training compiles for longer than all the rest, so only unlike blocks are trained by default.
TRAINED = (
    PUBLISHED if os.environ.get("BPG_TEST_ALL") else ("gemma-3-4b-it", "Mixtral-8x7B-Instruct-v0.1")
)
# Settings that the models in `PUBLISHED` do not have.
UNUSUAL = {
    "biases": {"attention_bias": True, "mlp_bias": True, "num_hidden_layers": 1},
    "windows": {
        **{"model_type": "qwen3", "num_hidden_layers": 2, "head_dim": 16},
        **{"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    },
    "experts": {
        **{"model_type": "qwen3_moe", "num_hidden_layers": 1, "norm_topk_prob": False},
        **{"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
    },
}


def make(folder, config, dtype="float32", **saving):
    """The weights are transformers', and config.json is as given."""
    torch.manual_seed(0)
    kind = "AutoModelForImageTextToText" if "text_config" in config else "AutoModelForCausalLM"
    theirs = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    model = getattr(transformers, kind).from_config(theirs, dtype=dtype)
    for parameter in model.parameters():  # By default biases are 0 and gains 1, hiding mistakes.
        torch.nn.init.normal_(parameter, std=0.3)
    if scale := config.get("embedding_multiplier"):  # Or Granite's blocks would hardly matter.
        model.model.embed_tokens.weight.data /= scale
        model.model.norm.weight.data *= scale * config["logits_scaling"]
    model.save_pretrained(folder, **saving)
    rewritten = read_architecture(folder / "config.json")
    (folder / "config.json").write_text(json.dumps(config))
    assert read_architecture(folder / "config.json") == rewritten
    return write_tokenizer(folder)


def trained(model):
    roles = model.policy.roles(model.params)
    params = jax.tree.map(lambda x, role: x if role == "frozen" else x * 1.01, model.params, roles)
    return dataclasses.replace(model, params=params | {"log_scale": params["log_scale"] + 0.2})


def with_random_adapters(model):
    def drawn(x, role):
        return x if role == "frozen" else x + np.random.default_rng(0).random(x.shape, "f") - 0.5

    params = jax.tree.map(drawn, model.params, model.policy.roles(model.params))
    return dataclasses.replace(model, params=params)


def tensors_in(folder):
    return load_file(folder / "model.safetensors")


def test_every_family_has_a_published_model():
    configs = [*PUBLISHED.values(), *(x.get("text_config", x) for x in PUBLISHED.values())]
    assert {config["model_type"] for config in configs} == {*FAMILIES, *MULTIMODAL}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_matches_trains_and_exports_back(tmp_path, name):
    pytest.importorskip("peft")
    smaller = {} if name == "gemma-3-4b-it" else {"vocab_size": 320}
    base = make(tmp_path / "base", narrowed(PUBLISHED[name], **smaller))
    settings = {"lora_rank": 2, "trainable_layers": 1}
    model = load_model(base, **settings)
    assert_matches_transformers(model, base)
    # Short texts would not show a mistake in the slowest rotations.
    theirs = [x.numpy() for key, x in their_model(base).named_buffers() if "inv_freq" in key]
    for ours in filter(None, (layer.frequencies for layer in model.policy.architecture.layers)):
        assert any(len(x) == len(ours) and np.allclose(ours, x, 1e-4, 0) for x in theirs)

    if name in TRAINED:
        step = {"steps": 1, "learning_rate": 0.05}
        bpg_jax.pretrain(ROWS, tmp_path / "tuned", model=base, **settings | step)
    else:
        (folder := as_path(tmp_path / "tuned")).mkdir()
        save_model(with_random_adapters(model), folder)
    tuned = load_model(tmp_path / "tuned")
    before, after = (score_examples(x, encode_for(x, RECORDS))[0] for x in (model, tuned))
    assert abs(before - after).max() > 0.01
    bpg_jax.export(tmp_path / "tuned", tmp_path / "adapter", adapter=True)
    assert_matches_transformers(tuned, base, adapter=tmp_path / "adapter")
    bpg_jax.export(tmp_path / "tuned", tmp_path / "merged")
    assert_matches_transformers(tuned, tmp_path / "merged")
    assert tensors_in(tmp_path / "merged").keys() == tensors_in(base).keys()


@pytest.mark.parametrize(
    ("variant", "dtype"), [("biases", "float16"), ("windows", "bfloat16"), ("experts", "float32")]
)
def test_sharded_models_match_going_in_and_coming_out(tmp_path, monkeypatch, variant, dtype):
    source = make(tmp_path / "in", CONFIG | UNUSUAL[variant], dtype, max_shard_size="20KB")
    model, out = load(source), tmp_path / "out"
    assert_matches_transformers(model, source)

    monkeypatch.setattr(weights, "_SHARD_BYTES", 50_000)
    saving.save_pretrained(trained(model), as_path(out))
    assert_matches_transformers(trained(model), out)
    assert transformers.AutoModelForCausalLM.from_pretrained(out).dtype == torch.float32
    assert all(len(list(folder.glob("*.safetensors"))) > 1 for folder in (source, out))


def test_a_model_folder_carries_the_vision_part_however_it_was_named(tmp_path):
    base = make(tmp_path / "base", narrowed(PUBLISHED["gemma-3-4b-it"], vocab_size=320))
    published = tensors_in(base)
    renamed = {f"model.{name.replace('.model.', '.')}": x for name, x in published.items()}
    save_file(renamed, base / "model.safetensors")
    model = trained(load(base))
    (folder := as_path(tmp_path / "trained")).mkdir()
    save_model(model, folder, parent=base)
    (base / "model.safetensors").unlink()

    bpg_jax.export(folder, tmp_path / "out")
    assert_matches_transformers(model, tmp_path / "out")
    exported, others = tensors_in(tmp_path / "out"), [x for x in published if "language" not in x]
    assert len(others) > 10
    assert all(np.array_equal(exported[name], published[name]) for name in others)


@pytest.mark.skipif(not os.environ.get("BPG_TEST_HUB"), reason="BPG_TEST_HUB names real models")
@pytest.mark.parametrize("name", os.environ.get("BPG_TEST_HUB", "").split(","))
def test_real_weights_match_going_in_and_coming_out(tmp_path, name):
    model = load(name)
    print(f"as published: {assert_matches_transformers(model, name, max_tokens=24):.1e}")
    model = trained(model)
    saving.save_pretrained(model, as_path(tmp_path))
    print(f"exported: {assert_matches_transformers(model, tmp_path, max_tokens=24):.1e}")
