"""The figures of `kto_comparison`, with 95% intervals from resampling prompts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bpg_jax.data.records import Record
from experiments.study import e2e

MEASURES = ("coverage", "wrong attributes", "words", "cut off", "pairs ordered as people did")
COSTS = ("epochs", "kept", "minutes", "cpu_minutes", "peak_gb")
_RESAMPLES = 2000


class Answer(NamedTuple):
    prompt: str
    reply: str
    finished: bool


def ordered_pairs(rated: Sequence[Record], likelihoods: Sequence[float]) -> dict[str, list[int]]:
    """For each prompt, [pairs whose better reply has the higher likelihood, all pairs]."""
    prompts = [record.prompt[-1].content for record in rated]
    counts = {prompt: [0, 0] for prompt in prompts}
    for better, worse in e2e.rated_pairs(rated):
        counts[prompts[better]][0] += int(likelihoods[better] > likelihoods[worse])
        counts[prompts[better]][1] += 1
    return counts


def by_prompt(answers: Sequence[Answer], pairs: dict[str, list[int]]) -> np.ndarray:
    """[prompt, measure, 2]: each measure's numerator and denominator."""
    counts = []
    for prompt, reply, finished in answers:
        content = e2e.coverage(prompt, reply), e2e.wrong_attributes(prompt, reply)
        own = *content, len(reply.split()), not finished
        counts.append([*([value, 1] for value in own), pairs[prompt]])
    return np.array(counts, float)


def summarise(rows: dict[str, Any], counts: dict[str, np.ndarray]) -> dict[str, Any]:
    """Every model meets the same resamples, so the differences' intervals are paired."""
    size = len(next(iter(counts.values())))
    drawn = np.random.default_rng(0).integers(size, size=(_RESAMPLES, size))
    picks, values = np.vstack([np.arange(size), drawn]), {}
    for label, table in counts.items():
        sums = table[picks].sum(axis=1)
        values[label] = sums[..., 0] / np.maximum(sums[..., 1], 1)
    start, *trained = values
    contrasts = [(label, start) for label in trained]
    contrasts += [(label, "KTO") for label in trained if "KTO" in values and label != "KTO"]
    return {
        "models": {label: row | _intervals(values[label]) for label, row in rows.items()},
        "differences": {f"{a} − {b}": _intervals(values[a] - values[b]) for a, b in contrasts},
    }


def table(results: dict[str, Any]) -> str:
    header = ["", *MEASURES, *(name.replace("_", " ") for name in COSTS)]
    lines = [header, ["---"] * len(header)]
    for label, row in (results["models"] | results["differences"]).items():
        figures = ["{:.3f} ({:.3f} to {:.3f})".format(*row[name]) for name in MEASURES]
        lines.append([label, *figures, *(f"{row[k]:.3g}" if k in row else "" for k in COSTS)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _intervals(values: np.ndarray) -> dict[str, list[float]]:
    """[estimate, low, high], from the data's own values in row 0 and resamples in the rest."""
    figures = np.vstack([values[0], np.percentile(values[1:], [2.5, 97.5], axis=0)])
    return dict(zip(MEASURES, figures.T.tolist(), strict=True))
