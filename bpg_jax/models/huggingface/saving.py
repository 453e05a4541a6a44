"""A model as a folder that transformers loads, or its adapters as one that PEFT loads."""

import re

import numpy as np
from flax import traverse_util

from bpg_jax.data.tokens.chat_tokenizer import FILES, TEMPLATES
from bpg_jax.errors import UserError
from bpg_jax.files import Path, read_json, write_json
from bpg_jax.models.huggingface import weights
from bpg_jax.models.policy import Model
from bpg_jax.models.transformer import adapters
from bpg_jax.models.transformer.blocks import ADAPTER_SCALE
from bpg_jax.models.transformer.policy import TransformerPolicy

ADAPTER_CONFIG, _ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def save_pretrained(model: Model, folder: Path, dtype: str = "float32") -> None:
    policy, params = _transformer(model), adapters.merged(model.stored_params())
    folder.mkdir(parents=True, exist_ok=True)
    model.tokenizer.save(folder)
    config = {k: v for k, v in read_json(folder / "config.json").items() if k != "auto_map"}
    write_json(folder / "config.json", config | {"dtype": dtype, "torch_dtype": dtype})
    # A server must stop at the tokens that ended replies in training.
    generation = folder / "generation_config.json"
    settings = read_json(generation) if generation.exists() else {}
    write_json(generation, settings | {"eos_token_id": list(model.tokenizer.end_ids)})
    if params["log_scale"]:  # Such a folder has no place for it but the last norm.
        gains = np.asarray(policy.final_gains(params)) - policy.architecture.block.gain_offset
        params["norm"] = {"weight": gains}
    del params["log_scale"]
    flat = traverse_util.flatten_dict(params)
    weights.write_weights({weights.tensor_name(key): x for key, x in flat.items()}, folder, dtype)


def save_adapters(model: Model, folder: Path, dtype: str = "float32") -> None:
    policy = _transformer(model)
    if not policy.lora_rank or model.base is None:
        raise UserError("--adapter needs a model that was trained with --lora_rank. Leave it out.")
    folder.mkdir(parents=True, exist_ok=True)
    model.tokenizer.save(folder)
    (folder / "config.json").unlink()  # With it, the folder would pass for a whole model.
    flat = traverse_util.flatten_dict(adapters.adapters_of(model.params))
    tensors = {
        f"base_model.model.{weights.tensor_name(key[:-1])}.lora_{key[-1][-1].upper()}.weight": array
        for key, array in flat.items()
    }
    weights.write_tensors(tensors, folder / _ADAPTER_WEIGHTS, dtype)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.base.name,
        "revision": model.base.revision,
        "r": policy.lora_rank,
        "lora_alpha": ADAPTER_SCALE * policy.lora_rank,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": sorted({key[-2] for key in flat}),
        "layers_to_transform": list(range(policy.frozen_layers, policy.layers)),
        "inference_mode": True,
    }
    write_json(folder / ADAPTER_CONFIG, config)


def is_saved_file(name: str) -> bool:
    """Whether either function may write a file of this name."""
    known = (*FILES, TEMPLATES, weights.INDEX, ADAPTER_CONFIG, _ADAPTER_WEIGHTS)
    return name in known or bool(re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", name))


def _transformer(model: Model) -> TransformerPolicy:
    if not isinstance(model.policy, TransformerPolicy):
        raise UserError(
            "Only a model that began as a Hugging Face model can be exported; transformers has no "
            "class for this one. Its own folder stands alone: use it with `bpg chat`."
        )
    return model.policy
