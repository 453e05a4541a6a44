"""Reads a `config.json` as an Architecture, refusing by name what the blocks do not compute."""

import contextlib
import dataclasses
from collections.abc import Iterator

from bpg_jax.errors import UserError
from bpg_jax.files import Path, read_json
from bpg_jax.models.huggingface.families import FAMILIES, MULTIMODAL, rotary
from bpg_jax.models.huggingface.families.family import FULL, SLIDING, Allowed, Config, Family
from bpg_jax.models.huggingface.naming import Naming
from bpg_jax.models.transformer.architecture import Architecture, BlockShape, Layer

_MOST_LAYERS = 1024
_DEFAULTS = {"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4}
# For any family that does not say otherwise. `auto_map` names code that may compute anything.
_ALLOWED: Allowed = {
    "rope_type": rotary.USUAL_TYPES,
    "partial_rotary_factor": [1],
    "hidden_act": ["silu"],
    "use_bidirectional_attention": [False],
    "final_logit_softcapping": [],
    "attn_logit_softcapping": [],
    "quantization_config": [],
    "auto_map": [],
}
_WITH_WINDOWS: Allowed = {"layer_types": [FULL, SLIDING]}
_WITHOUT_WINDOWS: Allowed = {"layer_types": [FULL], "use_sliding_window": [False]}


def read_architecture(path: Path) -> Architecture:
    with _reading(path):
        config, family = _language_model(read_json(path), path)
        allowed = _ALLOWED | (_WITH_WINDOWS if family.slides else _WITHOUT_WINDOWS) | family.allowed
        for kind in (FULL, SLIDING):
            _allow(config | rotary.settings(config, kind), allowed, path)
        return _architecture(config, family)


def read_naming(path: Path) -> Naming:
    with _reading(path):
        whole = read_json(path)
        return Naming(_language_model(whole, path)[1].renames, whole["model_type"] in MULTIMODAL)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"{path} has no {error}. Restore the model's own file.") from None
    except UserError:
        raise
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore the model's own file.") from None


def _language_model(config: Config, path: Path) -> tuple[Config, Family]:
    """Its settings, with the defaults filled in."""
    _allow(config, {"model_type": sorted([*FAMILIES, *MULTIMODAL])}, path)
    if outer := MULTIMODAL.get(config["model_type"]):
        shared = ("tie_word_embeddings", "quantization_config", "auto_map")
        inherited = {name: config[name] for name in shared if name in config}
        config = inherited | {"model_type": outer.text_type} | config["text_config"]
        _allow(config, {"model_type": list(FAMILIES)}, path)
    family = FAMILIES[config["model_type"]]
    return _DEFAULTS | family.defaults | config, family


def _allow(settings: Config, allowed: Allowed, path: Path) -> None:
    for name, values in allowed.items():
        given = settings.get(name)
        for value in given if isinstance(given, list) else [given]:
            if values is not None and value is not None and value not in values:
                choices = " or ".join(map(repr, values))
                wanted = f"whose {name} is {choices}" if values else "without it"
                raise UserError(f"{path}: {name}={value!r} is not supported. Use a model {wanted}.")


def _architecture(config: Config, family: Family) -> Architecture:
    if not 0 < (count := config["num_hidden_layers"]) <= _MOST_LAYERS:
        raise ValueError(f"num_hidden_layers is {count}")
    block = _block(config, family)
    usual = {
        "vocab_size": config["vocab_size"],
        "context": config["max_position_embeddings"],
        "block": block,
        "layers": tuple(_layer(config, family, block, i) for i in range(count)),
        "tied": bool(config.get("tie_word_embeddings", False)),
    }
    architecture = Architecture(**usual | family.model(config))
    _require_positive(architecture)
    return architecture


def _block(config: Config, family: Family) -> BlockShape:
    heads, bias = config["num_attention_heads"], config.get("attention_bias", False)
    size = config.get("head_dim") or config["hidden_size"] // heads
    usual = {
        "hidden_size": config["hidden_size"],
        "intermediate_size": config["intermediate_size"],
        "heads": heads,
        "key_value_heads": config.get("num_key_value_heads") or heads,
        "head_size": size,
        "query_scale": size**-0.5,
        "norm_epsilon": config["rms_norm_eps"],
        "qkv_bias": bias,
        "output_bias": bias,
        "mlp_bias": config.get("mlp_bias", False),
    }
    block = BlockShape(**usual | family.block(config))
    _require_positive(block)
    if block.heads % block.key_value_heads:
        raise ArithmeticError("num_key_value_heads does not divide num_attention_heads")
    if block.experts and block.experts.active not in range(1, block.experts.total + 1):
        raise ValueError(f"num_experts_per_tok is {block.experts.active!r}")
    return block


def _layer(config: Config, family: Family, block: BlockShape, i: int) -> Layer:
    listed = config.get("layer_types")
    slides = listed[i] == SLIDING if listed else bool(family.slides and family.slides(config, i))
    has_window = slides and config.get("use_sliding_window", True) and config.get("sliding_window")
    window = int(config["sliding_window"]) if has_window else None
    if not family.rotates(config, i):
        return Layer(window, ())
    rope = rotary.settings(config, SLIDING if slides else FULL)
    return Layer(window, rotary.frequencies(rope, block.head_size), rotary.gain(rope))


def _require_positive(part: Architecture | BlockShape) -> None:
    for field in dataclasses.fields(part):
        value, kinds = getattr(part, field.name), (int, field.type)
        is_size = field.type in (int, float) and field.name != "gain_offset"
        if is_size and not (type(value) in kinds and value > 0):
            raise TypeError(f"{field.name} is {value!r}")
