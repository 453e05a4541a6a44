"""The families of models that load. To add one, describe it in a file here and list it below."""

from bpg_jax.models.huggingface.families import (
    gemma,
    granite,
    llama,
    mistral,
    olmo,
    phi,
    qwen,
    smollm,
)
from bpg_jax.models.huggingface.families.family import Family, Multimodal

# By the `model_type` in config.json.
FAMILIES: dict[str, Family] = {
    "gemma3_text": gemma.GEMMA_3,
    "granite": granite.GRANITE,
    "granitemoe": granite.GRANITE_MOE,
    "granitemoehybrid": granite.GRANITE_4,
    "llama": llama.LLAMA,
    "ministral3": mistral.MINISTRAL_3,
    "mistral": mistral.MISTRAL,
    "mixtral": mistral.MIXTRAL,
    "olmo2": olmo.OLMO_2,
    "olmo3": olmo.OLMO_3,
    "phi3": phi.PHI_3,
    "qwen2": qwen.QWEN_2,
    "qwen3": qwen.QWEN_3,
    "qwen3_moe": qwen.QWEN_3_MOE,
    "smollm3": smollm.SMOLLM_3,
}
MULTIMODAL: dict[str, Multimodal] = {
    "gemma3": gemma.GEMMA_3_WITH_VISION,
    "mistral3": mistral.MISTRAL_3,
}
