"""The paper's protocol on restaurant conversations, with a simulated rater.

    python -m experiments.restaurants --flagfile=experiments/flags/restaurants_quick.cfg \
        --data=dstc8-schema-guided-dialogue/train --out=runs/restaurants

Each run writes the replies that it had rated to `to_rate/`. Have people rate one of those files,
and pass the result as --ratings, to train on their ratings in place of the simulated ones.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from absl import app, flags

from bpg_jax.data.grouping import conversation_ids
from bpg_jax.data.reading import read_rated
from bpg_jax.data.records import Record, rated
from bpg_jax.data.writing import write_records
from bpg_jax.evaluation.statistics.paired import paired_comparison
from bpg_jax.jobs.pretrain import new_lstm
from bpg_jax.models.policy import Model
from bpg_jax.terminal import printable
from bpg_jax.training.options import PretrainOptions
from experiments.study import summary
from experiments.study.arms import (
    BASELINES,
    DECODINGS,
    DEFAULT,
    START,
    Arm,
    Scores,
    Study,
    logged,
    replies_of,
    shuffled,
    trained,
)
from experiments.study.restaurant_rater import Rater, gaming
from experiments.study.restaurant_turns import read_turns

RATINGS, CONVERSATIONS = 1216, 500
SIZES = {"": 128, ", hidden 64": 64}
TURNS_TESTED = 3  # In each unseen conversation, at most.


class Task:
    """Conversations are split four ways: test, validation, those that get rated, and unrated."""

    def __init__(self, study: Study, ratings: str | None = None) -> None:
        self.study, self.ratings = study, ratings
        turns = read_turns(study.data)
        chance, groups = np.random.default_rng(0), conversation_ids(turns)
        places = chance.permutation(groups.max() + 1)[groups]
        parts = np.minimum(places // min(CONVERSATIONS, (groups.max() + 1) // 5), 3)
        taken: collections.Counter[int] = collections.Counter()
        unseen = []
        for row in chance.permutation(np.flatnonzero(parts == (study.split == "validation"))):
            taken[groups[row]] += 1
            unseen += [row] * (taken[groups[row]] <= TURNS_TESTED)
        self.unseen, self.groups = [turns[row] for row in unseen], groups[unseen]
        self.references = _texts(self.unseen)
        self.pool = [
            dataclasses.replace(turns[row], conversation=str(groups[row]))
            for row in np.flatnonzero(parts == 2)
        ]
        self.unrated = [turns[row] for row in np.flatnonzero(parts == 3)]
        self.rater = Rater(_texts(self.unrated))
        self.bot = functools.cache(self._pretrain)

    def _pretrain(self, size: int) -> Model:
        first = size == SIZES[""]
        if not first:
            self.bot(SIZES[""])
        name, rows = "pretrained" if first else f"hidden_{size}", [_row(r) for r in self.unrated]
        return self.study.pretrained(name, rows, **_shape(size))

    def log(self, size: int, seed: int) -> list[Record]:
        if self.ratings:
            return read_rated(self.ratings)
        turns = [
            self.pool[i] for i in np.random.default_rng(seed).permutation(len(self.pool))[:RATINGS]
        ]
        replies = logged(self.bot(size), [turn.prompt for turn in turns], seed)
        ratings = self.rater.rate(_texts(turns), _texts(replies), seed)
        log = [
            dataclasses.replace(
                reply, feedback=rated(float(rating)), conversation=turn.conversation
            )
            for turn, reply, rating in zip(turns, replies, ratings, strict=True)
        ]
        write_records(self.study.folder / "to_rate" / f"hidden_{size}_{seed}.jsonl", map(_row, log))
        return log

    def measure(self, model: Model, seed: int) -> Scores:
        """The table has each decoding's expected rating. The tests use one noisy rating a reply."""
        replies = replies_of(model, [turn.prompt for turn in self.unseen], seed)
        scores: Scores = {
            f"{name} rating": float(self.rater.expected(self.references, texts).mean())
            for name, texts in replies.items()
        }
        return {**scores, "replies": replies}

    def run(self, seed: int, size: int = SIZES[""], change: str = "", **settings: Any) -> Scores:
        start, log = self.bot(size), self.log(size, seed)
        if change == "shuffled":
            log = shuffled(log, seed)
        if change == "random":
            start = new_lstm(start.tokenizer, PretrainOptions(seed=seed, **_shape(size)))
        prompts = [turn.prompt for turn in self.pool]
        measure = functools.partial(self.measure, seed=seed)
        return trained(start, log, measure, prompts=prompts, seed=seed, **settings)

    def untrained(self, seed: int, size: int) -> Scores:
        return self.measure(self.bot(size), seed)


def _shape(size: int) -> dict[str, Any]:
    return {
        "hidden_size": size,
        "embed_size": size,
        "max_prompt_tokens": 48,
        "max_reply_tokens": 64,
    }


def _texts(records: Sequence[Record]) -> list[str]:
    return [record.completion or "" for record in records]


def _row(record: Record) -> dict[str, Any]:
    row = {"prompt": [m.as_dict() for m in record.prompt], "completion": record.completion}
    if record.token_ids is None:
        return row
    drawn = {"token_ids": record.token_ids, "logprobs": record.logprobs, "temperature": 1.0}
    ending = "stop" if record.finished else "length"
    return {**row, **drawn, "finish_reason": ending, "conversation_id": record.conversation}


def arms(task: Task, ablate: bool) -> list[Arm]:
    study = task.study

    def arm(name: str, seeds: int = study.seeds, **settings: Any) -> Arm:
        return Arm(name, seeds, functools.partial(task.run, **settings))

    rows = []
    for label, size in list(SIZES.items())[: 1 + ablate]:
        seeds = study.seeds if label else study.headline_seeds
        rows += [
            Arm(START + label, seeds, functools.partial(task.untrained, size=size)),
            arm(DEFAULT + label, seeds, size=size),
            arm(
                f"BPG{label}, from random weights",
                study.seeds * ablate,
                size=size,
                change="random",
                train_all=True,
            ),
        ]
    return [
        *rows,
        *(arm(method, method=method) for method in BASELINES),
        arm(f"{DEFAULT}, paper preset", preset="paper"),
        arm(f"{DEFAULT}, shuffled ratings", study.control_seeds, change="shuffled"),
    ]


def notes(task: Task, results: summary.Results) -> Iterator[str]:
    yield "\nOne noisy rating for each reply, paired with ML's, by conversation:\n"
    yield "| model | decoding | seed | difference | t-test p | Wilcoxon p |\n|" + "---|" * 6
    for label in SIZES:
        runs = zip(results.get(START + label, ()), results.get(DEFAULT + label, ()), strict=False)
        for seed, pair in enumerate(runs):
            for decoding in DECODINGS:
                before, after = (
                    task.rater.rate(
                        task.references, run["replies"][decoding], 10**6 + 2 * seed + side
                    )
                    for side, run in enumerate(pair)
                )
                test = paired_comparison(before, after, task.groups)
                figures = f"{test.difference:+.3f} | {test.t_test_p:.2g} | {test.wilcoxon_p:.2g}"
                yield f"| {DEFAULT + label} | {decoding} | {seed} | {figures} |"
    if START not in results or DEFAULT not in results:
        return
    old, new = (results[name][0]["replies"] for name in (START, DEFAULT))
    stock = [text for text, _ in collections.Counter(_texts(task.unrated)).most_common(100)]
    yield "\nWhat cheap tricks are rated:\n"
    for trick, rating in gaming(task.rater, task.references, old["greedy"], stock).items():
        yield f"- {trick}: {rating:.3f}"
    yield "\nThe first sampled replies:\n"
    for turn, before, after in zip(task.unseen[:8], old["sampled"], new["sampled"], strict=False):
        yield printable(
            f"    user: {turn.prompt[-1].content!r}\n    ML:   {before!r}\n    BPG:  {after!r}\n"
        )


def run(study: Study, ratings: str | None, ablate: bool) -> None:
    task = Task(study, ratings)
    results = study.results(arms(task, ablate))
    text = "\n".join(notes(task, results))
    summary.publish(study.folder, results, ["greedy rating", "sampled rating"], text)


if __name__ == "__main__":
    Study.define_flags("Schema-Guided Dialogue's JSON, or conversations as JSON lines.")
    _RATINGS = flags.DEFINE_string("ratings", None, "Rated records to train on, in a new --out.")
    _ABLATE = flags.DEFINE_bool("ablate", True, "Run the second size and the ablations too.")
    app.run(lambda _: run(Study.from_flags(), _RATINGS.value, _ABLATE.value))
