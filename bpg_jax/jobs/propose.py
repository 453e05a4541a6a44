"""`propose`: the next wave of replies to rate."""

import dataclasses
import shlex
from typing import Any

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_feedback, read_replies
from bpg_jax.data.writing import Written, records_file, write_records
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.jobs import material, planning
from bpg_jax.jobs.guard import guarded
from bpg_jax.jobs.proposer import Proposer, adding, next_wave, reply_limit
from bpg_jax.jobs.taught import Taught
from bpg_jax.jobs.waves.options import ProposeOptions
from bpg_jax.models.folder import load_model, with_system
from bpg_jax.models.options import Loading
from bpg_jax.options import overridden
from bpg_jax.rating.blind import read_rubric
from bpg_jax.terminal import log
from bpg_jax.training.options import TrainOptions
from bpg_jax.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Proposed(Written):
    replies: int
    wave: int
    helped: int  # Written with the rubric and examples in view, or by the teacher.

    def __str__(self) -> str:
        lines = [f"Wrote {counted(self.replies, 'reply')} to {self.home}."]
        if self.helped:
            lines.append(f"{self.helped:,} were written with hints, or by the teacher.")
        if self.out:
            lines.append(f"Next: bpg collect --data={shlex.quote(self.out)} --out=rated.jsonl")
        return "\n".join(lines)


@guarded
def propose(
    model: PathLike,
    prompts: Data,
    out: PathLike | None = None,
    *,
    data: Data | None = None,
    rubric: PathLike | None = None,
    examples: Data | None = None,
    teacher: PathLike | None = None,
    teacher_url: str | None = None,
    teacher_model: str | None = None,
    columns: Columns = Columns(),
    overwrite: bool = False,
    **flags: Any,
) -> Proposed:
    """Writes `count` unrated replies to some of `prompts`, for `collect`, `rate` or another tool.

    None is among the ratings in `data` or those that `model` remembers, and prompts that have no
    rating come first. Each record has `written_by`.
    """
    options, columns, loading = overridden(flags, ProposeOptions(), columns, Loading())
    recipe = Recipe.of(TrainOptions(seed=options.seed, **loading.keywords))
    target = records_file(out, prompts, columns, overwrite=overwrite)
    taught = adding(
        Taught.read(model),
        [] if data is None else read_feedback(data, columns),
        [] if examples is None else material.read_beside(read_replies, examples, columns),
        read_rubric(rubric),
    )
    loading = dataclasses.replace(loading, dtype=loading.dtype or planning.usual(model).dtype)
    bot = load_model(model, replies=taught.feedback, **loading.keywords)
    bot = with_system(bot, columns.system)
    asked = material.practice_prompts(bot, prompts, columns, options.seed)
    writer, _ = material.teacher_of(teacher, teacher_url, teacher_model, recipe)
    if writer and taught.origin:
        log.warning("Ratings have changed this bot, so it writes alone. Give `train` the teacher.")

    count, wave = options.count, next_wave(taught.feedback)
    count -= count % 2 * options.side_by_side
    limit = options.max_tokens or reply_limit(bot, taught)
    proposer = Proposer(bot, taught, options.seed, writer)
    if not (rows := proposer.rows(asked, count, limit, wave, in_pairs=options.side_by_side)):
        raise UserError("The bot wrote nothing new to rate. Give more --prompts.")
    if len(rows) < count:
        log.warning(f"Found only {counted(len(rows), 'new reply')}. More --prompts would help.")
    write_records(target, rows)
    helped = sum(row["written_by"] != "bot" for row in rows)
    return Proposed(target and str(out), len(rows), wave, helped, records=rows)
