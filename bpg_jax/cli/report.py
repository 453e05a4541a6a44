"""`bpg report`"""

from absl.flags import FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.models.options import Loading

COMMON = ("model", "rated_baseline", "rated_candidate", "overwrite")


def define_flags(values: FlagValues) -> None:
    flags.define_required(values, out="The HTML file to write.")
    flags.define_optional(
        values,
        model="A folder from `bpg train` or `bpg pretrain`. Two rated files need none.",
        baseline="With --data: open the report with `bpg evaluate`'s verdict against this model.",
        rated_baseline="The old bot's rated replies from a test, to open with its verdict.",
        rated_candidate="The new bot's rated replies from that test.",
    )
    flags.define_data(
        values, "With --baseline: rated logs that neither model was trained on.", required=False
    )
    flags.define_overwrite(values)
    flags.define_options(values, Columns, Loading)


def run(values: FlagValues) -> object:
    return bpg_jax.report(
        values.model,
        values.out,
        baseline=values.baseline,
        data=values.data,
        rated_baseline=values.rated_baseline,
        rated_candidate=values.rated_candidate,
        overwrite=values.overwrite,
        **flags.keywords(values, Columns, Loading),
    )
