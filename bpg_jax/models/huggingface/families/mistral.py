"""Mistral, Mixtral, Mistral Small 3 and Ministral 3."""

from bpg_jax.models.huggingface.families.family import NO_BIAS, Config, Family, Multimodal
from bpg_jax.models.transformer.architecture import Experts

_DEFAULTS = {"max_position_embeddings": 131072, "num_key_value_heads": 8}


def _with_experts(config: Config) -> Config:
    experts = Experts(config["num_local_experts"], config["num_experts_per_tok"])
    return NO_BIAS | {"experts": experts}


def _first_context(config: Config) -> Config:
    """Past it, Ministral 3 scales its queries up."""
    rope = config.get("rope_scaling") or config["rope_parameters"]
    return {"context": rope["original_max_position_embeddings"]}


MISTRAL = Family(
    defaults=_DEFAULTS | {"sliding_window": 4096},
    block=lambda _: NO_BIAS,
    slides=lambda config, i: True,
)
MIXTRAL = Family(
    defaults=_DEFAULTS | {"rms_norm_eps": 1e-5, "rope_theta": 1e6},
    block=_with_experts,
    slides=lambda config, i: True,
    renames={
        "mlp.router": "block_sparse_moe.gate",
        "mlp.experts.*.gate_proj": "block_sparse_moe.experts.*.w1",
        "mlp.experts.*.down_proj": "block_sparse_moe.experts.*.w2",
        "mlp.experts.*.up_proj": "block_sparse_moe.experts.*.w3",
    },
)
MINISTRAL_3 = Family(
    defaults=_DEFAULTS | {"max_position_embeddings": 262144, "head_dim": 128, "rms_norm_eps": 1e-5},
    block=lambda _: NO_BIAS,
    model=_first_context,
    slides=lambda config, i: True,
)
MISTRAL_3 = Multimodal(text_type="mistral")
