"""How a family of models is described: by what it does otherwise than Llama."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

Config = dict[str, Any]
Allowed = dict[str, list[Any] | None]  # The values that a setting may have. None: any.
FULL, SLIDING = "full_attention", "sliding_attention"
NO_BIAS = {"qkv_bias": False, "output_bias": False, "mlp_bias": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """Each function is given config.json, with the defaults filled in."""

    # transformers' own, for what a config.json leaves out.
    defaults: Config = dataclasses.field(default_factory=dict)
    block: Callable[[Config], Config] = lambda config: {}  # Fields of `BlockShape`,
    model: Callable[[Config], Config] = lambda config: {}  # and of `Architecture`.
    # Whether layer i has a window, where `layer_types` does not say. None: no layer may have one.
    slides: Callable[[Config, int], bool] | None = None
    rotates: Callable[[Config, int], bool] = lambda config, i: True
    allowed: Allowed = dataclasses.field(default_factory=dict)
    # Parts of Llama's tensor names, and this family's for them. `*` is an expert's number.
    renames: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Multimodal:
    """A language model, under `text_config`, beside parts that are only carried to the export."""

    text_type: str  # Where `text_config` names no `model_type`.
