"""`bpg train`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.runtime.options import RunOptions
from bpg_jax.training.options import TrainOptions

COMMON = (
    "prompts",
    "system",
    "prompt_column",
    "completion_column",
    "rating_column",
    "dtype",
    "lora_rank",
    "rounds",
)


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        model="The model folder, or Hugging Face model, to start from.",
        out="The model folder to write.",
    )
    flags.define_data(values, "Rated replies.")
    flags.define_optional(
        values,
        prompts="Unrated prompts or conversations to rehearse on. By default, the rated prompts.",
        behaviour_model="The model that wrote the replies that have no logged log-probs.",
        ml_data="Unrated conversations that the bot should go on imitating while it learns.",
    )
    flags.define_options(values, TrainOptions, Columns, RunOptions)


def run(values: FlagValues) -> object:
    return bpg_jax.train(
        values.model,
        values.data,
        values.out,
        prompts=values.prompts,
        behaviour_model=values.behaviour_model,
        ml_data=values.ml_data,
        **flags.keywords(values, TrainOptions, Columns, RunOptions),
    )
