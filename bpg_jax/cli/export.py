"""`bpg export`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags

COMMON = ("overwrite",)


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        model="A model folder that began as a Hugging Face model.",
        out="The Hugging Face folder to write.",
    )
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    return bpg_jax.export(values.model, values.out, overwrite=values.overwrite)
