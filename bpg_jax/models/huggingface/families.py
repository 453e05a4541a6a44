"""Reads a `config.json` as an Architecture, refusing by name what the blocks do not compute."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bpg_jax.errors import UserError
from bpg_jax.files import Path, read_json
from bpg_jax.models.transformer.architecture import Architecture, BlockShape, Layer

Config = dict[str, Any]
_FULL, _SLIDING = "full_attention", "sliding_attention"
_MOST_LAYERS = 1024


class Family(NamedTuple):
    defaults: Config  # transformers' own, for what a config.json leaves out.
    block: Config  # The fields of `BlockShape` that no setting changes.
    # Whether layer i has a window, where `layer_types` does not say. None: it has no windows.
    slides: Callable[[Config, int], bool] | None = None
    rope_types: tuple[str, ...] = ("default", "linear", "llama3")


def _qwen_slides(config: Config, i: int) -> bool:
    return config.get("use_sliding_window", False) and i >= config["max_window_layers"]


def _rotates(config: Config, i: int) -> bool:
    """SmolLM3 leaves positions out of some layers."""
    if config["model_type"] != "smollm3":
        return True
    listed = config.get("no_rope_layers")
    return bool(listed[i] if listed else (i + 1) % config["no_rope_layer_interval"])


_NO_BIAS = {"qkv_bias": False, "output_bias": False, "mlp_bias": False}
_QWEN = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}
FAMILIES = {
    "llama": Family({}, {}),
    "qwen2": Family(_QWEN, _NO_BIAS | {"qkv_bias": True}, _qwen_slides),
    "qwen3": Family(
        _QWEN | {"head_dim": 128}, {"head_norms": True, "mlp_bias": False}, _qwen_slides
    ),
    "mistral": Family(
        {"max_position_embeddings": 131072, "sliding_window": 4096, "num_key_value_heads": 8},
        _NO_BIAS,
        lambda config, i: True,
    ),
    "gemma3_text": Family(
        {
            **{"max_position_embeddings": 131072, "vocab_size": 262208, "head_dim": 256},
            **{"num_key_value_heads": 4, "query_pre_attn_scalar": 256, "rope_theta": 1e6},
            **{"sliding_window": 4096, "sliding_window_pattern": 6, "rope_local_base_freq": 1e4},
            **{"tie_word_embeddings": True, "hidden_activation": "gelu_pytorch_tanh"},
        },
        {
            **{"head_norms": True, "outer_norms": True, "gain_offset": 1.0},
            **{"activation": "gelu_pytorch_tanh", "mlp_bias": False},
        },
        lambda config, i: bool((i + 1) % config["sliding_window_pattern"]),
    ),
    "smollm3": Family(
        {
            **{"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6},
            **{"tie_word_embeddings": True, "no_rope_layer_interval": 4},
        },
        {},
        lambda config, i: config.get("use_sliding_window", False) and not _rotates(config, i),
    ),
    "phi3": Family(
        {
            "max_position_embeddings": 4096,
            "original_max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5,
        },
        _NO_BIAS | {"fused": True},
        lambda config, i: True,
        ("default", "longrope", "su"),
    ),
}
_DEFAULTS = {"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4}


def read_architecture(path: Path) -> Architecture:
    config = read_json(path)
    try:
        _allow(config, {"model_type": list(FAMILIES)}, path)
        family = FAMILIES[config["model_type"]]
        return _architecture(_DEFAULTS | family.defaults | config, family, path)
    except KeyError as error:
        raise UserError(f"{path} has no {error}. Restore the model's own file.") from None
    except UserError:
        raise
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore the model's own file.") from None


def _architecture(config: Config, family: Family, path: Path) -> Architecture:
    ropes, is_phi = (
        {kind: _rope(config, kind) for kind in (_FULL, _SLIDING)},
        "fused" in family.block,
    )
    supported: dict[str, list[Any]] = {
        "rope_type": list(family.rope_types),
        "hidden_activation" if "activation" in family.block else "hidden_act": [
            family.block.get("activation", "silu")
        ],
        "use_sliding_window": [False, True] if family.slides else [False],
        "layer_types": [_FULL, _SLIDING] if family.slides else [_FULL],
        "use_bidirectional_attention": [False],
        **{name: [] for name in ("final_logit_softcapping", "attn_logit_softcapping")},
        "quantization_config": [],
        # `auto_map` names code that may compute anything. Phi-3's is what transformers took in.
        **({} if is_phi else {"auto_map": [], "partial_rotary_factor": [1]}),
    }
    for rope in ropes.values():
        _allow(config | rope, supported, path)
    block, full = _block(config, family, ropes[_FULL]), ropes[_FULL]
    if not 0 < config["num_hidden_layers"] <= _MOST_LAYERS:
        raise ValueError(f"num_hidden_layers is {config['num_hidden_layers']}")
    layers = []
    for i in range(config["num_hidden_layers"]):
        listed = config.get("layer_types")
        slides = (
            listed[i] == _SLIDING if listed else bool(family.slides and family.slides(config, i))
        )
        frequencies = _frequencies(ropes[_SLIDING if slides else _FULL], block.head_size)
        has_window = slides and config.get("use_sliding_window", True)
        window = config.get("sliding_window") if has_window else None
        layers.append(Layer(window and int(window), frequencies if _rotates(config, i) else ()))
    # Past its first context Phi-3 changes every position's rotation, and so what came before.
    context = full["original_max_position_embeddings"] if "short_factor" in full else None
    architecture = Architecture(
        vocab_size=config["vocab_size"],
        context=context or config["max_position_embeddings"],
        block=block,
        layers=tuple(layers),
        tied=bool(config.get("tie_word_embeddings", False)),
        embedding_scale=block.hidden_size**0.5 if block.outer_norms else 1.0,
    )
    _require_positive(architecture)
    return architecture


def _allow(settings: Config, supported: dict[str, list[Any]], path: Path) -> None:
    for name, allowed in supported.items():
        given = settings.get(name)
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value not in allowed:
                choices = " or ".join(map(repr, allowed))
                wanted = f"whose {name} is {choices}" if allowed else "without it"
                raise UserError(f"{path}: {name}={value!r} is not supported. Use a model {wanted}.")


def _require_positive(part: Architecture | BlockShape) -> None:
    for field in dataclasses.fields(part):
        value, kinds = getattr(part, field.name), (int, field.type)
        is_size = field.type in (int, float) and field.name != "gain_offset"
        if is_size and not (type(value) in kinds and value > 0):
            raise TypeError(f"{field.name} is {value!r}")


def _block(config: Config, family: Family, rope: Config) -> BlockShape:
    heads, bias = config["num_attention_heads"], config.get("attention_bias", False)
    size = config.get("head_dim") or config["hidden_size"] // heads
    block = BlockShape(
        hidden_size=config["hidden_size"],
        intermediate_size=config["intermediate_size"],
        heads=heads,
        key_value_heads=config.get("num_key_value_heads") or heads,
        head_size=size,
        query_scale=(config.get("query_pre_attn_scalar") or size) ** -0.5,
        norm_epsilon=config["rms_norm_eps"],
        rotary_gain=_rotary_gain(rope, config["max_position_embeddings"]),
        **{"qkv_bias": bias, "output_bias": bias, "mlp_bias": config.get("mlp_bias", False)}
        | family.block,
    )
    _require_positive(block)
    if block.heads % block.key_value_heads:
        raise ArithmeticError("num_key_value_heads does not divide num_attention_heads")
    return block


def _rope(config: Config, kind: str) -> Config:
    """The rotary settings of one kind of layer. `rope_scaling` is the older spelling, and wins."""
    given, scaling = config.get("rope_parameters") or {}, config.get("rope_scaling") or {}
    rope = {
        "rope_theta": config["rope_theta"],
        "partial_rotary_factor": config.get("partial_rotary_factor") or 1,
        "original_max_position_embeddings": config["max_position_embeddings"],
    }
    if "rope_local_base_freq" not in config:
        rope |= scaling or given
    elif kind == _FULL:
        rope |= (given.get(kind) or {}) | scaling
    else:
        rope |= {"rope_theta": config["rope_local_base_freq"]} | (given.get(kind) or {})
    original = {k: v for k, v in config.items() if k == "original_max_position_embeddings"}
    return {"rope_type": rope.get("type", "default")} | rope | original


def _frequencies(rope: Config, head_size: int) -> tuple[float, ...]:
    size = int(head_size * rope["partial_rotary_factor"])
    frequencies = rope["rope_theta"] ** -(np.arange(0, size, 2) / size)
    if rope["rope_type"] == "linear":
        frequencies /= rope["factor"]
    elif rope["rope_type"] == "llama3":  # It slows the slowest rotations alone.
        factor, ends = rope["factor"], [rope["low_freq_factor"], rope["high_freq_factor"]]
        kept = np.interp(
            frequencies * rope["original_max_position_embeddings"] / math.tau, ends, [0, 1]
        )
        frequencies *= kept + (1 - kept) / factor
    elif rope["rope_type"] != "default":
        frequencies /= np.array(rope["short_factor"])
    return tuple(frequencies.tolist())


def _rotary_gain(rope: Config, context: int) -> float:
    if "short_factor" not in rope:
        return 1.0
    original = rope["original_max_position_embeddings"]
    stretch = max(rope.get("factor") or context / original, 1)
    return rope.get("attention_factor") or math.sqrt(1 + math.log(stretch) / math.log(original))
