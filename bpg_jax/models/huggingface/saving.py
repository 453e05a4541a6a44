"""A model as a folder that transformers loads, or its adapters as one that PEFT loads."""

import fnmatch
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from bpg_jax.data.tokens.chat_template import TEMPLATES, write_settings
from bpg_jax.data.tokens.chat_tokenizer import FILES
from bpg_jax.errors import UserError
from bpg_jax.files import Path, as_path, read_json, write_json
from bpg_jax.models.huggingface import weights
from bpg_jax.models.huggingface.families.reading import read_naming
from bpg_jax.models.huggingface.hub import ABOUT, CARD, PAPERS, SEEN
from bpg_jax.models.huggingface.ollama import MODELFILE
from bpg_jax.models.policy import Model
from bpg_jax.models.prompting import chosen_mode
from bpg_jax.models.transformer import adapters
from bpg_jax.models.transformer.blocks import ADAPTER_SCALE
from bpg_jax.models.transformer.policy import TransformerPolicy

ADAPTER_CONFIG, _ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_ABOUT_A_MODEL = (ABOUT, SEEN, CARD, MODELFILE, *PAPERS)
_PARTS = ("text_config", "vision_config", "audio_config")


def save_pretrained(
    model: Model, folder: Path, dtype: str = "float32", spare: Mapping[str, np.ndarray] = {}
) -> None:
    """`spare` are a multimodal model's other tensors."""
    policy, params = _transformer(model), adapters.merged(model.stored_params())
    _save_tokenizer(model, folder)
    config = {k: v for k, v in read_json(folder / "config.json").items() if k != "auto_map"}
    write_json(folder / "config.json", _typed(config, dtype))
    if params["log_scale"]:  # Such a folder has no place for it but the last norm.
        gains = np.asarray(policy.final_gains(params)) - policy.architecture.block.gain_offset
        params["norm"] = {"weight": gains}
    del params["log_scale"]
    naming, tensors = read_naming(folder / "config.json"), dict(spare)
    for key, array in traverse_util.flatten_dict(params).items():
        for part, (name, shape) in enumerate(naming.tensors(key, array.shape).items()):
            tensors[name] = array if shape == array.shape else array[part]
    weights.write_weights(tensors, folder, dtype)


def _typed(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """A multimodal model's parts may each state a type."""
    parts = {k: _typed(v, dtype) for k, v in config.items() if k in _PARTS and v}
    return config | parts | {"dtype": dtype, "torch_dtype": dtype}


def save_adapters(model: Model, folder: Path, dtype: str = "float32") -> None:
    policy = _transformer(model)
    if not policy.lora_rank or model.base is None:
        raise UserError("--adapter needs a model that was trained with --lora_rank. Leave it out.")
    _save_tokenizer(model, folder)
    naming = read_naming(folder / "config.json")
    (folder / "config.json").unlink()  # With it, the folder would pass for a whole model.
    flat = traverse_util.flatten_dict(adapters.adapters_of(model.params))
    tensors = {
        f"base_model.model.{naming.module(key[:-1])}.lora_{key[-1][-1].upper()}.weight": array
        for key, array in flat.items()
    }
    weights.write_tensors(tensors, folder / _ADAPTER_WEIGHTS, dtype)
    base, modules = model.base, sorted({naming.module(key[:-1]) for key in flat})
    targets: dict[str, Any] = {
        "target_modules": sorted({module.rpartition(".")[2] for module in modules}),
        "layers_to_transform": list(range(policy.frozen_layers, policy.layers)),
    }
    if naming.is_multimodal:  # Its other parts have modules of the same short names.
        targets = {"target_modules": modules}
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base.name if base.revision else as_path(base.name).name,
        "revision": base.revision,
        "r": policy.lora_rank,
        "lora_alpha": ADAPTER_SCALE * policy.lora_rank,
        "lora_dropout": 0.0,
        "bias": "none",
        **targets,
        "inference_mode": True,
    }
    write_json(folder / ADAPTER_CONFIG, config)


def save_decoding(model: Model, folder: Path, *, temperature: float, top_p: float) -> None:
    """Makes the defaults of transformers and of servers draw replies as `sample` does.

    Of the base's settings only token ids are kept. A top-k must be stated, or transformers uses 50.
    """
    file = folder / "generation_config.json"
    earlier = read_json(file) if file.exists() else {}
    settings: dict[str, Any] = {k: v for k, v in earlier.items() if k.endswith("_token_id")}
    settings |= {"eos_token_id": list(model.tokenizer.end_ids), "do_sample": temperature > 0}
    settings |= {"temperature": float(temperature), "repetition_penalty": 1.0}
    settings |= {"top_k": 0, "top_p": float(top_p)} if temperature else {}
    write_json(file, settings | {"max_new_tokens": model.policy.max_reply_tokens})


def _save_tokenizer(model: Model, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model.tokenizer.save(folder)
    write_settings(folder, system=model.tokenizer.system, thinking=chosen_mode(model.tokenizer))


def is_paper(name: str) -> bool:
    """Whether `export` may write a file of this name about the model."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _ABOUT_A_MODEL)


def is_saved_file(name: str) -> bool:
    """Whether a file of this name may be part of a model that is written here."""
    known = (*FILES, TEMPLATES, weights.INDEX, ADAPTER_CONFIG, _ADAPTER_WEIGHTS)
    return name in known or bool(re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", name))


def _transformer(model: Model) -> TransformerPolicy:
    if not isinstance(model.policy, TransformerPolicy):
        raise UserError(
            "Only a model that began as a Hugging Face model can be exported; transformers has no "
            "class for this one. Its own folder stands alone: use it with `bpg chat`."
        )
    return model.policy
