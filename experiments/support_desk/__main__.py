"""A chat model answers restaurant customers' openers, and learns from ratings of its own replies.

    python -m experiments.support_desk --data=conversations.jsonl --out=runs/desk

The rater is simulated. Each run of `bpg train` is a process, timed whole. Running again goes on
with what is unfinished.
"""

import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import app, flags, logging

import bpg_jax
from bpg_jax import files
from bpg_jax.cli.process import reuse_freed_memory
from bpg_jax.data.reading import read_replies
from bpg_jax.data.writing import write_records
from experiments.study import processes, summary
from experiments.study.restaurant_turns import read_turns
from experiments.support_desk.rater import Rater

SYSTEM = "You are a restaurant's support desk."
MAX_TOKENS = 40  # A reply that is not over by then is too long for the rater anyway.
# Each arm's rule, and its flags.
ARMS: dict[str, tuple[str, dict[str, object]]] = {
    "default": ("full", {}),
    "log_alone": ("full", {"rounds": 0}),
    "stock_rule": ("stock", {}),
}


class Desk:
    def __init__(self, values: flags.FlagValues) -> None:
        self.values, self.out = values, pathlib.Path(values.out) / values.split
        self.precision: dict[str, Any] = {"dtype": values.dtype}
        turns = read_turns(values.data)
        openers = sorted({t.prompt[0].content for t in turns if t.prompt[0].role == "user"})
        self.openers = [openers[i] for i in np.random.default_rng(0).permutation(len(openers))]
        test, validation = self.openers[:200], self.openers[200:400]
        unseen = (test if values.split == "test" else validation)[: values.unseen]
        self.known = self.openers[400:]
        _write_prompts(self.out / "unseen.jsonl", unseen)
        _write_prompts(self.out / "prompts.jsonl", self.known)

    def log(self, seed: int, rule: str) -> pathlib.Path:
        """The model's sampled replies to some of the known openers, rated."""
        drawn, rated = self.out / f"log-{seed}.jsonl", self.out / f"log-{seed}-{rule}.jsonl"
        chance, rater = np.random.default_rng(seed), Rater(self.openers, rule)
        chosen = chance.permutation(len(self.known))[: self.values.ratings]
        if not drawn.exists():
            _write_prompts(asked := self.out / "asked.jsonl", [self.known[i] for i in chosen])
            decoding = bpg_jax.Decoding(max_tokens=MAX_TOKENS)
            bpg_jax.sample(self.values.model, asked, drawn, decoding, seed=seed, **self.precision)
        rows = (
            {
                **r.fields,
                "rating": rater.rate(r.prompt[-1].content, f"{r.completion}", r.finished, chance),
            }
            for r in read_replies(drawn)
        )
        write_records(rated, rows)
        return rated

    def run(self, arm: str, seed: int) -> dict[str, float]:
        (rule, settings), out = ARMS[arm], self.out / f"{arm}-{seed}"
        if not (cost := self.out / f"{out.name}.cost.json").exists():
            paths = {"data": self.log(seed, rule), "prompts": self.out / "prompts.jsonl"}
            if arm == "log_alone":
                del paths["prompts"]
            given = {"model": self.values.model, "out": out, "seed": seed, **paths, **settings}
            files.write_json(
                cost, processes.run(*processes.BPG, "train", **given, **self.precision)
            )
        return self.measure(out, out.name, rule) | files.read_json(cost)

    def measure(self, model: files.PathLike, name: str, rule: str) -> dict[str, float]:
        """Of greedy replies to the unseen openers."""
        if not (path := self.out / f"{name}.replies.jsonl").exists():
            greedy = bpg_jax.Decoding(temperature=0, max_tokens=MAX_TOKENS)
            bpg_jax.sample(model, self.out / "unseen.jsonl", path, greedy, **self.precision)
        rater = Rater(self.openers, rule)
        rows = [(r.prompt[-1].content, f"{r.completion}", r.finished) for r in read_replies(path)]
        checks = [rater.checks(*row) for row in rows]
        return {
            "rating": float(np.mean([rater.expected(*row) for row in rows])),
            **{name: float(np.mean([row[name] for row in checks])) for name in checks[0]},
            "distinct": len({reply for _, reply, _ in rows}) / len(rows),
        }


def _write_prompts(path: pathlib.Path, openers: Sequence[str]) -> None:
    system = {"role": "system", "content": SYSTEM}
    write_records(path, ({"prompt": [system, {"role": "user", "content": x}]} for x in openers))


def main(_: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax reports every step of a load.
    reuse_freed_memory()
    desk, given = Desk(flags.FLAGS), flags.FLAGS
    # Settings are chosen on other seeds, as well as on other openers.
    seeds = [int(seed) + 1000 * (given.split == "validation") for seed in given.seeds]
    results = {arm: [desk.run(arm, seed) for seed in seeds] for arm in given.arms}
    results["start"] = [desk.measure(given.model, "start", "full")]
    files.write_json(desk.out / "results.json", results)
    by_seed = {f"{arm} {n}": [run] for arm, runs in results.items() for n, run in enumerate(runs)}
    print(summary.table(summary.summarise(by_seed, [])))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "Restaurant conversations.", required=True)
    flags.DEFINE_string("out", None, "A folder. Run again with it to resume.", required=True)
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "A hub name or folder.")
    flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "The operands of products.")
    flags.DEFINE_enum("split", "test", ["validation", "test"], "The openers to report on.")
    flags.DEFINE_list("arms", list(ARMS), "The runs to make for each seed.")
    flags.DEFINE_list("seeds", ["0", "1"], "Each draws another log.")
    flags.DEFINE_integer("ratings", 600, "Rated replies.", lower_bound=1)
    flags.DEFINE_integer("unseen", 200, "Openers to report on.", lower_bound=1, upper_bound=200)
    app.run(main)
