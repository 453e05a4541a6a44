"""`evaluate`: whether one model is better than another, from rated logs alone."""

import dataclasses
from typing import Any

import numpy as np

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, name_of
from bpg_jax.data.grouping import conversation_ids
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_rated
from bpg_jax.data.records import Record
from bpg_jax.errors import UserError
from bpg_jax.evaluation.statistics.evidence import Evidence, Unusable, gather
from bpg_jax.evaluation.statistics.off_policy import estimate_difference
from bpg_jax.evaluation.statistics.verdict import (
    MODEL_LABELLED,
    Interval,
    Verdict,
    in_words,
    reply_ratings,
    sound_records,
    spell,
)
from bpg_jax.files import PathLike
from bpg_jax.inference.behaviour import scoring_temperature
from bpg_jax.jobs.inputs import encoding_warnings, warn
from bpg_jax.models.folder import load_model
from bpg_jax.models.options import Loading
from bpg_jax.models.seen import trained_on
from bpg_jax.options import overridden

_MAX_LOST = 0.05  # Leaving replies out for what they say, not for their prompt, biases the rest.
_BLIND_TEST = (
    "A blind test needs no probabilities: `bpg sample` both models on the same new prompts, then "
    "`bpg rate` and `bpg compare`."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluated:
    """The model minus the baseline, on the file's scale. None where no reply is usable."""

    verdict: Verdict = "inconclusive"
    difference: float | None = None
    interval: Interval | None = None
    effective_sample_size: float = 0.0  # Of whole replies; the smaller of the two models'.
    kl: float | None = None  # KL(model || baseline), in nats a reply.
    model_rating: float | None = None
    baseline_rating: float | None = None
    replies: int = 0
    conversations: int = 0
    left_out: dict[str, int] = dataclasses.field(default_factory=dict)  # Replies, by cause.
    objections: tuple[str, ...] = ()  # Why the logs cannot support the figures.
    notes: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [in_words(self.verdict, "the model"), *self.objections]
        if self.difference is not None:
            label = "Unreliable estimate" if self.objections else "Estimated difference"
            lines += [
                f"{label}: {spell(self.difference, self.interval)}, from a mean rating of "
                f"{self.baseline_rating:.3g} to {self.model_rating:.3g}.",
                f"{counted(self.replies, 'reply')} in {counted(self.conversations, 'conversation')}"
                f" say as much about the model as {self.effective_sample_size:,.0f} of its own "
                "would (the effective sample size).",
            ]
        return "\n".join([*lines, *self.notes, *(f"Next: {step}" for step in self.next_steps)])


def evaluate(
    model: PathLike,
    baseline: PathLike,
    data: Data,
    *,
    behaviour_model: PathLike | None = None,
    seed: int = 0,
    columns: Columns = Columns(),
    **flags: Any,
) -> Evaluated:
    """Estimates how much higher `model`'s sampled replies would be rated than `baseline`'s.

    `data` holds rated replies that some bot sampled, with their log-probs. Without those, name that
    bot as `behaviour_model`. Where the logs cannot support an estimate, the verdict is
    `inconclusive` and `objections` says why.
    """
    columns, loading = overridden(flags, columns, Loading())
    records, set_aside = sound_records(read_rated(data, columns))
    seen = trained_on(records, model, baseline)
    new, old = (load_model(name, replies=records, **loading.keywords) for name in (model, baseline))
    if new.tokenizer.fingerprint != old.tokenizer.fingerprint:
        why = "The two models have different tokenizers, so their probabilities do not compare."
        return Evaluated(objections=(why,), next_steps=(_BLIND_TEST,))
    writer = None
    if behaviour_model:
        writer = load_model(behaviour_model, replies=records, **loading.keywords)
    if writer and writer.tokenizer.fingerprint != old.tokenizer.fingerprint:
        raise UserError(
            f"--behaviour_model has another tokenizer than the two models. {_BLIND_TEST}"
        )
    evidence = gather(records, new, old, writer, seen)
    warn(encoding_warnings(old, dataclasses.replace(evidence.examples, too_long=[])))
    causes = evidence.left_out
    result = Evaluated(
        left_out={why.name.lower(): count for why, count in causes.items()},
        notes=(
            *set_aside,
            *(f"Left out {counted(n, 'reply')} {why.value[0]}." for why, n in causes.items()),
        ),
        next_steps=(*(why.value[1] for why in causes), _BLIND_TEST),
    )
    if not evidence.rows:
        return dataclasses.replace(
            result, objections=(f"No reply in {name_of(data)} can be used.",)
        )
    result = _with_estimate(result, records, evidence, seed)
    if new.name == old.name:
        notes = ("The model and the baseline have the same weights.", *result.notes)
        return dataclasses.replace(result, notes=notes, next_steps=())
    return result


def _with_estimate(
    result: Evaluated, records: list[Record], evidence: Evidence, seed: int
) -> Evaluated:
    usable = [records[row] for row in evidence.rows]
    ratings = reply_ratings(usable)
    groups = conversation_ids(records)[evidence.rows]  # A turn left out may still link two others.
    estimate = estimate_difference(
        evidence.candidate, evidence.baseline, ratings, groups, seed=seed
    )
    objections = [*evidence.doubts, *estimate.objections]
    lost = evidence.left_out[Unusable.TOO_LONG] + evidence.left_out[Unusable.OTHER_TOKENS]
    if lost > _MAX_LOST * (lost + len(usable)):
        objections.append(
            f"Over {_MAX_LOST:.0%} of the replies were left out for their length or their tokens, "
            "so the rest are not a fair sample."
        )
    verdict = "inconclusive" if objections else estimate.verdict
    more = "Rate more logged replies: four times as many halve the interval."
    steps = result.next_steps if objections else (more, *result.next_steps)
    sides = estimate.candidate, estimate.baseline
    return dataclasses.replace(
        result,
        verdict=verdict,
        difference=estimate.difference,
        interval=estimate.interval,
        effective_sample_size=min(side.effective_sample_size for side in sides),
        kl=estimate.kl,
        model_rating=estimate.candidate.rating,
        baseline_rating=estimate.baseline.rating,
        replies=len(usable),
        conversations=estimate.conversations,
        objections=tuple(objections),
        notes=(*result.notes, *evidence.remarks, *_assumptions(usable, evidence.rescored)),
        next_steps=steps if verdict == "inconclusive" else (),
    )


def _assumptions(records: list[Record], rescored: int) -> list[str]:
    low, high = np.quantile([scoring_temperature(record) for record in records], [0, 1])
    span = f"{low:g}" if low == high else f"{low:g} to {high:g}"
    notes = [f"This is about replies sampled at temperature {span}; greedy ones may differ."]
    if unstated := sum(record.origin.temperature is None for record in records):
        notes.append(
            f"The log gives no temperature for {counted(unstated, 'reply')}. The estimate holds "
            "only if they were sampled at 1, with no top-p or top-k."
        )
    if left := sum(bool(record.origin.left_to_server) for record in records):
        notes.append(
            f"For {counted(left, 'reply')} the request left settings to the server. The estimate "
            "holds only if the server added no top-k, min-p or penalty."
        )
    if any(record.model_labelled for record in records):
        notes.append(MODEL_LABELLED)
    if rescored:
        notes.append(
            f"For {counted(rescored, 'reply')} the probabilities were recomputed, not logged. "
            "The estimate holds only if the named model really sampled them."
        )
    return notes
