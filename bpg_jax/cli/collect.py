"""`bpg collect`"""

from absl.flags import DEFINE_bool, FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.inference.options import Decoding
from bpg_jax.models.options import Loading
from bpg_jax.rating.blind import Scale
from bpg_jax.rating.collecting.options import CollectOptions

COMMON = ("data", "raters", "rubric", "side_by_side", "worst", "best", "model", "host", "port")
_OPTIONS = (CollectOptions, Scale, Columns, Decoding, Loading)


def define_flags(values: FlagValues) -> None:
    flags.define_required(values, out="The JSONL file for the rated records.")
    flags.define_data(values, "Replies to rate.", required=False)
    flags.define_optional(values, model="Let raters chat with this model, and rate each reply.")
    flags.define_options(values, *_OPTIONS)
    DEFINE_bool("close", False, "End the round with the answers it has.", flag_values=values)
    flags.define_overwrite(values)


def run(values: FlagValues) -> object:
    given = flags.keywords(values, *_OPTIONS)
    return bpg_jax.collect(
        values.data,
        values.out,
        model=values.model,
        close=values.close,
        overwrite=values.overwrite,
        echo=not values.json,
        **given,
    )
