"""`score`: existing replies, with a model's log-probabilities."""

import dataclasses

import numpy as np

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.reading import read_replies
from bpg_jax.data.writing import write_records
from bpg_jax.files import PathLike
from bpg_jax.inference.behaviour import scoring_temperature
from bpg_jax.inference.scoring import score_examples
from bpg_jax.jobs.inputs import whole_examples
from bpg_jax.models.folder import load_model


@dataclasses.dataclass(frozen=True)
class Scored:
    out: str
    replies: int
    perplexity: float

    def __str__(self) -> str:
        return f"Wrote {self.replies:,} replies to {self.out}. Perplexity {self.perplexity:.2f}."


def score(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    columns: Columns = Columns(),
    overwrite: bool = False,
) -> Scored:
    """Writes the records of `data`, in order, with `model`'s `token_ids` and `logprobs`.

    A record is scored at the `temperature` that it states, or at 1 if that is 0 or missing.
    """
    target = files.new_file(out, overwrite=overwrite)
    records, bot = read_replies(data, columns), load_model(model)
    examples = whole_examples(bot, records)
    scores = score_examples(bot, examples, np.array([scoring_temperature(r) for r in records]))
    marks = {"tokenizer": bot.tokenizer.fingerprint, "scored_by": bot.name}
    rows = (
        {**record.fields, "token_ids": ids.tolist(), "logprobs": logprobs.tolist(), **marks}
        for record, ids, logprobs in zip(records, examples.replies, scores, strict=True)
    )
    write_records(target, rows)
    return Scored(str(out), len(records), float(np.exp(min(-np.concatenate(scores).mean(), 80))))
