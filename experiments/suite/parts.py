"""What waves, choosing and priors each add to a judge that has 300 simulated ratings.

    python -m experiments.suite.parts --data=conversations.jsonl --out=runs/suite --bot=mixed-62

Whole runs of `improve` differ by more from seed to seed than some parts could add. So this holds
the bot still: one that the suite has trained writes three replies to each of some training prompts.
A judge's score is the true reward of its favourite among them, where it saw none rated. A seed
draws the prompts that are rated, the raters and their noise, and every arm shares them.
"""

import dataclasses
import pathlib
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from absl import app, flags

from bpg_jax import files
from bpg_jax.cli.process import reuse_freed_memory
from bpg_jax.data.reading import read_replies
from bpg_jax.data.records import rated
from bpg_jax.inference.readings import read
from bpg_jax.jobs.inputs import whole_examples
from bpg_jax.judging.description import Description
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.judging.judge import Judge
from bpg_jax.judging.recipe import JudgeRecipe
from bpg_jax.models.encoder import Encoder, load_encoder
from bpg_jax.models.folder import load_model
from bpg_jax.training.rewards import JudgeReward
from experiments.study import summary
from experiments.study.arms import DEFAULT
from experiments.study.choosing import most_worth_rating
from experiments.suite import arms
from experiments.suite.logs import Logs, is_finished, replies, text_of

_PROMPTS, _EACH = 300, 3  # That the trained bot answers, and its replies to each.
_WAVE, _LATER_WAVES = 75, 3
_ASKED = 38  # Prompts in a later wave, so three replies for each two that are rated.
_AT_RANDOM = 19  # Of a wave that the judge chooses.
_PRIORS = ("*", "taken from", "put in", "rubric words")  # In the names of those kernels.


class Study:
    """Rows are the start's plain replies, then its hinted ones, then the trained bot's."""

    def __init__(self, logs: Logs, bot: str, encoder: Encoder | None) -> None:
        self.task = task = logs.task
        asked = map(task.plain, task.prompts["train"][-_PROMPTS:])
        model, path = logs.folder / "runs" / bot, logs.folder / f"bank-{bot}.jsonl"
        later = replies(model, asked, path, temperature=JudgeReward.temperature, each=_EACH)
        banks = [logs.plain_bank()[: 2 * _WAVE], logs.hinted_bank(), later]
        rows = [row for bank in banks for row in bank]
        ends = np.cumsum([len(bank) for bank in banks])
        self.plain, self.hinted, self.later = np.split(np.arange(len(rows)), ends[:-1])
        self.truths = np.array([task.reward(x["prompt"], text_of(x), is_finished(x)) for x in rows])
        start = load_model(logs.model)
        self.pool = whole_examples(start, read_replies(rows))
        self.readings = read(start, self.pool)
        texts = [text for x in self.pool.records for text in (x.last_turn, x.reply.text)]
        self.encoder = encoder and _remembering(encoder, texts)

    def run(self, seed: int) -> dict[str, float]:
        chance = np.random.default_rng(seed)
        given = [self.task.rate(truth, chance) for truth in self.truths]
        records = [
            dataclasses.replace(record, feedback=rated(x["rating"], rater=x["rater"]))
            for record, x in zip(self.pool.records, given, strict=True)
        ]
        pool = dataclasses.replace(self.pool, records=records)

        def fit(rows: np.ndarray, **settings: Any) -> Judge:
            known = pool.take(rows), self.readings.take(rows)
            return fit_judge(*known, rubric=self.task.rubric, seed=seed, **settings)

        plain, hinted = chance.permutation(self.plain), chance.permutation(self.hinted)
        prompts = chance.permutation(self.later.reshape(-1, _EACH))
        *waves, test = np.split(prompts, _ASKED * np.arange(1, _LATER_WAVES + 1))

        def from_start(count: int) -> np.ndarray:
            return np.concatenate([plain[: count // 3], hinted[: count - count // 3]])

        random = chosen = from_start(_WAVE)
        for wave in waves:
            drawn = chance.permutation(wave.ravel())
            random = np.append(random, drawn[:_WAVE])
            chosen = np.append(chosen, self._chosen(fit(chosen), drawn))
        kernels = JudgeRecipe().kernels.items()
        bare = {name: x for name, x in kernels if not any(part in name for part in _PRIORS)}
        first = from_start(len(random))
        judges = {
            "one wave, no priors": fit(first, recipe=JudgeRecipe(kernels=bare)),
            "one wave": fit(first),
            "no priors": fit(random, recipe=JudgeRecipe(kernels=bare)),
            DEFAULT: fit(random),
            "choosing": fit(chosen),
            "encoder": fit(random, encoder=self.encoder),
        }
        scores = {"no judge": self.truths[test].mean()}
        scores |= {arm: self._score(judge, test) for arm, judge in judges.items()}
        return scores | {"the truth as judge": self.truths[test].max(axis=1).mean()}

    def _chosen(self, judge: Judge, drawn: np.ndarray) -> np.ndarray:
        """A quarter at random, and the judge's picks among the rest."""
        if not judge.summary.trusted:
            return drawn[:_WAVE]
        lucky, rest = drawn[:_AT_RANDOM], drawn[_AT_RANDOM:]
        groups = (rest - self.later[0]) // _EACH
        picks = most_worth_rating(judge, self._describe(judge, rest), groups, _WAVE - _AT_RANDOM)
        return np.append(lucky, rest[picks])

    def _score(self, judge: Judge, test: np.ndarray) -> float:
        worths = judge.worth(self._describe(judge, test.ravel())).reshape(test.shape)
        return float(self.truths[test[np.arange(len(test)), worths.argmax(axis=1)]].mean())

    def _describe(self, judge: Judge, rows: np.ndarray) -> Description:
        return judge.describe(self.pool.take(rows), self.readings.take(rows))


def _remembering(encoder: Encoder, texts: list[str]) -> Encoder:
    """Reads each text once, for all the seeds."""
    known = dict(zip(texts, encoder(texts), strict=True))
    return cast(Encoder, lambda asked: np.stack([known[text] for text in asked]))


def main(_: Sequence[str]) -> None:
    reuse_freed_memory()
    given, encoder = flags.FLAGS, load_encoder(flags.FLAGS.encoder)
    for name in given.tasks:
        logs = Logs(arms.load_task(name, given.data), pathlib.Path(given.out, name), given.model)
        study = Study(logs, given.bot, encoder)
        runs = [study.run(seed) for seed in range(given.seeds)]
        files.write_json(logs.folder / "parts.json", runs)
        results = {arm: [{"reward": run[arm]} for run in runs] for arm in runs[0]}
        table = summary.table(summary.summarise(results, ["reward"]))
        print(f"## {name}\n\n{table}", flush=True)


if __name__ == "__main__":
    arms.define_shared_flags()
    flags.DEFINE_string("bot", None, "A trained model in each task's `runs`.", required=True)
    flags.DEFINE_string("encoder", "sentence-transformers/all-MiniLM-L6-v2", "For one arm.")
    flags.DEFINE_list("tasks", list(arms.TUNING), "The tasks.")
    flags.DEFINE_integer("seeds", 20, "Draws of the replies and their ratings.", lower_bound=1)
    app.run(main)
