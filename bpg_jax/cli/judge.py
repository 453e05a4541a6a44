"""`bpg judge`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.judging.options import JudgeOptions

COMMON = ("prompt_column", "completion_column", "rating_column", "system", "overwrite")


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        model="The model folder, or Hugging Face model, through which the judge reads replies.",
        out="The judge's folder to write.",
    )
    flags.define_data(values, "Rated replies.")
    flags.define_options(values, JudgeOptions, Columns)
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    given = flags.keywords(values, JudgeOptions, Columns)
    return bpg_jax.judge(values.model, values.data, values.out, overwrite=values.overwrite, **given)
