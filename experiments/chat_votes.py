"""Does a judge fitted to single votes on real chat replies foretell a 30-person panel?

    python -m experiments.chat_votes --data=breakdowns.jsonl --out=runs/chat

The data is the Dialogue Breakdown Detection Challenge 3's (Higashinaka et al., 2017), as records
with `ratings`, `raters` and `conversation_id`. A seed draws the replies and the votes.
"""

import dataclasses
import json
import pathlib
from collections.abc import Sequence

import numpy as np
from absl import app, flags
from scipy.stats import spearmanr

from bpg_jax import files
from bpg_jax.cli.process import reuse_freed_memory, show_notes
from bpg_jax.data.examples import Examples
from bpg_jax.data.reading import read_rated
from bpg_jax.data.records import Record
from bpg_jax.inference.readings import read
from bpg_jax.jobs.inputs import usable_examples
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.judging.judge import Judge
from bpg_jax.judging.scorecard import WordModel
from bpg_jax.models.encoder import Encoder, load_encoder
from bpg_jax.models.folder import load_model
from bpg_jax.models.policy import Model
from experiments.study.choosing import most_worth_rating

_WELL_RATED = 0.75
_SWAPS = 3  # For each well-rated reply.
_TUNED = 50  # The first conversations helped to choose the judge's defaults, so they are no test.
_WAVE = 100  # Votes. The first wave is drawn at random.


class Study:
    def __init__(
        self, model: Model, encoder: Encoder | None, known: list[Record], test: list[Record]
    ) -> None:
        self.encoder = encoder
        self.known, self.test = usable_examples(model, known), usable_examples(model, test)
        self.panel = np.array([np.mean(record.ratings) for record in self.test.records])
        self.good = np.flatnonzero(self.panel >= _WELL_RATED).repeat(_SWAPS)
        self.swapped = usable_examples(model, _swapped(self.test.records, self.good))
        self.readings = [read(model, x) for x in (self.known, self.test, self.swapped)]

    def run(self, seed: int) -> dict[str, float]:
        chance = np.random.default_rng(seed)
        voted = [_one_vote(record, chance) for record in self.known.records]
        pool, order = dataclasses.replace(self.known, records=voted), chance.permutation(len(voted))
        judge, rival = self._judge(pool, order, seed), WordModel.fit(voted)
        assert rival
        helped = fit_judge(pool, self.readings[0], encoder=self.encoder, seed=seed)
        person = np.array([_one_vote(record, chance).ratings[0] for record in self.test.records])
        sizes = np.array([len(record.ratings) for record in self.test.records])
        others = (self.panel * sizes - person) / (sizes - 1)
        return {
            "judge": self._skill(judge),
            "TF-IDF": spearmanr(rival.predict(self.test.records), self.panel).statistic,
            "one more person": spearmanr(person, others).statistic,
            "well rated above swapped": self._above_swapped(judge),
            "with the encoder": self._skill(helped),
            "above swapped, with the encoder": self._above_swapped(helped),
            "400 chosen": self._skill(self._choosing(pool, order[:_WAVE], 400, seed)),
            "400 at random": self._skill(self._judge(pool, order[:400], seed)),
            "600 at random": self._skill(self._judge(pool, order[:600], seed)),
        }

    def _judge(self, pool: Examples, rows: np.ndarray, seed: int) -> Judge:
        return fit_judge(pool.take(rows), self.readings[0].take(rows), seed=seed)

    def _choosing(self, pool: Examples, rows: np.ndarray, votes: int, seed: int) -> Judge:
        judge = self._judge(pool, rows, seed)
        while len(rows) < min(votes, len(pool)):
            left = np.setdiff1d(np.arange(len(pool)), rows)
            described = judge.describe(pool.take(left), self.readings[0].take(left))
            rows = np.append(rows, left[most_worth_rating(judge, described, left, _WAVE)])
            judge = self._judge(pool, rows, seed)
        return judge

    def _above_swapped(self, judge: Judge) -> float:
        own = judge.describe(self.test.take(self.good), self.readings[1].take(self.good))
        taken = judge.describe(self.swapped, self.readings[2])
        return float(np.mean(judge.worth(own) > judge.worth(taken)))

    def _skill(self, judge: Judge) -> float:
        return spearmanr(judge.worth(judge.describe(self.test, self.readings[1])), self.panel)[0]


def _one_vote(record: Record, chance: np.random.Generator) -> Record:
    return dataclasses.replace(
        record, feedback=(record.feedback[chance.integers(len(record.feedback))],)
    )


def _swapped(records: Sequence[Record], rows: np.ndarray) -> list[Record]:
    """Each of these rows' prompts, with a reply from another conversation."""
    chance, found = np.random.default_rng(0), []
    for own in (records[row] for row in rows):
        other = own
        while other.conversation == own.conversation:
            other = records[int(chance.integers(len(records)))]
        found.append(Record(prompt=own.prompt, completion=other.completion))
    return found


def main(_: Sequence[str]) -> None:
    show_notes()
    reuse_freed_memory()
    given, model = flags.FLAGS, load_model(flags.FLAGS.model)
    # A bot's opening turn answers nothing, and is rated high.
    records = [r for r in read_rated(given.data) if any(m.role == "user" for m in r.prompt)]
    names = sorted({f"{record.conversation}" for record in records})
    names = [names[i] for i in np.random.default_rng(0).permutation(len(names))]
    known, test = set(names[200:][-given.conversations :]), set(names[_TUNED:][: given.unseen])
    parts = ([r for r in records if r.conversation in x] for x in (known, test))
    study = Study(model, load_encoder(given.encoder), *parts)
    runs = []
    for seed in range(given.seeds):
        runs.append(study.run(seed))
        print(json.dumps(runs[-1]), flush=True)
    results = {
        "votes": len(study.known),
        "unseen replies": len(study.test),
        "well rated": len(study.good) // _SWAPS,
        "runs": runs,
    }
    files.write_json(pathlib.Path(given.out) / "results.json", results)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "Chat replies with many votes each.", required=True)
    flags.DEFINE_string("out", None, "The folder for the results.", required=True)
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "A hub name or folder.")
    flags.DEFINE_string("encoder", "sentence-transformers/all-MiniLM-L6-v2", "Likewise.")
    flags.DEFINE_integer("unseen", 100, "Test conversations.", lower_bound=2, upper_bound=150)
    flags.DEFINE_integer("conversations", 90, "To learn from, one vote a reply.", lower_bound=20)
    flags.DEFINE_integer("seeds", 8, "Draws of the replies and their votes.", lower_bound=1)
    app.run(main)
