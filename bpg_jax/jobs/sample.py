"""`sample`: a model's replies, logged with all that learning from them later needs."""

import dataclasses
import hashlib
from typing import Any

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.journal import Journal
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_prompts
from bpg_jax.data.records import REPLY_FIELDS, Record
from bpg_jax.data.writing import Written, records_file, shaped_like_prompt, write_records
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import Reply, sample_batches
from bpg_jax.jobs.best_of import best_rows, chooser
from bpg_jax.jobs.guard import guarded
from bpg_jax.jobs.inputs import prompt_ids
from bpg_jax.models.folder import load_model, with_system
from bpg_jax.models.options import Loading
from bpg_jax.models.policy import Model
from bpg_jax.models.seen import trained_on
from bpg_jax.options import overridden
from bpg_jax.terminal import log

_MOST_SAMPLES = 100_000


@dataclasses.dataclass(frozen=True)
class Sampled(Written):
    replies: int
    unfinished: int  # Cut at the length limit.

    def __str__(self) -> str:
        cut = f" {self.unfinished:,} were cut at the length limit." if self.unfinished else ""
        return f"Wrote {counted(self.replies, 'reply')} to {self.home}.{cut}"


@guarded
def sample(
    model: PathLike,
    data: Data,
    out: PathLike | None = None,
    decoding: Decoding = Decoding(),
    *,
    num_samples: int = 1,
    best_of: int = 1,
    judge: PathLike | None = None,
    seed: int = 0,
    columns: Columns = Columns(),
    overwrite: bool = False,
    **flags: Any,
) -> Sampled:
    """Writes `num_samples` records for each prompt in `data`, in order.

    The input's fields pass through, except those about an earlier reply, such as its rating. A
    prompt that the model was trained on gets `trained_on`, and `compare` leaves it out.
    With a `judge`, each record is the best of `best_of` draws, and has no log-probs.
    Calling again after an interruption resumes.
    """
    decoding, columns, loading = overridden(flags, decoding, columns, Loading())
    decoding = dataclasses.replace(
        decoding, max_tokens=decoding.max_tokens or loading.max_reply_tokens
    )
    if not 1 <= num_samples <= _MOST_SAMPLES:
        raise UserError(
            f"--num_samples={num_samples} is out of range. It must be at least 1 and at most "
            f"{_MOST_SAMPLES:,}."
        )
    target = records_file(out, data, columns, overwrite=overwrite)
    choosing = chooser(judge, best_of, decoding)
    asked, bot = read_prompts(data, columns), load_model(model, **loading.keywords)
    bot = with_system(bot, columns.system)
    if bot.tokenizer.system and any(not x.prompt or x.prompt[0].role != "system" for x in asked):
        log.info(
            "Prompts with no system message get the one that this model was trained with. To "
            "compare another model, give it the same --system."
        )
    seen = trained_on(asked, model)
    draws = num_samples * best_of
    records = [record for record in asked for _ in range(draws)]
    prompts = [ids for ids in prompt_ids(bot, asked) for _ in range(draws)]
    causes = (bot.name, bot.policy, decoding, seed, *(ids.tobytes() for ids in prompts))
    journal = Journal(target, causes)
    for batch in sample_batches(bot, prompts, decoding, seed=seed, done=journal.done):
        journal.add(batch)
    replies = [Reply(*journal.done[row]) for row in range(len(records))]
    origin = _origin(bot, decoding)
    rows = [
        {
            **{name: value for name, value in record.fields.items() if name not in REPLY_FIELDS},
            "completion": shaped_like_prompt(bot.tokenizer.message(reply.token_ids), record),
            **logged_fields(bot, decoding, reply),
            **({"trained_on": True} if seen[index // draws] else {}),
            "sample_id": _draw_id(origin, seed, index, prompt_key(record.prompt)),
        }
        for index, (record, reply) in enumerate(zip(records, replies, strict=True))
    ]
    if choosing:
        drawn = [_answered(bot, *pair) for pair in zip(records, replies, strict=True)]
        rows = [_picked(rows[row], best_of) for row in best_rows(choosing, drawn, best_of)]
    with journal.closing():
        write_records(target, rows)
    unfinished = sum(row["finish_reason"] == "length" for row in rows)
    return Sampled(target and str(out), len(rows), unfinished, records=rows)


def logged_fields(bot: Model, decoding: Decoding, reply: Reply) -> dict[str, Any]:
    drawn = {"token_ids": reply.token_ids, "logprobs": reply.logprobs}
    return (
        drawn | {"finish_reason": "stop" if reply.finished else "length"} | _origin(bot, decoding)
    )


def _answered(bot: Model, asked: Record, reply: Reply) -> Record:
    message = bot.tokenizer.message(reply.token_ids)
    return Record(
        prompt=asked.prompt,
        completion=message.content,
        reply_extras=message.extras,
        finished=reply.finished,
        place=asked.place,
    )


def _picked(row: dict[str, Any], best_of: int) -> dict[str, Any]:
    """The chance of being drawn is not the chance of being picked, so no estimate may use it."""
    kept = {name: value for name, value in row.items() if name != "logprobs"}
    return kept | {"reshaped_by": "best_of", "sample_id": _draw_id(row["sample_id"], best_of)}


def _origin(bot: Model, decoding: Decoding) -> dict[str, Any]:
    settings = {"temperature": decoding.temperature, "top_p": decoding.top_p}
    return {"model": bot.name, "tokenizer": bot.tokenizer.fingerprint} | settings


def _draw_id(*causes: object) -> str:
    return hashlib.blake2b(repr(causes).encode(), digest_size=8).hexdigest()
