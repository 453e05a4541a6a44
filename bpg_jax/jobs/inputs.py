"""What the jobs that run a model do alike with their input."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from bpg_jax.data.examples import Examples, encode
from bpg_jax.data.feedback import fingerprint
from bpg_jax.data.notes import counted
from bpg_jax.data.raters import without_faulty_raters
from bpg_jax.data.records import Record
from bpg_jax.errors import UserError
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.policy import Model
from bpg_jax.models.prompting import chosen_mode
from bpg_jax.terminal import log

MAX_TOKENS = 4096  # Scoring is not bound by the length that a model was trained to.
_ORIGIN = ("model", "tokenizer", "temperature", "top_p", "scored_by")
_PARTS = {"tools": "a list of tools", "tool_calls": "tool calls", "reasoning_content": "reasoning"}


def usable_examples(model: Model, records: list[Record]) -> Examples:
    """The records as token ids. Those that cannot be used are counted aloud."""
    examples = encode_for(model, records)
    if not len(examples):
        raise UserError(
            f"Every reply, from {records[0].place} on, is over the limit of "
            f"{model.policy.max_reply_tokens:,} tokens. Raise --max_reply_tokens."
        )
    warn(encoding_warnings(model, examples))
    return examples


def whole_examples(model: Model, records: list[Record]) -> Examples:
    """Every record as token ids, for a job that writes them all out again."""
    limit = max(MAX_TOKENS, model.policy.max_reply_tokens)
    examples = encode(
        records,
        model.tokenizer,
        max_prompt_tokens=model.policy.max_prompt_tokens,
        max_reply_tokens=limit,
    )
    if examples.too_long:
        raise UserError(
            f"{examples.too_long[0].place}: the reply is over the limit of {limit:,} tokens. "
            "Remove it, or raise --max_reply_tokens."
        )
    if examples.foreign:
        log.warning(
            f"{counted(len(examples.foreign), 'reply')} had another tokenizer's token_ids. The "
            f"text was encoded anew (the first is at {examples.foreign[0].place})."
        )
    warn(encoding_warnings(model, examples))
    return examples


def weighed(rated: Examples) -> Examples:
    """Without the ratings of raters who are reversed, constant or random."""
    records, warnings = without_faulty_raters(rated.records)
    warn(warnings)
    cleaned = dataclasses.replace(rated, records=records)
    return cleaned.take(row for row, record in enumerate(records) if record.feedback)


def prompt_ids(model: Model, records: Sequence[Record]) -> list[np.ndarray]:
    bare = [Record(prompt=record.prompt, place=record.place) for record in records]
    return whole_examples(model, bare).prompts


def encoding_warnings(model: Model, examples: Examples) -> list[str]:
    """Sentences on whatever in the records the model will not see."""
    found, policy = [], model.policy
    if long := examples.too_long:
        found.append(
            f"Left out {counted(len(long), 'reply')} over the limit of {policy.max_reply_tokens:,} "
            f"tokens (first: {long[0].place}). --max_reply_tokens raises it."
        )
    if cut := examples.cut:
        found.append(
            f"Cut {counted(len(cut), 'prompt')} to the limit of {policy.max_prompt_tokens:,} "
            f"tokens, oldest turns first (first: {cut[0].place}). --max_prompt_tokens raises it."
        )
    for part in sorted(model.tokenizer.ignores()):
        if not (having := [record for record in examples.records if _has(record, part)]):
            continue
        where = f"{counted(len(having), 'record')} (first: {having[0].place})"
        if part == "reasoning_content" and chosen_mode(model.tokenizer) is False:
            found.append(f"Left out the reasoning in {where}, as thinking is off (--thinking).")
        else:
            found.append(
                f"This model's chat template has no form for {_PARTS[part]}, as in {where}. "
                "A reply's calls become plain JSON text, and the rest is left out."
            )
    return found


def _has(record: Record, part: str) -> bool:
    if part == "tools":
        return bool(record.prompt and record.prompt[0].tools)
    return any(x.extras and part in x.as_dict() for x in (*record.prompt, record.reply))


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)


def describe_data(examples: Examples) -> dict[str, str]:
    """Fingerprints of all that training reads, so that changed data cannot resume a run.

    Run folders store them, so they may not change.
    """
    digest, said = hashlib.sha256(), hashlib.sha256()
    for record, prompt, reply in zip(
        examples.records, examples.prompts, examples.replies, strict=True
    ):
        origin = ", ".join(f"{name}={getattr(record.origin, name)!r}" for name in _ORIGIN)
        facts = f"({record.ratings}, {record.raters}, {record.logprobs}, Origin({origin}), "
        facts += f"{record.conversation!r})"
        digest.update(np.concatenate([prompt, [-1], reply]).tobytes() + facts.encode())
        said.update(fingerprint(record).encode())
    return {"fingerprint": digest.hexdigest()[:16], "feedback": said.hexdigest()[:16]}


def describe_texts(texts: Iterable[str]) -> dict[str, str]:
    return {"fingerprint": hashlib.sha256("".join(texts).encode()).hexdigest()[:16]}


def describe_limits(model: Model) -> dict[str, int]:
    return {"prompt": model.policy.max_prompt_tokens, "reply": model.policy.max_reply_tokens}
