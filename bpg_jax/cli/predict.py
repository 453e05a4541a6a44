"""`bpg predict`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        judge="The folder that `bpg judge` wrote.",
        data="Prompts with their replies.",
        out="The JSONL file to write.",
    )
    flags.define_options(values, Columns)
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    columns = flags.read_options(values, Columns)
    return bpg_jax.predict(
        values.judge, values.data, values.out, columns=columns, overwrite=values.overwrite
    )
