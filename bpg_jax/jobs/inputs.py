"""What the jobs that run a model do alike with their input."""

import hashlib

import numpy as np

from bpg_jax.data.examples import Examples, encode
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.records import Prompt, Record
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.policy import Model
from bpg_jax.terminal import log

MAX_TOKENS = 4096  # Scoring is not bound by the length that a model was trained to.


def usable_examples(model: Model, records: list[Record]) -> Examples:
    """The records as token ids. Those that cannot be used are counted aloud."""
    examples, limit = encode_for(model, records), model.policy.max_reply_tokens
    if not len(examples):
        raise UserError(
            f"Every reply, from {records[0].place} on, is over the limit of {limit} tokens. "
            "Pretrain with a larger --max_reply_tokens."
        )
    if examples.too_long:
        log.warning(
            f"Left out {len(examples.too_long):,} replies over the model's limit of {limit} tokens "
            f"(the first is at {examples.too_long[0].place})."
        )
    return examples


def whole_examples(model: Model, records: list[Record]) -> Examples:
    """Every record as token ids, for a job that writes them all out again."""
    examples = encode(
        records,
        model.tokenizer,
        max_prompt_tokens=model.policy.max_prompt_tokens,
        max_reply_tokens=MAX_TOKENS,
    )
    if examples.too_long:
        raise UserError(
            f"{examples.too_long[0].place}: the reply is over the limit of {MAX_TOKENS:,} tokens. "
            "Shorten or remove it."
        )
    if examples.foreign:
        log.warning(
            f"{len(examples.foreign):,} replies had another tokenizer's token_ids, and were "
            f"encoded anew (the first is at {examples.foreign[0].place})."
        )
    return examples


def describe_data(path: PathLike, examples: Examples) -> dict[str, str]:
    """A fingerprint of all that training reads, so that changed data cannot resume a run."""
    digest = hashlib.sha256()
    for record, prompt, reply in zip(
        examples.records, examples.prompts, examples.replies, strict=True
    ):
        facts = (record.ratings, record.raters, record.logprobs, record.origin, record.conversation)
        digest.update(np.concatenate([prompt, [-1], reply]).tobytes() + repr(facts).encode())
    return {"path": str(path), "fingerprint": digest.hexdigest()[:16]}


def describe_prompts(path: PathLike, prompts: list[Prompt]) -> dict[str, str]:
    digest = hashlib.sha256("".join(map(prompt_key, prompts)).encode())
    return {"path": str(path), "fingerprint": digest.hexdigest()[:16]}
