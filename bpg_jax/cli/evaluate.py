"""`bpg evaluate`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.models.options import Loading

COMMON = ("behaviour_model", "rating_column")


def define_flags(values: FlagValues) -> None:
    flags.define_required(
        values,
        model="The candidate: a model folder, or a Hugging Face name.",
        baseline="The model to compare it with.",
    )
    flags.define_data(values, "Rated, sampled replies that neither model was trained on.")
    flags.define_optional(
        values, behaviour_model="The model that wrote the replies, where the log has no log-probs."
    )
    flags.define_seed(values)
    flags.define_options(values, Columns, Loading)


def run(values: FlagValues) -> object:
    return bpg_jax.evaluate(
        values.model,
        values.baseline,
        values.data,
        behaviour_model=values.behaviour_model,
        seed=values.seed,
        **flags.keywords(values, Columns, Loading),
    )
