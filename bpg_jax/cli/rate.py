"""`bpg rate`"""

from absl.flags import DEFINE_multi_string, DEFINE_string, FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.evaluation.rating.blind import Scale

COMMON = ("sheet", "rater", "worst", "best")


def define_flags(values: FlagValues) -> None:
    flags.define_data(values, "A file of replies.")
    flags.define_required(
        values, out="A .jsonl file for the rated records, or a .xlsx, .csv or .tsv sheet to write."
    )
    DEFINE_multi_string(
        "sheet", None, "A filled-in sheet to read, in place of asking", flag_values=values
    )
    DEFINE_string("sheet_encoding", "utf-8-sig", "A CSV sheet's encoding.", flag_values=values)
    flags.define_optional(values, rater="The name to record with each rating.")
    flags.define_options(values, Scale)
    flags.define_seed(values)
    flags.define_overwrite(values)
    flags.define_options(values, Columns)


def run(values: FlagValues) -> object:
    return bpg_jax.rate(
        values.data,
        values.out,
        flags.read_options(values, Scale),
        sheets=values.sheet or (),
        sheet_encoding=values.sheet_encoding,
        rater=values.rater,
        seed=values.seed,
        columns=flags.read_options(values, Columns),
        overwrite=values.overwrite,
    )
