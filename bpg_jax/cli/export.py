"""`bpg export`"""

from absl.flags import DEFINE_bool, DEFINE_float, DEFINE_string, FlagValues

import bpg_jax
from bpg_jax.cli import flags

COMMON = ("adapter", "temperature", "dtype", "overwrite")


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
    text = "The --{} that the model was tested with, which becomes the export's default."
    for name in ("temperature", "top_p"):
        DEFINE_float(name, 1.0, text.format(name), flag_values=values)
    flags.define_optional(
        values,
        system="The system message for conversations that have none. By default the model's own.",
        rated_baseline="The old bot's rated replies from a test, to put its verdict in the card.",
        rated_candidate="This model's rated replies from that test.",
    )
    text = "Whether a model such as Qwen3 reasons before it answers. By default as it was trained."
    DEFINE_bool("thinking", None, text, flag_values=values)
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    return bpg_jax.export(
        values.model,
        values.out,
        adapter=values.adapter,
        dtype=values.dtype,
        temperature=values.temperature,
        top_p=values.top_p,
        system=values.system,
        thinking=values.thinking,
        rated_baseline=values.rated_baseline,
        rated_candidate=values.rated_candidate,
        overwrite=values.overwrite,
    )
