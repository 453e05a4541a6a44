"""`bpg check`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.models.options import Loading

COMMON = ("model", "prompt_column", "completion_column", "rating_column", "rater_column", "system")


def define_flags(values: FlagValues) -> None:
    flags.define_data(values, "The rated replies.")
    flags.define_optional(values, model="Also show and check the records as this model reads them.")
    flags.define_options(values, Columns, Loading)


def run(values: FlagValues) -> object:
    return bpg_jax.check(values.data, values.model, **flags.keywords(values, Columns, Loading))
