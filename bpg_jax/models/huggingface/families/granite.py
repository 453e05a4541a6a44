"""Granite 3, with or without experts, and those Granite 4 models that have no Mamba layers."""

from bpg_jax.models.huggingface.families.family import FULL, Config, Family
from bpg_jax.models.transformer.architecture import Experts

_DEFAULTS = dict.fromkeys(
    ("attention_multiplier", "embedding_multiplier", "logits_scaling", "residual_multiplier"), 1.0
)
_FUSED = {"fused_mlp": True, "mlp_bias": False}


def _block(config: Config) -> Config:
    return {
        "query_scale": config["attention_multiplier"],
        "residual_scale": config["residual_multiplier"],
    }


def _model(config: Config) -> Config:
    return {
        "embedding_scale": config["embedding_multiplier"],
        "output_scale": 1 / config["logits_scaling"],
    }


def _with_experts(config: Config) -> Config:
    experts = Experts(config["num_local_experts"], config["num_experts_per_tok"])
    return _block(config) | _FUSED | {"experts": experts}


def _fourth(config: Config) -> Config:
    return _block(config) | _FUSED | {"intermediate_size": config["shared_intermediate_size"]}


GRANITE = Family(defaults=_DEFAULTS, block=_block, model=_model)
GRANITE_MOE = Family(
    defaults=_DEFAULTS,
    block=_with_experts,
    model=_model,
    renames={
        "mlp.router": "block_sparse_moe.router.layer",
        "mlp.experts.*.gate_up_proj": "block_sparse_moe.input_linear",
        "mlp.experts.*.down_proj": "block_sparse_moe.output_linear",
    },
)
GRANITE_4 = Family(
    defaults=_DEFAULTS | {"layer_types": ["mamba"], "num_local_experts": 8},
    block=_fourth,
    model=_model,
    rotates=lambda config, i: config.get("position_embedding_type") == "rope",
    allowed={"layer_types": ["attention", FULL], "num_local_experts": [0]},
    renames={
        "mlp.gate_up_proj": "shared_mlp.input_linear",
        "mlp.down_proj": "shared_mlp.output_linear",
    },
)
