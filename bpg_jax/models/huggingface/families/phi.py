"""Phi-3, and Phi-4, which has its shape."""

from bpg_jax.models.huggingface.families.family import NO_BIAS, Config, Family


def _first_context(config: Config) -> Config:
    """Past it, LongRoPE changes every position's rotation, and so what came before."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"context": config["original_max_position_embeddings"]} if "short_factor" in rope else {}


PHI_3 = Family(
    defaults={
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    },
    block=lambda _: NO_BIAS | {"fused_qkv": True, "fused_mlp": True},
    model=_first_context,
    slides=lambda config, i: True,
    allowed={
        "rope_type": ["default", "longrope", "su"],
        "partial_rotary_factor": None,
        "auto_map": None,  # It names the code that transformers took in.
    },
)
