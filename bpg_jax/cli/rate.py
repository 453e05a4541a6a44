"""`bpg rate`"""

from absl.flags import DEFINE_multi_string, FlagValues

import bpg_jax
from bpg_jax.cli import flags
from bpg_jax.data.columns import Columns
from bpg_jax.rating.blind import Scale

COMMON = ("sheet", "rater", "worst", "best", "rater_url", "rater_model", "rubric")


def define_flags(values: FlagValues) -> None:
    flags.define_data(values, "A file of replies.")
    flags.define_required(
        values, out="A .jsonl file for the rated records, or a .xlsx, .csv or .tsv sheet to write."
    )
    DEFINE_multi_string(
        "sheet", None, "A filled-in sheet to read, in place of asking", flag_values=values
    )
    flags.define_optional(
        values,
        sheet_encoding="A CSV sheet's encoding, such as cp1252. By default it is detected.",
        rater="The name to record with each rating.",
        rater_url="Have a model rate, at this OpenAI-compatible address: http://127.0.0.1:8000/v1.",
        rater_model="With --rater_url: the model's name on that server.",
        rubric="A text file that says how to rate, or that text itself.",
        criterion="A name for what is rated, such as 'accuracy', to record with each rating.",
    )
    flags.define_options(values, Scale)
    flags.define_seed(values)
    flags.define_overwrite(values)
    flags.define_options(values, Columns)


def run(values: FlagValues) -> object:
    scale, program = flags.read_options(values, Scale), None
    if values.rater_url or values.rater_model:
        program = bpg_jax.ModelRater(values.rater_url, values.rater_model, values.rubric, scale)
    return bpg_jax.rate(
        values.data,
        values.out,
        scale,
        program=program,
        sheets=values.sheet or (),
        sheet_encoding=values.sheet_encoding,
        rater=values.rater,
        rubric=values.rubric,
        criterion=values.criterion,
        seed=values.seed,
        columns=flags.read_options(values, Columns),
        overwrite=values.overwrite,
    )
