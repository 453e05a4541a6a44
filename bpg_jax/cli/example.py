"""`bpg example`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags

COMMON = ("out",)


def define_flags(values: FlagValues) -> None:
    flags.define_optional(values, out="The folder for the example's files.")
    values.set_default("out", "example")


def run(values: FlagValues) -> object:
    return bpg_jax.example(values.out)
