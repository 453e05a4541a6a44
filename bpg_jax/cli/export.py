"""`bpg export`"""

from absl.flags import DEFINE_bool, DEFINE_string, FlagValues

import bpg_jax
from bpg_jax.cli import flags

COMMON = ("adapter", "dtype", "overwrite")


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        model="A model folder that began as a Hugging Face model.",
        out="The Hugging Face folder to write.",
    )
    DEFINE_bool(
        "adapter",
        False,
        "Write only the LoRA adapter, as PEFT and vLLM load it.",
        flag_values=values,
    )
    text = "<float32|bfloat16|float16>: The smaller two round part of a small update away."
    DEFINE_string("dtype", "float32", text, flag_values=values)
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    return bpg_jax.export(
        values.model,
        values.out,
        adapter=values.adapter,
        dtype=values.dtype,
        overwrite=values.overwrite,
    )
