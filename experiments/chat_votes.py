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
from bpg_jax.inference.features import Observation, observe_examples
from bpg_jax.jobs.inputs import usable_examples
from bpg_jax.judging.description import describe
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.judging.recipe import JudgeRecipe
from bpg_jax.models.folder import load_model


def one_vote(record: Record, chance: np.random.Generator) -> Record:
    vote = int(chance.integers(len(record.ratings)))
    kept = slice(vote, vote + 1)
    return dataclasses.replace(record, ratings=record.ratings[kept], raters=record.raters[kept])


def run(
    examples: Examples, seen: Observation, unseen: int, votes: int, seed: int
) -> dict[str, float]:
    """The first `unseen` examples are the test. The judge is fitted as `bpg judge` fits it."""
    chance, test = np.random.default_rng(seed), examples.take(range(unseen))
    rows = np.sort(unseen + chance.permutation(len(examples) - unseen)[:votes])
    rated = examples.take(rows)
    rated = dataclasses.replace(rated, records=[one_vote(r, chance) for r in rated.records])
    observed = [seen.logprobs[row] for row in rows], seen.states[rows]
    judge = fit_judge(rated, *observed, JudgeRecipe(), centre_raters=True, seed=seed)
    replies = describe(test, seen.logprobs[:unseen], seen.states[:unseen], judge.rarity)
    panel = np.array([np.mean(record.ratings) for record in test.records])
    sizes = np.array([len(record.ratings) for record in test.records])
    person = np.array([one_vote(record, chance).ratings[0] for record in test.records])
    others = (panel * sizes - person) / (sizes - 1)
    return {
        "judge": spearmanr(judge.predict(replies).value, panel).statistic,
        "one more person": spearmanr(person, others).statistic,
        "held-out z": judge.summary.z,
    }


def main(_: Sequence[str]) -> None:
    show_notes()
    reuse_freed_memory()
    given, model = flags.FLAGS, load_model(flags.FLAGS.model)
    # A bot's opening turn answers nothing, and is rated high.
    records = [r for r in read_rated(given.data) if any(m.role == "user" for m in r.prompt)]
    names = sorted({f"{record.conversation}" for record in records})
    names = [names[i] for i in np.random.default_rng(0).permutation(len(names))]
    test = set(names[:200][: given.unseen] if given.split == "test" else names[200:300])
    known = set(names[300:][-given.conversations :])
    parts = [[r for r in records if r.conversation in part] for part in (test, known)]
    unseen, pool = (usable_examples(model, part) for part in parts)
    seen = observe_examples(model, examples := unseen + pool)
    runs = [run(examples, seen, len(unseen), given.votes, seed) for seed in range(given.seeds)]
    results = {"unseen replies": len(unseen), "replies to draw from": len(pool), "runs": runs}
    files.write_json(pathlib.Path(given.out) / f"{given.split}.json", results)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "Chat replies with many votes each.", required=True)
    flags.DEFINE_string("out", None, "The folder for the results.", required=True)
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "A hub name or folder.")
    flags.DEFINE_enum("split", "test", ["validation", "test"], "The conversations to report on.")
    flags.DEFINE_integer("unseen", 100, "Test conversations.", lower_bound=1, upper_bound=200)
    flags.DEFINE_integer("conversations", 160, "To draw the rated replies from.", lower_bound=2)
    flags.DEFINE_integer("votes", 1200, "Rated replies, with one vote each.", lower_bound=2)
    flags.DEFINE_integer("seeds", 3, "Draws of the replies and their votes.", lower_bound=1)
    app.run(main)
