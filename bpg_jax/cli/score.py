"""`bpg score`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.models.options import Loading

COMMON = ("prompt_column", "completion_column", "system", "dtype", "overwrite")


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values, model="A model folder, or a Hugging Face name.", out="The JSONL file to write."
    )
    flags.define_data(values, "Prompts with their replies.")
    flags.define_options(values, Columns, Loading)
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    given = flags.keywords(values, Columns, Loading)
    return bpg_jax.score(values.model, values.data, values.out, overwrite=values.overwrite, **given)
