"""`bpg train`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.runtime.options import RunOptions
from bpg_jax.training.options import TrainOptions

COMMON = (
    *("prompts", "rubric", "examples", "teacher", "minutes", "system"),
    *("prompt_column", "completion_column", "rating_column", "dtype", "lora_rank"),
)
_INPUTS = {
    "prompts": "Unrated prompts or conversations to practise on. By default, the rated prompts.",
    "rubric": "A file that holds what raters were told. It guides the replies that are proposed.",
    "examples": "A few replies that a person wrote as models, in any format that --data reads.",
    "teacher": "A stronger model, by folder or Hugging Face name, that proposes replies.",
    "teacher_url": "Or an OpenAI-compatible address that does, such as http://127.0.0.1:8000/v1.",
    "teacher_model": "The model to ask at --teacher_url. BPG_TEACHER_API_KEY holds any key.",
    "behaviour_model": "The model that wrote the replies that have no logged log-probs.",
    "ml_data": "Unrated conversations that the bot should go on imitating while it learns.",
}


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        model="The model folder, or Hugging Face model, to start from.",
        out="The model folder to write.",
    )
    flags.define_data(values, "Rated replies, added to those the model remembers.", required=False)
    flags.define_optional(values, **_INPUTS)
    flags.define_options(values, TrainOptions, Columns, RunOptions)


def run(values: FlagValues) -> object:
    return bpg_jax.train(
        values.model,
        values.data,
        values.out,
        **{name: values[name].value for name in _INPUTS},
        **flags.keywords(values, TrainOptions, Columns, RunOptions),
    )
