"""SmolLM3, which leaves positions out of some layers."""

from bpg_jax.models.huggingface.families.family import Config, Family


def _rotates(config: Config, i: int) -> bool:
    listed = config.get("no_rope_layers")
    return bool(listed[i] if listed else (i + 1) % config["no_rope_layer_interval"])


SMOLLM_3 = Family(
    defaults={
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
        "no_rope_layer_interval": 4,
    },
    slides=lambda config, i: config.get("use_sliding_window", False) and not _rotates(config, i),
    rotates=_rotates,
)
