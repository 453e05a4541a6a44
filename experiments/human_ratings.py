"""Learn from people's ratings of other systems' restaurant descriptions (E2E).

    python -m experiments.human_ratings --flagfile=experiments/flags/human_ratings_quick.cfg \
        --data=e2e --out=runs/e2e
"""

import functools
from typing import Any

import numpy as np
from absl import app, flags

from bpg_jax.data.grouping import prompt_numbers
from bpg_jax.data.records import Record
from bpg_jax.data.words import repeats_a_phrase, words
from bpg_jax.inference.readings import read
from bpg_jax.inference.scoring import score_examples
from bpg_jax.jobs.inputs import usable_examples
from bpg_jax.judging.judge import Judge
from bpg_jax.models.policy import Model
from bpg_jax.runtime.budget import Budget
from bpg_jax.runtime.options import RunOptions
from bpg_jax.training import loop
from bpg_jax.training.change import Change
from bpg_jax.training.likelihood import Likelihood
from bpg_jax.training.options import PretrainOptions, TrainOptions
from experiments.study import e2e, summary
from experiments.study.arms import (
    BASELINES,
    DEFAULT,
    LOG_ALONE,
    START,
    Arm,
    Scores,
    Study,
    replies_of,
    shuffled,
    trained,
)

TEST_SHARE, VALIDATION_SHARE = 200 / 630, 100 / 630


class Task:
    def __init__(self, study: Study, most_ratings: int) -> None:
        unrated = e2e.read_unrated(study.data)
        rows = [{"prompt": r.prompt[0].content, "completion": r.completion} for r in unrated]
        self.start = study.pretrained("pretrained", rows)
        rated = e2e.read_ratings(study.data)
        prompts = sorted({record.prompt for record in rated})
        prompts = [prompts[index] for index in np.random.default_rng(0).permutation(len(prompts))]
        test, validation = (round(len(prompts) * share) for share in (TEST_SHARE, VALIDATION_SHARE))
        # The first 200 have informed a default, so they serve only for training.
        splits = {"validation": prompts[test : test + validation], "test": prompts[-test:]}
        self.unseen, known = splits[study.split], set(prompts).difference(*splits.values())
        self.known, self.most_ratings = [r for r in rated if r.prompt in known], most_ratings
        self.judged = usable_examples(self.start, [r for r in rated if r.prompt in self.unseen])
        self.pairs = np.array(e2e.rated_pairs(self.judged.records)).T

    def log(self, seed: int) -> list[Record]:
        """All the rated replies to prompts drawn at random, until there are enough."""
        prompts = prompt_numbers(self.known)
        places = np.random.default_rng(seed).permutation(prompts.max() + 1)[prompts]
        return [self.known[row] for row in np.argsort(places, kind="stable")[: self.most_ratings]]

    def ordered(self, scores: list[float]) -> float:
        """How often `scores` put the better of two replies first. A tie counts a half."""
        better, worse = np.array(scores)[self.pairs]
        return float(np.mean(np.sign(better - worse) + 1) / 2)

    def measure(self, model: Model, seed: int) -> Scores:
        scores: Scores = {}
        for decoding, replies in replies_of(model, self.unseen, seed).items():
            pairs = [(p[0].content, reply) for p, reply in zip(self.unseen, replies, strict=True)]
            measures: dict[str, Any] = {"coverage": e2e.coverage, "wrong": e2e.wrong_attributes}
            if decoding == "greedy":
                measures |= {"subjects": e2e.subject_coverage, "words": lambda _, r: len(r.split())}
                measures["repeating"] = lambda _, reply: repeats_a_phrase(words(reply))
            for name, measure in measures.items():
                scores[f"{decoding} {name}"] = float(np.mean([measure(*pair) for pair in pairs]))
        logprobs = score_examples(model, self.judged)
        scores["pairs by mean log-prob"] = self.ordered([float(row.mean()) for row in logprobs])
        scores["pairs by total log-prob"] = self.ordered([float(row.sum()) for row in logprobs])
        return scores

    def run(self, seed: int, shuffle: bool = False, **settings: Any) -> Scores:
        log = shuffled(self.log(seed), seed) if shuffle else self.log(seed)
        measure = functools.partial(self.measure, seed=seed)
        return trained(self.start, log, measure, judged=self.judge_pairs, seed=seed, **settings)

    def judge_pairs(self, judge: Judge) -> Scores:
        ratings = judge.worth(judge.describe(self.judged, read(self.start, self.judged)))
        return {"pairs by the judge": self.ordered(ratings.tolist())}

    def imitate(self, seed: int) -> Scores:
        """Likelihood on every rated reply, whatever its rating, in the layers that BPG trains."""
        options = PretrainOptions(steps=max(1, 4 * self.most_ratings // 64), seed=seed)
        change, rated = Change(self.start), usable_examples(self.start, self.log(seed))
        rate = TrainOptions().learning_rate
        course = Likelihood(change, rated, options, rate, RunOptions().cache_gb)
        return self.measure(change.applied(loop.run(course, Budget(), None).kept), seed)


def arms(task: Task, study: Study, ablate: bool) -> list[Arm]:
    def arm(name: str, seeds: int = study.seeds, **settings: Any) -> Arm:
        return Arm(name, seeds, functools.partial(task.run, **settings))

    rows = [
        Arm(START, study.headline_seeds, functools.partial(task.measure, task.start)),
        arm(DEFAULT, study.headline_seeds),
        arm(LOG_ALONE, rounds=0),
        Arm("likelihood on all rated replies", study.seeds, task.imitate),
        arm(f"{DEFAULT}, shuffled ratings", study.control_seeds, shuffle=True),
    ]
    others = [
        *(arm(method, method=method) for method in BASELINES),
        arm(f"{DEFAULT}, paper preset", preset="paper"),
        arm(f"{DEFAULT}, constant critic", critic="constant"),
        arm(f"{LOG_ALONE}, no selection", folds=1),
    ]
    return rows + others * ablate


def run(study: Study, most_ratings: int, ablate: bool) -> None:
    task = Task(study, most_ratings)
    longer = task.ordered([len(reply) for reply in task.judged.replies])
    notes = (
        f"\nTrained on {len(task.log(0)):,} rated replies. Of {task.pairs.shape[1]:,} unseen "
        f"pairs, choosing the longer reply orders {longer:.3f} as the raters did.\n"
    )
    headline = ["greedy coverage", "sampled coverage", "pairs by mean log-prob"]
    summary.publish(study.folder, study.results(arms(task, study, ablate)), headline, notes)


if __name__ == "__main__":
    Study.define_flags("A folder with E2E's trainset.csv and quality.csv.")
    _RATINGS = flags.DEFINE_integer("most_ratings", 1000, "Train on at most this many replies.")
    _ABLATE = flags.DEFINE_bool("ablate", True, "Run the baselines and ablations too.")
    app.run(lambda _: run(Study.from_flags(), _RATINGS.value, _ABLATE.value))
