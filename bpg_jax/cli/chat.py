"""`bpg chat`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.inference.options import Decoding
from bpg_jax.models.options import Loading

COMMON = ("system", "temperature", "thinking")


def define_flags(values: FlagValues) -> None:
    flags.define_required(values, model="A model folder, or a Hugging Face name.")
    flags.define_optional(values, system="The system message. By default the model's own.")
    flags.define_options(values, Decoding, Loading)
    values.set_default("temperature", 0.0)
    flags.define_seed(values)


def run(values: FlagValues) -> object:
    given = flags.keywords(values, Decoding, Loading)
    return bpg_jax.chat(
        values.model, system=values.system, seed=values.seed, echo=not values.json, **given
    )
