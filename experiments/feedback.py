"""Two studies of the judge: on ratings of whole conversations, and with one rater reversed.

    python -m experiments.feedback --data=whole_conversations.jsonl --out=runs/feedback

The conversations were rated by the people who held them (Ji, Graham, Jones, Lyu and Liu, 2022). The
five raters are simulated, on the demo's simulated world. Each judge reads through a small LSTM.
"""

import dataclasses
import json
import pathlib
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import app, flags, logging

import bpg_jax
from bpg_jax import files
from bpg_jax.cli.process import reuse_freed_memory
from bpg_jax.data import simulated
from bpg_jax.data.reading import read_feedback
from bpg_jax.data.records import rated as ratings
from bpg_jax.inference.readings import read
from bpg_jax.jobs.inputs import usable_examples
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.models.folder import load_model

_SMALL = {"hidden_size": 64, "embed_size": 64, "batch_size": 32}


def whole_conversations(path: str, out: pathlib.Path, seeds: int) -> list[dict[str, float]]:
    """Correlations on 1,000 unseen conversations. A seed draws 1,000 others to learn from."""
    rows = [json.loads(line) for line in pathlib.Path(path).read_bytes().splitlines()]
    rows = [
        rows[row] | {"conversation_id": f"{number}"}
        for number, row in enumerate(np.random.default_rng(0).permutation(len(rows))[:3000])
    ]
    bpg_jax.pretrain(rows[1000:], out / "reader", steps=600, **_SMALL)  # type: ignore[arg-type]
    model = load_model(out / "reader")
    examples = usable_examples(model, read_feedback(rows))
    seen = read(model, examples)
    chats = np.array([int(f"{record.conversation}") for record in examples.records])
    is_last, test = np.r_[chats[1:] != chats[:-1], True], np.flatnonzero(chats < 1000)
    actual = np.array([examples.records[i].conversation_rating for i in test[is_last[test]]])

    def by_turn(members: np.ndarray, seed: int, *, shared: bool) -> np.ndarray:
        rated = examples.take(members)
        if not shared:
            own = [
                dataclasses.replace(x, feedback=ratings(x.feedback[0].value)) for x in rated.records
            ]
            rated = dataclasses.replace(rated, records=own)
        judge = fit_judge(rated, seen.take(members), seed=seed)
        return judge.predict(judge.describe(examples.take(test), seen.take(test))).value

    def fit(predicted: np.ndarray, weights: np.ndarray) -> float:
        means = np.bincount(chats[test], predicted * weights) / np.bincount(chats[test], weights)
        return float(np.corrcoef(means, actual)[0, 1])

    results = []
    for seed in range(seeds):
        known = np.isin(
            chats, np.random.default_rng(seed).permutation(np.arange(1000, 3000))[:1000]
        )
        whole = by_turn(np.flatnonzero(known), seed, shared=True)
        last, every = (
            by_turn(np.flatnonzero(known & is_last), seed, shared=False),
            np.ones(len(test)),
        )
        results.append(
            {
                "whole conversations": fit(whole, every),
                "last turns": fit(last, is_last[test]),
                "last turns, applied to every turn": fit(last, every),
            }
        )
    return results


def five_raters(seed: int, replies: int, overlap: float, *, reverse: bool) -> list[dict[str, Any]]:
    """Past agents' replies. The rater numbered `seed` modulo 5 may have the scale reversed."""
    chance, rows = random.Random(seed), []
    for number in range(replies):
        question, reply, needed = simulated.exchange(chance)
        for rater in chance.sample(range(5), 1 + (chance.random() < overlap)):
            rating = simulated.rate(reply, needed, chance)
            rating = 2 - rating if reverse and rater == seed % 5 else rating
            rows.append(
                {
                    "prompt": question,
                    "completion": reply,
                    "sample_id": number,
                    "rating": rating,
                    "rater": f"{rater}",
                }
            )
    return rows


def reversed_rater(out: pathlib.Path, seeds: int) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for overlap in (0.2, 0.0):
        audits = [
            bpg_jax.check(five_raters(seed, 600, overlap, reverse=True)) for seed in range(100, 120)
        ]
        named = [{x.name for x in audit.by_rater if x.fault} for audit in audits]
        results[f"overlap {overlap}"] = {
            "named": sum(f"{seed % 5}" in names for seed, names in enumerate(named)),
            "an honest one named": sum(
                bool(names - {f"{seed % 5}"}) for seed, names in enumerate(named)
            ),
        }
    bpg_jax.pretrain(five_raters(99, 2000, 0, reverse=False), out / "agents", steps=200, **_SMALL)  # type: ignore[arg-type]
    arms = {
        "all honest": (False, True),
        "one reversed": (True, True),
        "one reversed, and counted": (True, False),
    }
    for name, (reverse, weigh) in arms.items():
        logs = (five_raters(seed, 600, 0.2, reverse=reverse) for seed in range(100, 100 + seeds))
        judges = (
            bpg_jax.judge(out / "agents", log, out / "judge", weigh_raters=weigh, overwrite=True)
            for log in logs
        )
        results[name] = [judge.correlation for judge in judges]
    return results


def main(_: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax reports every step of a save.
    reuse_freed_memory()
    given, out = flags.FLAGS, pathlib.Path(flags.FLAGS.out)
    results = {
        "reversed rater": reversed_rater(out, given.seeds),
        "whole conversations": whole_conversations(given.data, out, given.seeds),
    }
    files.write_json(out / "results.json", results)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "Records with a `conversation_rating`.", required=True)
    flags.DEFINE_string("out", None, "The folder for models and results.", required=True)
    flags.DEFINE_integer("seeds", 3, "Draws of the ratings that a judge learns from.")
    app.run(main)
