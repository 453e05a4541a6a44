"""Against transformers, on models that transformers made."""

import copy
import dataclasses
import json
import os

import jax
import pytest

import bpg_jax
from bpg_jax.files import as_path
from bpg_jax.models.folder import load_model
from bpg_jax.models.huggingface import saving, weights
from tests.models.huggingface_folders import (
    CONFIG,
    RECORDS,
    assert_matches_transformers,
    load,
    write_tokenizer,
)

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# With so short a context, some rotations are kept, some slowed and some blended.
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VARIANTS = {
    "llama 3": {"rope_parameters": LLAMA_3, "head_dim": 16, "tie_word_embeddings": True},
    "qwen 2": {"model_type": "qwen2", "num_hidden_layers": 2, "rope_theta": 1e6},
    "biases": {
        "attention_bias": True,
        "mlp_bias": True,
        "num_key_value_heads": 4,
        "num_hidden_layers": 1,
        "rms_norm_eps": 0.01,
    },
    # Every window is shorter than the texts.
    "qwen 3": {
        "model_type": "qwen3",
        "head_dim": 16,
        "use_sliding_window": True,
        "sliding_window": 7,
        "max_window_layers": 1,
    },
    "mistral": {"model_type": "mistral", "sliding_window": 5},
    "gemma 3": {
        **{"model_type": "gemma3_text", "head_dim": 16, "query_pre_attn_scalar": 9},
        **{"sliding_window": 6, "sliding_window_pattern": 2},
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "smollm 3": {
        "model_type": "smollm3",
        "no_rope_layer_interval": 2,
        "use_sliding_window": True,
        "sliding_window": 9,
        "pad_token_id": None,
    },
    "phi 3": {
        **{"model_type": "phi3", "sliding_window": 11, "pad_token_id": None},
        **{"original_max_position_embeddings": 400, "partial_rotary_factor": 0.75},
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1.0, 1.5, 3.0],
            "long_factor": [2.0, 4.0, 8.0],
        },
    },
}


def make(folder, variant, dtype="float32", **saving):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**CONFIG | copy.deepcopy(VARIANTS[variant]))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for parameter in model.parameters():  # By default biases are 0 and gains 1, hiding mistakes.
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder, **saving)
    return write_tokenizer(folder)


def trained(model):
    roles = model.policy.roles(model.params)
    params = jax.tree.map(lambda x, role: x if role == "frozen" else x * 1.01, model.params, roles)
    return dataclasses.replace(model, params=params | {"log_scale": params["log_scale"] + 0.2})


@pytest.mark.parametrize(
    ("variant", "dtype"), [("llama 3", "bfloat16"), ("qwen 2", "float32"), ("biases", "float16")]
)
def test_sharded_models_match_going_in_and_coming_out(tmp_path, monkeypatch, variant, dtype):
    source, out = make(tmp_path / "in", variant, dtype, max_shard_size="20KB"), tmp_path / "out"
    model = load(source)
    assert_matches_transformers(model, source)

    monkeypatch.setattr(weights, "_SHARD_BYTES", 50_000)
    saving.save_pretrained(trained(model), as_path(out))
    assert_matches_transformers(trained(model), out)
    assert transformers.AutoModelForCausalLM.from_pretrained(out).dtype == torch.float32
    assert all(len(list(folder.glob("*.safetensors"))) > 1 for folder in (source, out))


@pytest.mark.parametrize("variant", sorted(set(VARIANTS) - {"biases"}))
def test_each_family_matches_before_training_and_after_lora(tmp_path, variant):
    pytest.importorskip("peft")
    base = make(tmp_path / "base", variant)
    assert_matches_transformers(load(base), base)
    rows = [
        {"prompt": [m.as_dict() for m in r.prompt], "completion": r.completion} for r in RECORDS
    ]
    layers = 3 if variant in ("gemma 3", "mistral") else 2  # Past 2, layers are recomputed.
    settings = {"lora_rank": 2, "trainable_layers": layers, "steps": 1, "learning_rate": 0.01}
    bpg_jax.pretrain(rows, tmp_path / "tuned", model=base, **settings)
    tuned = load_model(tmp_path / "tuned")
    with pytest.raises(AssertionError):
        assert_matches_transformers(tuned, base)
    bpg_jax.export(tmp_path / "tuned", tmp_path / "adapter", adapter=True)
    assert_matches_transformers(tuned, base, adapter=tmp_path / "adapter")
    bpg_jax.export(tmp_path / "tuned", tmp_path / "merged")
    assert_matches_transformers(tuned, tmp_path / "merged")


def test_the_logit_scale_goes_into_gemma_s_last_norm(tmp_path):
    model = trained(load(make(tmp_path / "in", "gemma 3")))
    saving.save_pretrained(model, as_path(tmp_path / "out"))
    assert_matches_transformers(model, tmp_path / "out")


@pytest.mark.parametrize("variant", ["qwen 3", "gemma 3", "smollm 3", "phi 3"])
def test_a_config_as_published_means_what_transformers_rewrites_it_to(tmp_path, variant):
    policy = load(make(tmp_path, variant)).policy
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | VARIANTS[variant]))
    assert load(tmp_path).policy == policy


def test_the_older_spelling_of_rotary_scaling_means_the_same(tmp_path):
    policy = load(make(tmp_path, "llama 3")).policy
    config = json.loads((tmp_path / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    config |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert load(tmp_path).policy == policy


@pytest.mark.skipif(os.environ.get("BPG_TEST_HUB") != "1", reason="BPG_TEST_HUB=1 downloads 270 MB")
def test_smollm2_matches_going_in_and_coming_out(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = load(name)
    print(
        f"largest gap, as published: {assert_matches_transformers(model, name, max_tokens=40):.1e}"
    )
    model = trained(model)
    saving.save_pretrained(model, as_path(tmp_path))
    print(
        f"largest gap, exported: {assert_matches_transformers(model, tmp_path, max_tokens=40):.1e}"
    )
