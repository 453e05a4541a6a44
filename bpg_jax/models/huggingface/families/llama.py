"""Llama 2 and 3, and the many models of their shape, such as SmolLM2."""

from bpg_jax.models.huggingface.families.family import Family

LLAMA = Family()
