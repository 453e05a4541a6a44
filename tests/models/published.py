"""The settings of published models, in the spelling of their own config.json."""
# ruff: noqa: E501

import math


def _model(kind, vocabulary, width, inner, layers, heads, groups, context, **others):
    sizes = {"vocab_size": vocabulary, "hidden_size": width, "intermediate_size": inner}
    sizes |= {"num_hidden_layers": layers, "max_position_embeddings": context}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": groups}
    return {"model_type": kind} | sizes | others


_TIED, _EPSILON = {"tie_word_embeddings": True}, {"rms_norm_eps": 1e-5}
_GEMMA = {"head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 512}
_GEMMA |= {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "hidden_activation": "gelu_pytorch_tanh"}
_QWEN = {"rope_theta": 1e6, "sliding_window": None, "use_sliding_window": False}
_GRANITE = _TIED | {"attention_multiplier": 0.015625, "embedding_multiplier": 12.0}
_YARN = {"rope_type": "yarn", "beta_fast": 32.0, "beta_slow": 1.0}

# fmt: off
PUBLISHED = {
    "Llama-3.2-1B-Instruct": _model(
        "llama", 128256, 2048, 8192, 16, 32, 8, 131072, head_dim=64, rope_theta=5e5, **_TIED,
        **_EPSILON, rope_scaling={"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0,
                                  "high_freq_factor": 4.0, "original_max_position_embeddings": 8192},
    ),
    "Qwen2.5-7B-Instruct with YaRN": _model(
        "qwen2", 152064, 3584, 18944, 28, 28, 4, 32768, **_QWEN,
        rope_scaling={"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768},
    ),
    "Qwen3-0.6B": _model("qwen3", 151936, 1024, 3072, 28, 16, 8, 40960, head_dim=128, **_QWEN, **_TIED),
    "Qwen3-30B-A3B": _model(
        "qwen3_moe", 151936, 2048, 6144, 48, 32, 4, 40960, head_dim=128, **_QWEN, num_experts=128,
        num_experts_per_tok=8, moe_intermediate_size=768, norm_topk_prob=True, mlp_only_layers=[],
        decoder_sparse_step=1,
    ),
    "gemma-3-270m-it": _model(
        "gemma3_text", 262144, 640, 2048, 18, 4, 1, 32768, **_GEMMA,
        layer_types=3 * (5 * ["sliding_attention"] + ["full_attention"]),
    ),
    "gemma-3-1b-it": _model(
        "gemma3_text", 262144, 1152, 6912, 26, 4, 1, 32768, **_GEMMA, sliding_window_pattern=6
    ),
    "gemma-3-4b-it": {  # It leaves most settings to transformers' defaults.
        "model_type": "gemma3",
        "text_config": {
            "model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240,
            "num_hidden_layers": 34, "sliding_window": 1024,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        "vision_config": {"model_type": "siglip_vision_model", "vision_use_head": False},
    },
    "SmolLM3-3B": _model(
        "smollm3", 128256, 2048, 11008, 36, 16, 4, 65536, rope_theta=5e6, **_TIED,
        no_rope_layers=9 * [1, 1, 1, 0], use_sliding_window=False, sliding_window=None,
    ),
    "Phi-4-mini-instruct": _model(  # Its lists of factors are longer, and others.
        "phi3", 200064, 3072, 8192, 32, 24, 8, 131072, **_TIED, **_EPSILON, sliding_window=262144,
        partial_rotary_factor=0.75, original_max_position_embeddings=4096,
        rope_scaling={"type": "longrope", "short_factor": [1.0, 1.5, 3.0], "long_factor": 3 * [4.0]},
    ),
    "Mistral-7B-Instruct-v0.1": _model(
        "mistral", 32000, 4096, 14336, 32, 32, 8, 32768, sliding_window=4096, **_EPSILON
    ),
    "Mixtral-8x7B-Instruct-v0.1": _model(
        "mixtral", 32000, 4096, 14336, 32, 32, 8, 32768, rope_theta=1e6, **_EPSILON,
        num_local_experts=8, num_experts_per_tok=2, sliding_window=None,
    ),
    "Ministral-3-3B-Instruct-2512-BF16": {
        "model_type": "mistral3",
        "text_config": _model(
            "ministral3", 131072, 3072, 9216, 26, 32, 8, 262144, head_dim=128, **_TIED, **_EPSILON,
            rope_parameters=_YARN | {
                "rope_theta": 1e6, "factor": 16.0, "original_max_position_embeddings": 16384,
                "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1,
            },
        ),
        "vision_config": {"model_type": "pixtral"},
    },
    "OLMo-2-0425-1B-Instruct": _model(
        "olmo2", 100352, 2048, 8192, 16, 16, 16, 4096, rope_theta=5e5, rms_norm_eps=1e-6
    ),
    "Olmo-3-7B-Instruct": _model(
        "olmo3", 100278, 4096, 11008, 32, 32, 32, 65536, rope_theta=5e5, rms_norm_eps=1e-6,
        sliding_window=4096, layer_types=8 * (3 * ["sliding_attention"] + ["full_attention"]),
        rope_scaling=_YARN | {"factor": 8.0, "original_max_position_embeddings": 8192,
                              "attention_factor": 1 + 0.1 * math.log(8)},
    ),
    "granite-3.3-2b-instruct": _model(
        "granite", 49159, 2048, 8192, 40, 32, 8, 131072, rope_theta=1e7, **_GRANITE, **_EPSILON,
        logits_scaling=8.0, residual_multiplier=0.22,
    ),
    "granite-3.1-1b-a400m-instruct": _model(
        "granitemoe", 49155, 1024, 512, 24, 16, 8, 131072, rope_theta=1.5e6, **_GRANITE,
        logits_scaling=6.0, residual_multiplier=0.22, num_local_experts=32, num_experts_per_tok=8,
    ),
    "granite-4.0-350m": _model(
        "granitemoehybrid", 100352, 1024, 2048, 28, 16, 4, 32768, rope_theta=10_000_000, **_GRANITE,
        **_EPSILON, logits_scaling=4, residual_multiplier=0.263, shared_intermediate_size=2048,
        num_local_experts=0, num_experts_per_tok=0, position_embedding_type="rope",
        layer_types=28 * ["attention"], mamba_n_heads=4,
    ),
}
# fmt: on

_NARROW = {"hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2}
_NARROW |= {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": None}


def narrowed(config, **changes):
    """Two narrow layers, one of each kind, and a window shorter than the texts.

    The vocabulary, the heads' size and the rotary positions stay.
    """
    if "text_config" in config:
        vision = _NARROW | {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
        parts = {"text_config": narrowed(config["text_config"], **changes)}
        return config | parts | {"vision_config": config["vision_config"] | vision}
    narrow = config | _NARROW | changes
    if "num_attention_heads" in config:
        narrow |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    narrow |= {x: 8 for x in ("moe_intermediate_size", "shared_intermediate_size") if x in config}
    narrow |= {x: min(config[x], 12) for x in ("num_experts", "num_local_experts") if x in config}
    narrow |= {x: config[x][-2:] for x in ("layer_types", "no_rope_layers") if x in config}
    narrow |= {"sliding_window": 6} if config.get("sliding_window") else {}
    return narrow | ({"sliding_window_pattern": 2} if "gemma3" in config["model_type"] else {})
