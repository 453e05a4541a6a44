"""Whether a log's token ids and log-probs are what it says they are."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from bpg_jax.data.examples import Examples
from bpg_jax.data.notes import counted, shown
from bpg_jax.data.records import Origin, Record
from bpg_jax.inference.behaviour import logged_source, scoring_temperature
from bpg_jax.inference.scoring import score_examples
from bpg_jax.models.policy import Model

_SAMPLE = 32  # Replies scored for each bot and temperature.
_MOST_GROUPS = 8  # The largest are checked.
_ENOUGH_TO_FIT = 20  # Tokens. Some temperature would explain any one value.
# Root-mean-square gaps between two log-probs of a token.
_SAME = 0.002  # Rounding.
_DRIFT = 0.1  # More than what another engine, or bfloat16, does to the same weights.
_LEAN = 0.02  # The mean gap.
_SAME_TEMPERATURE = 0.05  # As a share. Rounding to bfloat16 can pass for a slight change.
_RECOMPUTE = "Or give the model that wrote them as --behaviour_model, which recomputes them."
_TEMPERATURES = (0.05, 5.0)  # Where the true one is looked for.


class Verified(NamedTuple):
    examples: Examples  # Without the log-probs that were shown to be wrong.
    faults: list[str]
    remarks: list[str]  # On drift that another bot's weights would explain.

    @property
    def warnings(self) -> list[str]:
        return self.faults + self.remarks


def verify(model: Model, examples: Examples, others: Sequence[Model] = ()) -> Verified:
    """Compares logged log-probs with `model`'s. Those that one of the `others` explains pass too.

    A log may mix several bots, so values that differ are only remarked on where the row names
    another bot and its request left no setting to the server. All other drift is a fault.
    """
    unusable: dict[str, list[Record]] = collections.defaultdict(list)
    groups: dict[tuple[object, ...], list[int]] = collections.defaultdict(list)
    foreign, records = set(map(id, examples.foreign)), list(examples.records)
    for row, (record, reply) in enumerate(zip(records, examples.replies, strict=True)):
        origin = record.origin
        if problem := _problem(record, len(reply), foreign=id(record) in foreign):
            unusable[problem].append(record)
        elif logged_source(record, reply, model) and not _names_another(origin, model):
            groups[_author(origin), scoring_temperature(record), origin.left_to_server].append(row)
    faults = [f"{_these(some)} {problem}" for problem, some in unusable.items()]
    remarks: list[str] = []
    for rows in sorted(groups.values(), key=len, reverse=True)[:_MOST_GROUPS]:
        sample = examples.take(rows[:: math.ceil(len(rows) / _SAMPLE)])
        if (found := _mismatch(model, sample)) and all(_mismatch(x, sample) for x in others):
            problem, is_fault = found
            (faults if is_fault else remarks).append(
                f"{_these([records[i] for i in rows])} {problem}"
            )
            for row in rows if is_fault else ():
                records[row] = dataclasses.replace(records[row], logprobs=None)
    return Verified(dataclasses.replace(examples, records=records), faults, remarks)


def _these(records: list[Record]) -> str:
    return f"In {counted(len(records), 'reply')} (first: {records[0].place}),"


def _problem(record: Record, length: int, *, foreign: bool) -> str | None:
    """What can be told without running the model."""
    if foreign:
        return (
            "the token ids are from another tokenizer, or the text was edited since. The text is "
            "encoded anew, and the logged log-probs are not used."
        )
    if record.logprobs is not None and len(record.logprobs) != length:
        return (
            "there is not one log-prob for each of this model's tokens, the end token included, so "
            "they are not used. They are from another tokenizer, or need token_ids beside them."
        )
    return None


def _author(origin: Origin) -> str | None:
    return origin.scored_by or origin.model


def _names_another(origin: Origin, model: Model) -> bool:
    """`sample` and `score` name the weights. A server's name for a bot may be anything."""
    return origin.tokenizer is not None and _author(origin) not in (None, model.name)


def _mismatch(model: Model, sample: Examples) -> tuple[str, bool] | None:
    """What is odd about replies of one bot and temperature, and whether it is a fault."""
    record, origin = sample.records[0], sample.records[0].origin
    logged = np.concatenate([each.logprobs or () for each in sample.records])

    @functools.cache
    def gaps(temperature: float) -> np.ndarray:
        return logged - np.concatenate(score_examples(model, sample, temperature))

    def gap(temperature: float) -> float:
        return float(np.sqrt(np.square(gaps(temperature)).mean()))

    stated = scoring_temperature(record)
    if gap(stated) <= _SAME:
        return None
    explained = min(_DRIFT, gap(stated) / 2)
    if gap(1.0) < explained:
        return (
            f"the log-probs are this model's at temperature 1, not at the stated {stated:g}, so "
            "they are not used. vLLM logs such raw values unless it is started with "
            f"--logprobs-mode=processed_logprobs. {_RECOMPUTE}"
        ), True
    fit = optimize.minimize_scalar(
        lambda log_temperature: gap(math.exp(log_temperature)),
        bounds=np.log(_TEMPERATURES),
        options={"xatol": 0.005},
    )
    differs = abs(fit.x - math.log(stated)) > _SAME_TEMPERATURE
    if differs and fit.fun < explained and len(logged) >= _ENOUGH_TO_FIT:
        source = "assumed" if origin.temperature is None else "stated"
        return (
            f"the log-probs are this model's at temperature {math.exp(fit.x):.2g}, not at the "
            f"{source} {stated:g}, so they are not used. Correct the `temperature` field."
        ), True
    # Rounding errs both ways. A sampler that cuts unlikely tokens raises all the others.
    lean = abs(gaps(stated).mean())
    if gap(stated) <= _DRIFT and lean <= max(_LEAN, 4 * gap(stated) / math.sqrt(len(logged))):
        return None
    drift = f"the log-probs are not this model's: they differ by {gap(stated):.2f} a token"
    if origin.left_to_server and not origin.scored_by:
        return (
            f"{drift}, so they are not used. The server may have filled in "
            f"{', '.join(origin.left_to_server)}: state them in each request."
        ), True
    if _author(origin) in (None, model.name):
        return (
            f"{drift}, so they are not used. If another bot wrote the replies, name it in the "
            "`model` field. If this one did, check that the prompts are logged whole."
        ), True
    return (
        f"{drift}. That is fine if {shown(_author(origin))} is another model. If it is this one, "
        "its server changed the prompt or the sampling, and the log-probs should be removed."
    ), False
