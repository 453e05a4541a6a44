"""Rotary positions (Su et al., 2021), and the ways of stretching them over a longer context."""

import math

import numpy as np

from bpg_jax.models.huggingface.families.family import FULL, Config

USUAL_TYPES = ["default", "linear", "llama3", "yarn"]


def settings(config: Config, kind: str) -> Config:
    """Those of one kind of layer. `rope_scaling` is the older spelling, and wins.

    With a `rope_local_base_freq`, layers with a window have their own, and are not stretched.
    """
    given, scaling = config.get("rope_parameters") or {}, config.get("rope_scaling") or {}
    rope = {
        "rope_theta": config["rope_theta"],
        "partial_rotary_factor": config.get("partial_rotary_factor") or 1,
        "original_max_position_embeddings": config["max_position_embeddings"],
    }
    if "rope_local_base_freq" not in config:
        rope |= scaling or given
    elif kind == FULL:
        rope |= (given.get(kind) or {}) | scaling
    else:
        rope |= {"rope_theta": config["rope_local_base_freq"]} | (given.get(kind) or {})
    rope |= {k: v for k, v in config.items() if k == "original_max_position_embeddings"}
    stretch = config["max_position_embeddings"] / rope["original_max_position_embeddings"]
    rope["stretch"] = rope.get("factor") or stretch
    return {"rope_type": rope.get("type", "default")} | rope


def frequencies(rope: Config, head_size: int) -> tuple[float, ...]:
    size = int(head_size * rope["partial_rotary_factor"])
    plain = rope["rope_theta"] ** -(np.arange(0, size, 2) / size)
    turns = plain * rope["original_max_position_embeddings"] / math.tau
    match rope["rope_type"]:
        case "linear":
            scales = 1 / rope["factor"]
        case "llama3":  # It slows the slowest rotations alone.
            slowed, ends = 1 / rope["factor"], [rope["low_freq_factor"], rope["high_freq_factor"]]
            scales = np.interp(turns, ends, [slowed, 1])
        case "yarn":  # So does YaRN (Peng et al., 2023), along another ramp.
            scales = np.interp(np.arange(len(plain)), _ramp(rope, size), [1, 1 / rope["stretch"]])
        case "longrope" | "su":
            scales = 1 / np.array(rope["short_factor"])
        case _:
            scales = 1
    return tuple((plain * scales).tolist())


def gain(rope: Config) -> float:
    """On the rotated queries and keys: attention over a longer context is sharpened."""
    if rope["rope_type"] not in ("yarn", "longrope", "su"):
        return 1.0
    if rope.get("attention_factor"):
        return rope["attention_factor"]
    stretch = math.log(max(rope["stretch"], 1))
    if rope["rope_type"] != "yarn":
        return math.sqrt(1 + stretch / math.log(rope["original_max_position_embeddings"]))
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        return (1 + 0.1 * rope["mscale"] * stretch) / (1 + 0.1 * rope["mscale_all_dim"] * stretch)
    return 1 + 0.1 * stretch


def _ramp(rope: Config, size: int) -> tuple[float, float]:
    """The frequencies, by number, that turn `beta_fast` and `beta_slow` times in the context."""
    fastest = rope["original_max_position_embeddings"] / math.tau
    first, last = (
        size / 2 * math.log(fastest / turns, rope["rope_theta"])
        for turns in (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1)
    )
    if rope.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first = max(first, 0)
    return first, max(min(last, size - 1), first + 0.001)
