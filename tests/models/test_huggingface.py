"""Reading Hugging Face folders and names. The hub is a stand-in throughout."""

import json

import huggingface_hub
import huggingface_hub.errors
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from bpg_jax.errors import UserError
from bpg_jax.models.folder import load_model
from tests.models.huggingface_folders import CONFIG, load, write_model


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path / "abc123")


@pytest.fixture(autouse=True)
def requests(monkeypatch, tmp_path):
    made, asked = [], []

    def hf_hub_download(name, file, *, revision):
        asked.append(revision)
        if name != "owner/model":
            raise RuntimeError("no such model")
        return str(tmp_path / "abc123" / file)

    def snapshot_download(name, *, revision, allow_patterns, tqdm_class):
        made.append((asked[-1], allow_patterns))
        return str(tmp_path / revision)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hf_hub_download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.chdir(tmp_path)
    return made


def test_a_hub_name_fetches_data_files_of_one_revision(folder, requests):
    assert load("owner/model").policy == load(folder).policy
    assert [revision for revision, _ in requests] == [None, "abc123"]
    kinds = {pattern.rpartition(".")[2] for _, patterns in requests for pattern in patterns}
    assert kinds == {"json", "jinja", "model", "txt", "safetensors"}


@pytest.mark.parametrize("name", ["modle", "runs/modle", "./a/b", "a/b/c", "/a/b", "~/modle"])
def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, requests, name):
    (tmp_path / "runs").mkdir()
    with pytest.raises(UserError, match=f"no model folder {name}"):
        load(name)
    assert not requests


def test_an_unknown_hub_name_is_explained():
    with pytest.raises(UserError, match=r"owner/modle is not a folder, and the .* hub gave no"):
        load("owner/modle")


def test_a_revision_can_be_pinned(folder, requests):
    assert load_model("owner/model@v2", lora_rank=1).base[:2] == ("owner/model", "abc123")
    assert [revision for revision, _ in requests] == ["v2", "abc123"]


@pytest.mark.parametrize(
    ("kind", "phrase"),
    [
        ("GatedRepoError", "Accept its terms"),
        ("RevisionNotFoundError", "no such revision"),
        ("RepositoryNotFoundError", "no such model"),
        ("OfflineModeIsEnabled", "HF_HUB_OFFLINE"),
    ],
)
def test_a_hub_error_says_what_happened(kind, phrase, monkeypatch):
    def fail(*_, **__):
        cause = getattr(huggingface_hub.errors, kind)
        raise huggingface_hub.errors.LocalEntryNotFoundError("not cached") from cause.__new__(cause)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(UserError, match=phrase):
        load("owner/model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gemma"}, "model_type='gemma' .* 'gemma3' or .* 'qwen3_moe' or"),
        ({"model_type": "granitemoehybrid", "layer_types": ["attention", "mamba"]}, "='mamba'"),
        ({"model_type": "qwen3_moe", "mlp_only_layers": [1]}, "mlp_only_layers=1"),
        ({"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 3}, "_tok is 3"),
        ({"model_type": "gemma3", "text_config": CONFIG, "quantization_config": {}}, "quantiz"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "rope_type='dynamic'"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor=0.5"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "has no 'factor'"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"use_sliding_window": True}, "use_sliding_window=True"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "'sliding_attention'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"intermediate_size": "48"}, "intermediate_size is '48'"),
        ({"num_key_value_heads": 3}, "does not divide"),
        ({"vocab_size": 100}, "tokenizer needs 300 tokens but the model has only 100"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(
    folder, requests, change, message
):
    (folder / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(UserError, match=message):
        load("owner/model")
    assert len(requests) == 1


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("lm_head.weight", None, "is missing"),
        ("model.layers.0.self_attn.q_norm.weight", np.ones(8, np.float32), "has no place"),
        ("model.norm.weight", np.ones(8, np.float32), r"has shape \(8,\), not \(32,\)"),
        ("model.norm.weight", np.ones(32, np.int8), "is I8"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(folder, name, tensor, message):
    tensors = load_file(folder / "model.safetensors") | {name: tensor}
    save_file({k: v for k, v in tensors.items() if v is not None}, folder / "model.safetensors")
    with pytest.raises(UserError, match=f"{name} {message}"):
        load(folder)


def test_a_tied_model_may_repeat_its_embeddings_but_not_contradict_them(folder):
    (folder / "config.json").write_text(json.dumps(CONFIG | {"tie_word_embeddings": True}))
    with pytest.raises(UserError, match=r"lm_head\.weight has no place"):
        load(folder)
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    save_file(tensors, folder / "model.safetensors")
    assert "lm_head" not in load(folder).params


def test_cut_and_pickled_weights_are_refused(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(UserError, match="missing or damaged"):
        load(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="Pickled"):
        load(folder)
