"""`bpg propose`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.jobs.waves.options import ProposeOptions
from bpg_jax.models.options import Loading

COMMON = ("count", "data", "rubric", "examples", "teacher", "side_by_side", "system", "overwrite")
HINTS = {
    "rubric": "A file that holds what raters are told. It guides the first replies.",
    "examples": "A few replies that a person wrote as models, in any format that --data reads.",
    "teacher": "A stronger model, by folder or Hugging Face name, that proposes replies.",
    "teacher_url": "Or an OpenAI-compatible address that does, such as http://127.0.0.1:8000/v1.",
    "teacher_model": "The model to ask at --teacher_url. BPG_TEACHER_API_KEY holds any key.",
}
_OPTIONS = (ProposeOptions, Columns, Loading)


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        model="A model folder, or a Hugging Face name.",
        prompts="Prompts or conversations like those that the bot will meet.",
        out="The JSONL file to write.",
    )
    flags.define_data(values, "Rated replies, added to those the model remembers.", required=False)
    flags.define_optional(values, **HINTS)
    flags.define_options(values, *_OPTIONS)
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    return bpg_jax.propose(
        values.model,
        values.prompts,
        values.out,
        data=values.data,
        overwrite=values.overwrite,
        **{name: values[name].value for name in HINTS},
        **flags.keywords(values, *_OPTIONS),
    )
