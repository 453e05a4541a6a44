"""`bpg demo`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags

COMMON = ("out",)


def define_flags(values: FlagValues) -> None:
    flags.define_optional(values, out="The folder for the demo's data, models and report.")
    values.set_default("out", "demo")
    flags.define_seed(values)


def run(values: FlagValues) -> object:
    return bpg_jax.demo(values.out, seed=values.seed)
