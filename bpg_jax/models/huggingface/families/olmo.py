"""OLMo 2 and 3, which normalise what each half of a block writes, and not what it reads."""

from bpg_jax.models.huggingface.families.family import Family

_BLOCK = {"norms": "after", "query_norms": "whole", "mlp_bias": False}

OLMO_2 = Family(defaults={"rms_norm_eps": 1e-5}, block=lambda _: _BLOCK)
OLMO_3 = Family(
    defaults={
        "rms_norm_eps": 1e-5,
        "rope_theta": 5e5,
        "rope_local_base_freq": 5e5,
        "sliding_window": 4096,
    },
    block=lambda _: _BLOCK,
    slides=lambda config, i: bool((i + 1) % 4),
)
