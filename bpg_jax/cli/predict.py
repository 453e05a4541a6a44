"""`bpg predict`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.models.options import Loading

COMMON = ("prompt_column", "completion_column", "overwrite")


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values, judge="The folder that `bpg judge` wrote.", out="The JSONL file to write."
    )
    flags.define_data(values, "Prompts with their replies.")
    flags.define_options(values, Columns, Loading)
    values.set_default("dtype", None)  # The judge's own.
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    given = flags.keywords(values, Columns, Loading)
    return bpg_jax.predict(
        values.judge, values.data, values.out, overwrite=values.overwrite, **given
    )
