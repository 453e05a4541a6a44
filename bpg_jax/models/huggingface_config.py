"""Reads a Hugging Face `config.json`, refusing by name whatever `LlamaPolicy` does not compute."""

import dataclasses
from typing import Any

from bpg_jax.errors import UserError
from bpg_jax.files import Path, read_json
from bpg_jax.models.llama import LlamaPolicy

_MOST_PROMPT, _MOST_REPLY = 8192, 2048  # Tokens, unless a flag asks for more.


def read_policy(path: Path) -> LlamaPolicy:
    config = read_json(path)
    try:
        # `rope_scaling` is the older spelling. Where both are given, transformers obeys it.
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        rope = {"rope_type": rope.get("type", "default")} | rope
        _refuse_unsupported(config | rope, path)
        policy = _policy(config, rope)
        _check_values(policy)
        return policy
    except KeyError as error:
        raise UserError(f"{path} has no {error}. Restore the model's own file.") from None
    except (ArithmeticError, AttributeError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore the model's own file.") from None


def _refuse_unsupported(settings: dict[str, Any], path: Path) -> None:
    supported: dict[str, list[Any]] = {
        "model_type": ["llama", "qwen2"],
        "rope_type": ["default", "llama3"],
        "hidden_act": ["silu"],
        "partial_rotary_factor": [1],
        "use_sliding_window": [False],
        "layer_types": ["full_attention"],
        "quantization_config": [],
        "auto_map": [],  # It names code in the model's folder, which may compute anything.
    }
    for name, allowed in supported.items():
        given = settings.get(name)
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value not in allowed:
                choices = " or ".join(map(repr, allowed))
                wanted = f"whose {name} is {choices}" if allowed else "without it"
                raise UserError(f"{path}: {name}={value!r} is not supported. Use a model {wanted}.")


def _check_values(policy: LlamaPolicy) -> None:
    for field in dataclasses.fields(policy):
        value, kinds = getattr(policy, field.name), (int, field.type)
        if field.type in (int, float) and not (type(value) in kinds and value > 0):
            raise TypeError(f"{field.name} is {value!r}")
    if policy.heads % policy.key_value_heads:
        raise ArithmeticError("num_key_value_heads does not divide num_attention_heads")


def _policy(config: dict[str, Any], rope: dict[str, Any]) -> LlamaPolicy:
    qwen = config["model_type"] == "qwen2"
    attention_bias = not qwen and config.get("attention_bias", False)
    heads, context = config["num_attention_heads"], config.get("max_position_embeddings", 2048)
    scaling = {}
    if rope["rope_type"] == "llama3":
        scaling = {
            "rope_factor": rope["factor"],
            "rope_low_frequency": rope["low_freq_factor"],
            "rope_high_frequency": rope["high_freq_factor"],
            "rope_original_context": rope.get("original_max_position_embeddings", context),
        }
    reply_tokens = min(max(context // 4, 512), context // 2, _MOST_REPLY)
    return LlamaPolicy(
        vocab_size=config["vocab_size"],
        hidden_size=config["hidden_size"],
        intermediate_size=config["intermediate_size"],
        layers=config["num_hidden_layers"],
        heads=heads,
        key_value_heads=config.get("num_key_value_heads") or heads,
        head_size=config.get("head_dim") or config["hidden_size"] // heads,
        tied=config.get("tie_word_embeddings", False),
        qkv_bias=qwen or attention_bias,
        attention_output_bias=attention_bias,
        mlp_bias=not qwen and config.get("mlp_bias", False),
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
        rope_theta=(config | rope).get("rope_theta", 10_000.0),
        max_prompt_tokens=min(_MOST_PROMPT, context - reply_tokens),
        max_reply_tokens=reply_tokens,
        trainable_layers=min(LlamaPolicy.trainable_layers, config["num_hidden_layers"]),
        **scaling,
    )
