"""`score`: existing replies, with a model's log-probabilities."""

import dataclasses
from typing import Any

import numpy as np

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.journal import Journal
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_replies
from bpg_jax.data.writing import Written, records_file, write_records
from bpg_jax.files import PathLike
from bpg_jax.inference.behaviour import scoring_temperature
from bpg_jax.inference.scoring import score_batches
from bpg_jax.jobs.guard import guarded
from bpg_jax.jobs.inputs import whole_examples
from bpg_jax.models.folder import load_model, with_system
from bpg_jax.models.options import Loading
from bpg_jax.options import overridden


@dataclasses.dataclass(frozen=True)
class Scored(Written):
    replies: int
    perplexity: float

    def __str__(self) -> str:
        return (
            f"Wrote {counted(self.replies, 'reply')} to {self.home}. The model was as unsure of "
            f"each token as if it chose among {self.perplexity:.2f} (its perplexity)."
        )


@guarded
def score(
    model: PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    columns: Columns = Columns(),
    overwrite: bool = False,
    **flags: Any,
) -> Scored:
    """Writes the records of `data`, in order, with `model`'s `token_ids` and `logprobs`.

    A record is scored at the `temperature` that it states, or at 1 if that is 0 or missing.
    Calling again after an interruption resumes.
    """
    columns, loading = overridden(flags, columns, Loading())
    target = records_file(out, data, columns, overwrite=overwrite)
    records = read_replies(data, columns)
    bot = with_system(load_model(model, replies=records, **loading.keywords), columns.system)
    examples = whole_examples(bot, records)
    temperatures = np.array([scoring_temperature(record) for record in records])
    arrays = (temperatures, *examples.prompts, *examples.replies)
    journal = Journal(target, (bot.name, bot.policy, *(array.tobytes() for array in arrays)))
    for batch in score_batches(bot, examples, temperatures, journal.done):
        journal.add({row: logprobs.tolist() for row, logprobs in batch.items()})
    scores = [journal.done[row] for row in range(len(records))]
    marks = {"tokenizer": bot.tokenizer.fingerprint, "scored_by": bot.name}
    rows = [
        {**record.fields, "token_ids": ids.tolist(), "logprobs": logprobs, **marks}
        for record, ids, logprobs in zip(records, examples.replies, scores, strict=True)
    ]
    with journal.closing():
        write_records(target, rows)
    perplexity = float(np.exp(min(-np.concatenate(scores).mean(), 80)))
    return Scored(target and str(out), len(records), perplexity, records=rows)
