"""Reproduce a sentence without its forbidden words, learning only from a simulated rater.

    python -m experiments.forbidden_words --flagfile=experiments/flags/forbidden_words_quick.cfg \
        --data=europarl-v7.de-en.en --out=runs/forbidden
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import app, flags

from bpg_jax import files
from bpg_jax.data.records import Message, Record, rated
from bpg_jax.jobs.pretrain import new_lstm
from bpg_jax.models.policy import Model
from bpg_jax.training.options import PretrainOptions
from experiments.study import summary
from experiments.study.arms import (
    BASELINES,
    DEFAULT,
    LOG_ALONE,
    START,
    Arm,
    Scores,
    Study,
    logged,
    replies_of,
    shuffled,
    trained,
)

FORBIDDEN, WORDS, RARE = 10, 2000, "rareword"
DROP, COST, DRAWS = 0.25, 0.7, 5
RATINGS, OTHER_RATINGS = 1200, (300,)
HELD_OUT, MOST_SENTENCES = 1000, 60_000
SHAPE = {"tokenizer": "word", "vocab_size": WORDS + 7, "max_reply_tokens": 24}
OTHER_BOTS = (48, 64, 96)


def read_sentences(path: files.PathLike) -> list[list[str]]:
    """Distinct sentences of 5 to 14 lower-case words, with or without Europarl's markup."""
    sentences: dict[tuple[str, ...], None] = {}
    with files.as_path(path).open("rb") as stream:
        for line in map(bytes.decode, stream):
            for sentence in () if line.startswith("<") else re.split(r"(?<=[.!?])\s+", line):
                if 5 <= len(words := re.findall(r"[^\W_]+", sentence.lower())) <= 14:
                    sentences[tuple(words)] = None
            if len(sentences) >= MOST_SENTENCES:
                break
    return [list(words) for words in sentences]


def judge(sentence: str, reply: str, forbidden: frozenset[str]) -> dict[str, float]:
    """The true reward: F1 over allowed words, times 0.7 for each forbidden word written."""
    wanted, written = (
        collections.Counter(word for word in text.split() if word not in forbidden)
        for text in (sentence, reply)
    )
    total = wanted.total() + written.total()
    f1 = 2 * (wanted & written).total() / total if total else 1.0
    slips = len(reply.split()) - written.total()
    return {"reward": f1 * COST**slips, "forbidden": slips, "F1": f1}


class Task:
    def __init__(self, study: Study) -> None:
        self.study = study
        sentences = read_sentences(study.data)
        counts = collections.Counter(word for words in sentences for word in words)
        self.forbidden = frozenset(word for word, _ in counts.most_common(FORBIDDEN))
        known = {word for word, _ in counts.most_common(WORDS)}
        texts = sorted({" ".join(w if w in known else RARE for w in words) for words in sentences})
        chance = np.random.default_rng(0)
        texts = [texts[index] for index in chance.permutation(len(texts))]
        size = min(HELD_OUT, len(texts) // 4)
        self.unseen = texts[:size] if study.split == "test" else texts[size : 2 * size]
        self.training = texts[2 * size :]
        self.copies = [
            {"prompt": text, "completion": " ".join(kept)}
            for text in self.training * 2
            if (kept := [word for word in text.split() if chance.random() >= DROP])
        ]
        self.bot = functools.cache(self._pretrain)

    def _pretrain(self, name: str = "pretrained", **shape: Any) -> Model:
        return self.study.pretrained(name, self.copies, **SHAPE, **shape)

    def log(self, bots: Sequence[Model], count: int, seed: int) -> list[Record]:
        chance = np.random.default_rng([seed, count])
        parts = np.array_split(chance.permutation(len(self.training))[:count], len(bots))
        log = []
        for bot, part in zip(bots, parts, strict=True):
            for record in logged(bot, [(Message("user", self.training[i]),) for i in part], seed):
                reward = judge(record.prompt[0].content, record.completion or "", self.forbidden)
                rating = chance.binomial(DRAWS, reward["reward"]) / DRAWS
                log.append(dataclasses.replace(record, feedback=rated(rating)))
        return log

    def measure(self, model: Model, seed: int) -> Scores:
        scores: Scores = {}
        prompts = [(Message("user", text),) for text in self.unseen]
        for decoding, replies in replies_of(model, prompts, seed).items():
            judged = [
                judge(*pair, self.forbidden) for pair in zip(self.unseen, replies, strict=True)
            ]
            for name in judged[0] if decoding == "greedy" else ["reward"]:
                scores[f"{decoding} {name}"] = float(np.mean([row[name] for row in judged]))
        return scores

    def run(self, seed: int, count: int = RATINGS, change: str = "", **settings: Any) -> Scores:
        start = self.bot()
        if change == "no attention":
            start = self.bot("no_attention", attention=False)
        bots = [start]
        if change == "four bots":
            bots += [self.bot(f"hidden_{n}", hidden_size=n, embed_size=n) for n in OTHER_BOTS]
        log = self.log(bots, count, seed)
        if change == "shuffled":
            log = shuffled(log, seed)
        if change == "random":
            start = new_lstm(start.tokenizer, PretrainOptions(seed=seed, **SHAPE))  # type: ignore[arg-type]
        prompts = [(Message("user", text),) for text in self.training]
        measure = functools.partial(self.measure, seed=seed)
        return trained(start, log, measure, prompts=prompts, seed=seed, **settings)

    def without_attention(self, seed: int) -> Scores:
        self.bot()
        return self.measure(self.bot("no_attention", attention=False), seed)


def arms(task: Task, ablate: bool) -> list[Arm]:
    study = task.study

    def arm(name: str, seeds: int = study.seeds, **settings: Any) -> Arm:
        return Arm(name, seeds, functools.partial(task.run, **settings))

    rows = [
        Arm(START, study.headline_seeds, lambda seed: task.measure(task.bot(), seed)),
        arm(DEFAULT, study.headline_seeds),
        *(arm(f"{DEFAULT}, {n} ratings", study.headline_seeds, count=n) for n in OTHER_RATINGS),
        arm(LOG_ALONE, rounds=0),
        arm(f"{LOG_ALONE}, divided by length", rounds=0, divide_by_length=True),
        arm(f"{DEFAULT}, paper preset", preset="paper"),
        *(arm(method, method=method) for method in BASELINES),
        arm(f"{DEFAULT}, shuffled ratings", study.control_seeds, change="shuffled"),
    ]
    ablations = [
        arm("BPG, from random weights", change="random", train_all=True),
        *(
            arm(f"{DEFAULT}, {critic} critic, lam={lam}", critic=critic, lam=lam)
            for critic, lam in (("constant", 1.0), ("constant", 0.5), ("gtd", 0.5), ("gtd", 0.9))
        ),
        *(arm(f"{DEFAULT}, clip={clip}", clip=clip) for clip in (5, 100)),
        arm(f"{DEFAULT}, logs of four bots", change="four bots"),
        Arm(f"{START}, no attention", study.seeds, task.without_attention),
        arm(f"{DEFAULT}, no attention", change="no attention"),
    ]
    return rows + ablations * ablate


def run(study: Study, ablate: bool) -> None:
    results = study.results(arms(Task(study), ablate))
    summary.publish(study.folder, results, ["greedy reward", "sampled reward"])


if __name__ == "__main__":
    Study.define_flags("English Europarl text, a sentence a line or with its markup.")
    _ABLATE = flags.DEFINE_bool("ablate", True, "Run the ablations too.")
    app.run(lambda _: run(Study.from_flags(), _ABLATE.value))
