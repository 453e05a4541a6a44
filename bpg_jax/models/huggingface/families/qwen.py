"""Qwen2, Qwen2.5 and Qwen3."""

from bpg_jax.models.huggingface.families.family import NO_BIAS, Config, Family
from bpg_jax.models.transformer.architecture import Experts

_DEFAULTS = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}
_QWEN_3 = {"query_norms": "by head", "mlp_bias": False}


def _slides(config: Config, i: int) -> bool:
    return config.get("use_sliding_window", False) and i >= config["max_window_layers"]


def _with_experts(config: Config) -> Config:
    count = config.get("num_local_experts") or config["num_experts"]
    experts = Experts(count, config["num_experts_per_tok"], config["norm_topk_prob"])
    return _QWEN_3 | {"experts": experts, "intermediate_size": config["moe_intermediate_size"]}


QWEN_2 = Family(defaults=_DEFAULTS, block=lambda _: NO_BIAS | {"qkv_bias": True}, slides=_slides)
QWEN_3 = Family(defaults=_DEFAULTS | {"head_dim": 128}, block=lambda _: _QWEN_3, slides=_slides)
QWEN_3_MOE = Family(
    defaults={"max_position_embeddings": 32768, "num_key_value_heads": 4, "norm_topk_prob": False},
    block=_with_experts,
    allowed={"decoder_sparse_step": [1], "mlp_only_layers": []},
    renames={"mlp.router": "mlp.gate"},
)
