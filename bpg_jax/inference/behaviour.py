"""q: the probability with which each logged reply was written, and how we know it."""

import collections
import dataclasses

import numpy as np

from bpg_jax.data.examples import Examples, has_own_ids
from bpg_jax.data.records import Record
from bpg_jax.errors import UserError
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.models.policy import Model

_MUST_FIT = 0.8  # A sampled reply does not always encode back to the tokens that were drawn.


@dataclasses.dataclass(frozen=True)
class Behaviour:
    logprobs: list[np.ndarray]
    sources: list[str]  # "logged", "behaviour_model" or "starting_model"


def scoring_temperature(record: Record) -> float:
    """The record's own temperature, or 1 where it is greedy or unstated."""
    return record.origin.temperature or 1.0


def logged_source(record: Record, reply: np.ndarray, model: Model) -> str | None:
    """Where the record's own log-probs come from, or None if they cannot serve as q."""
    if record.logprobs is None or len(record.logprobs) != len(reply):
        return None
    if record.token_ids and not has_own_ids(record, model.tokenizer):
        return None
    if record.origin.scored_by == model.name != record.origin.model:
        return None  # `score` only wrote down the guess that would be made anyway.
    return record.logprob_source


def logged_sources(examples: Examples, model: Model) -> list[str | None]:
    """`logged_source` for each row, distrusting a bot whose counts of tokens fit only by chance.

    Without token ids, the count is the one sign that log-probs are from this tokenizer.
    """
    rows = list(zip(examples.records, examples.replies, strict=True))
    fits = collections.defaultdict(list)
    for record, reply in rows:
        if record.logprobs and not record.token_ids:
            fits[record.origin.model].append(len(record.logprobs) == len(reply))
    foreign = {bot for bot, fitted in fits.items() if np.mean(fitted) < _MUST_FIT}
    return [
        logged_source(record, reply, model)
        if record.token_ids or record.origin.model not in foreign
        else None
        for record, reply in rows
    ]


def behaviour_of(
    examples: Examples,
    start: Model,
    behaviour_model: Model | None,
    start_logprobs: list[np.ndarray],
) -> Behaviour:
    """Takes q from the log where it can, else from `behaviour_model`, else from `start`."""
    sources = logged_sources(examples, start)
    logprobs = [np.array(record.logprobs or (), np.float32) for record in examples.records]
    missing = [row for row, source in enumerate(sources) if source is None]
    if behaviour_model is None:
        scored = [start_logprobs[row] for row in missing]
    else:
        require_same_tokenizer(start, behaviour_model)
        rest = examples.take(missing)
        rest = dataclasses.replace(rest, prompts=_prompts(behaviour_model, rest))
        temperatures = np.array([scoring_temperature(record) for record in rest.records])
        scored = score_examples(behaviour_model, rest, temperatures)
    for row, values in zip(missing, scored, strict=True):
        logprobs[row] = values
    fallback = "behaviour_model" if behaviour_model else "starting_model"
    return Behaviour(logprobs, [source or fallback for source in sources])


def require_same_tokenizer(model: Model, behaviour_model: Model) -> None:
    if behaviour_model.tokenizer.fingerprint != model.tokenizer.fingerprint:
        raise UserError(
            "--behaviour_model has another tokenizer than the model, so their per-token "
            "probabilities cannot be compared. Leave it out, or pretrain one model with "
            "--tokenizer_from set to the other."
        )


def _prompts(model: Model, examples: Examples) -> list[np.ndarray]:
    """The prompts as this model saw them: it may keep fewer turns."""
    bare = [Record(prompt=record.prompt) for record in examples.records]
    return encode_for(model, bare).prompts
