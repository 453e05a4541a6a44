"""Gemma 3. From 4B up it has a vision part."""

from bpg_jax.models.huggingface.families.family import Config, Family, Multimodal


def _block(config: Config) -> Config:
    return {
        "query_scale": config["query_pre_attn_scalar"] ** -0.5,
        "query_norms": "by head",
        "norms": "both",
        "gain_offset": 1.0,
        "activation": "gelu_pytorch_tanh",
        "mlp_bias": False,
    }


GEMMA_3 = Family(
    defaults={
        "max_position_embeddings": 131072,
        "vocab_size": 262208,
        "head_dim": 256,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "query_pre_attn_scalar": 256,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "tie_word_embeddings": True,
    },
    block=_block,
    model=lambda config: {"embedding_scale": config["hidden_size"] ** 0.5},
    slides=lambda config, i: bool((i + 1) % config["sliding_window_pattern"]),
    allowed={"hidden_activation": ["gelu_pytorch_tanh"], "hidden_act": None},
)
GEMMA_3_WITH_VISION = Multimodal(text_type="gemma3_text")
