"""`bpg improve`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.cli.propose import HINTS
from bpg_jax.data.columns import Columns
from bpg_jax.jobs.waves.options import ImproveOptions
from bpg_jax.rating.blind import Scale
from bpg_jax.rating.collecting.options import CollectOptions
from bpg_jax.runtime.options import RunOptions
from bpg_jax.training.options import TrainOptions

COMMON = (
    *("rubric", "examples", "ratings", "test_ratings", "raters", "rater_url", "rater_model"),
    *("data", "against", "minutes"),
)
_OPTIONS = (ImproveOptions, TrainOptions, Scale, Columns, RunOptions)


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        model="The model folder, or Hugging Face model, to start from.",
        prompts="Prompts or conversations like those that the bot will meet.",
        out="The model folder to write.",
    )
    flags.define_data(values, "Ratings already in hand.", required=False)
    flags.define_options(values, CollectOptions)
    del values.rubric, values.seed  # They are about more than the page.
    flags.define_optional(
        values,
        **HINTS,
        ml_data="Unrated conversations that the bot should go on imitating while it learns.",
        rater_url="Have a model rate, at this OpenAI-compatible address: http://127.0.0.1:8000/v1.",
        rater_model="With --rater_url: the model's name on that server.",
    )
    flags.define_options(values, *_OPTIONS)
    values[
        "minutes"
    ].help = "The computing time of the whole run. By default it suits the hardware."
    values["overlap"].help = "The share of the prompts that go to two raters; a tenth by default."


def run(values: FlagValues) -> object:
    rater = None
    if values.rater_url or values.rater_model:
        scale = flags.read_options(values, Scale)
        rater = bpg_jax.ModelRater(values.rater_url, values.rater_model, values.rubric, scale)
    given = flags.keywords(values, CollectOptions, *_OPTIONS) | {x: values[x].value for x in HINTS}
    return bpg_jax.improve(
        values.model,
        values.prompts,
        values.out,
        rater=rater,
        data=values.data,
        ml_data=values.ml_data,
        echo=not values.json,
        **given,
    )
