"""`bpg pretrain`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.runtime.options import RunOptions
from bpg_jax.training.options import PretrainOptions

COMMON = ("model", "lora_rank", "steps", "hidden_size", "prompt_column", "completion_column")


def define_flags(values: FlagValues) -> None:
    flags.define_data(values, "Unrated conversations.")
    flags.define_required(values, out="The model folder to write.")
    flags.define_optional(
        values,
        model="Fine-tune this model folder or Hugging Face model, in place of a new LSTM.",
        tokenizer_from="Reuse this LSTM's tokenizer, in place of learning one.",
    )
    flags.define_options(values, PretrainOptions, Columns, RunOptions)


def run(values: FlagValues) -> object:
    return bpg_jax.pretrain(
        values.data,
        values.out,
        model=values.model,
        tokenizer_from=values.tokenizer_from,
        **flags.keywords(values, PretrainOptions, Columns, RunOptions),
    )
