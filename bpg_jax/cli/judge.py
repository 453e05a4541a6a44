"""`bpg judge`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.judging.options import JudgeOptions


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        model="The model folder, or Hugging Face model, through which the judge reads replies.",
        data="Rated replies.",
        out="The judge's folder to write.",
    )
    flags.define_options(values, JudgeOptions, Columns)
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    return bpg_jax.judge(
        values.model,
        values.data,
        values.out,
        flags.read_options(values, JudgeOptions),
        columns=flags.read_options(values, Columns),
        overwrite=values.overwrite,
    )
