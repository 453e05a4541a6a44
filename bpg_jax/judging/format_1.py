"""Judges in folders of format 1, which go on seeing replies as they did when they were fitted."""

import functools
import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from bpg_jax.core.judge import Posterior
from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Record
from bpg_jax.inference.readings import Readings
from bpg_jax.judging.description import Describer, Description, counts, identities
from bpg_jax.judging.judge import Judge
from bpg_jax.judging.kernels import Scaling
from bpg_jax.judging.measurements import pairs_of, repeated
from bpg_jax.judging.observations import RatingScale
from bpg_jax.judging.regression import Function
from bpg_jax.judging.summary import JudgeSummary

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")
_KERNELS = (
    *("tokens", "pairs", "prompt", "measurements", "radial measurements"),
    *("prompt_state", "reply_states", "radial reply_states"),
)


def judge_of(stored: dict[str, Any], parts: dict[str, Any]) -> Judge:
    weights = dict(zip(_KERNELS, parts["weights"].tolist(), strict=True))
    summary = JudgeSummary(**stored["summary"])
    return Judge(
        describer=_Describer(parts["rarity"], quantiles=np.empty(0), named=np.empty(0)),
        scaling=Scaling(**parts["scaling"]),
        anchors=Description.from_arrays(parts["anchors"]),
        functions=[(1.0, Function(weights, Posterior(**parts["fitted"])))],
        noise=1 - summary.single_correlation**2,
        reach=np.inf,
        scale=RatingScale(**stored["scale"]),
        summary=summary,
    )


class _Describer(Describer):
    def __call__(self, examples: Examples, readings: Readings) -> Description:
        rows = zip(
            examples.records, examples.prompts, examples.replies, readings.logprobs, strict=True
        )
        measurements = [
            (
                *(len(ids), np.log(len(ids)), scores.sum(), scores.mean(), record.finished),
                *(repeated(ids), repeated(pairs_of(ids))),
                *(*_overlaps(record, self.rarity), np.log(len(prompt))),
            )
            for record, prompt, ids, scores in rows
        ]
        return Description(
            {
                "tokens": counts(examples.replies).sqrt(),
                "pairs": counts([pairs_of(ids) for ids in examples.replies]).sqrt(),
                "prompt": identities(examples.prompts),
                "measurements": np.array(measurements, np.float32),
                "prompt_state": readings.states[:, 0],
                "reply_states": readings.states[:, 1:3].reshape(len(examples), -1),
            }
        )


def _overlaps(record: Record, rarity: np.ndarray) -> Iterator[float]:
    def weight(slots: frozenset[int]) -> float:
        return float(rarity[sorted(slots)].sum())

    reply, last = _slots(record.reply.text), _slots(record.last_turn)
    for source in (last, frozenset().union(*(_slots(x.content) for x in record.prompt))):
        shared = weight(reply & source)
        yield from (shared / (weight(source) or 1), shared / (weight(reply) or 1))
    yield rarity[sorted(reply & last)].max(initial=0)


@functools.lru_cache(4096)
def _slots(text: str) -> frozenset[int]:
    return frozenset(zlib.crc32(word.encode()) % 2**16 for word in _WORD.findall(text.lower()))
