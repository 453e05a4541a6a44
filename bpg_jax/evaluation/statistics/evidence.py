"""Which logged replies can support an off-policy estimate, and their log-ratios."""

import collections
import dataclasses
import enum
from collections.abc import Sequence

import numpy as np

from bpg_jax.data.examples import Examples, has_own_ids
from bpg_jax.data.records import Record
from bpg_jax.inference.behaviour import logged_sources, scoring_temperature
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.inference.verification import verify
from bpg_jax.models.policy import Model


class Unusable(enum.Enum):
    """Why a reply is left out: words that follow "3 replies", and the remedy."""

    SEEN = (
        "in conversations that a model was trained or selected on",
        "Keep some conversations out of training, or rate replies in new ones.",
    )
    GREEDY = (
        "decoded greedily, which hides what other replies would have earned",
        "Log replies sampled at a temperature above 0.",
    )
    TOP_P = (
        "cut by top-p, which hides what unlikely replies would have earned",
        "Log replies sampled with a top-p of 1.",
    )
    RESHAPED = (
        "drawn with a penalty, a top-k or another setting that changes their probability",
        "Log replies sampled with a temperature and no other setting.",
    )
    UNKNOWN = (
        "whose probability under the bot that wrote them is unknown",
        "Name the model that sampled them with --behaviour_model, or log replies with their "
        "log-probs, as `bpg sample` does.",
    )
    OTHER_TOKENS = (
        "whose logged tokens or log-probs do not fit the models' tokenizer",
        "Use logs from a bot with the same tokenizer, with a log-prob for the end token too.",
    )
    TOO_LONG = (
        "longer than a model's limit",
        "Raise --max_reply_tokens.",
    )


@dataclasses.dataclass(frozen=True)
class Evidence:
    rows: list[int]  # Of the usable records.
    candidate: np.ndarray  # log pi - log q for each of those replies.
    baseline: np.ndarray
    left_out: collections.Counter[Unusable]
    rescored: int  # Replies whose q was computed here, not logged.
    doubts: list[str]  # Signs that the logged log-probs are not what the log says.
    remarks: list[str]
    examples: Examples  # As the baseline reads the records.


def gather(
    records: Sequence[Record],
    candidate: Model,
    baseline: Model,
    writer: Model | None,
    seen: Sequence[bool],
) -> Evidence:
    """Scores the usable replies, each at the temperature that it was drawn at.

    q is the log's own where it has one. Otherwise it is `writer`'s, or that of whichever of the two
    models the record names. It is never approximated. All the models share a tokenizer.
    `seen` marks the records that either model was trained on.
    """
    models = {model.name: model for model in (candidate, baseline, writer) if model}
    encoded = {name: encode_for(model, records) for name, model in models.items()}
    too_long = {id(record) for examples in encoded.values() for record in examples.too_long}
    examples = encoded[baseline.name]
    replies = dict(zip(map(id, examples.records), examples.replies, strict=True))
    # Log-probs that the named writer shows to be wrong are recomputed by it.
    checked = verify(writer, examples).examples if writer else examples
    sources = dict(zip(map(id, examples.records), logged_sources(checked, baseline), strict=True))
    left_out: collections.Counter[Unusable] = collections.Counter()
    writers: dict[int, str | None] = {}  # Row -> the model that gives q, or None if the log does.
    for row, (record, was_seen) in enumerate(zip(records, seen, strict=True)):
        author = writer or models.get(record.origin.model or "")
        reply = None if id(record) in too_long else replies[id(record)]
        logged = reply is not None and _is_own(record) and sources[id(record)] is not None
        if why := _unusable(record, reply, baseline, was_seen, logged, author is not None):
            left_out[why] += 1
        else:
            writers[row] = author.name if author and not logged else None

    usable = [records[row] for row in writers]
    scores = {name: _sums(model, encoded[name], usable) for name, model in models.items()}
    q = np.array(
        [
            scores[name][index] if name else sum(record.logprobs or ())
            for index, (record, name) in enumerate(zip(usable, writers.values(), strict=True))
        ]
    )
    rescored = sum(name is not None for name in writers.values())
    new, old = scores[candidate.name] - q, scores[baseline.name] - q
    trusted = [records[row] for row, name in writers.items() if name is None]
    others = [model for model in models.values() if model.name != baseline.name]
    _, doubts, remarks = verify(baseline, _only(examples, trusted), others)
    return Evidence(list(writers), new, old, left_out, rescored, doubts, remarks, examples)


def _is_own(record: Record) -> bool:
    """`score` can add any model's log-probs. They are q only if that model wrote the reply."""
    return record.origin.scored_by in (None, record.origin.model)


def _unusable(
    record: Record,
    reply: np.ndarray | None,
    model: Model,
    was_seen: bool,
    logged: bool,
    has_author: bool,
) -> Unusable | None:
    origin = record.origin
    if was_seen:
        return Unusable.SEEN
    if origin.reshaped_by and origin.temperature != 0:
        return Unusable.RESHAPED
    if origin.cut:
        return Unusable.GREEDY if origin.temperature == 0 else Unusable.TOP_P
    if not has_author and (not record.logprobs or not _is_own(record)):
        return Unusable.UNKNOWN
    if reply is None:
        return Unusable.TOO_LONG
    foreign = record.token_ids and not has_own_ids(record, model.tokenizer)
    return None if logged or (has_author and not foreign) else Unusable.OTHER_TOKENS


def _only(examples: Examples, wanted: Sequence[Record]) -> Examples:
    places = {id(record): place for place, record in enumerate(examples.records)}
    return examples.take(places[id(record)] for record in wanted)


def _sums(model: Model, examples: Examples, wanted: Sequence[Record]) -> np.ndarray:
    """The log-probability of each wanted reply as a whole."""
    temperatures = np.array([scoring_temperature(record) for record in wanted])
    scored = score_examples(model, _only(examples, wanted), temperatures)
    return np.array([logprobs.sum(dtype=np.float64) for logprobs in scored])
