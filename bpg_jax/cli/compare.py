"""`bpg compare`"""

from absl.flags import DEFINE_float, FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns

COMMON = ("gap", "rating_column")


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        baseline="One model's rated replies.",
        candidate="Another's rated replies to the same prompts.",
    )
    DEFINE_float(
        "gap",
        None,
        "The smallest difference worth finding, for the count of further ratings needed. "
        "By default, the difference seen.",
        flag_values=values,
    )
    flags.define_options(values, Columns)


def run(values: FlagValues) -> object:
    columns = flags.read_options(values, Columns)
    return bpg_jax.compare(values.baseline, values.candidate, gap=values.gap, columns=columns)
