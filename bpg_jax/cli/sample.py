"""`bpg sample`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.inference.options import Decoding
from bpg_jax.models.options import Loading

COMMON = (
    "num_samples",
    "best_of",
    "judge",
    "temperature",
    "max_tokens",
    "system",
    "prompt_column",
    "dtype",
    "overwrite",
)


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values, model="A model folder, or a Hugging Face name.", out="The JSONL file to write."
    )
    flags.define_data(values, "The prompts.")
    flags.define_options(values, Decoding, Columns, Loading)
    flags.define_count(values, "num_samples", 1, "Replies to each prompt.")
    flags.define_count(values, "best_of", 1, "Draws for each reply, of which --judge keeps one.")
    flags.define_optional(values, judge="The --out of `bpg judge`, for --best_of.")
    flags.define_seed(values)
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    return bpg_jax.sample(
        values.model,
        values.data,
        values.out,
        num_samples=values.num_samples,
        best_of=values.best_of,
        judge=values.judge,
        seed=values.seed,
        overwrite=values.overwrite,
        **flags.keywords(values, Decoding, Columns, Loading),
    )
