"""BPG against TRL's KTO, on a Hugging Face model and people's ratings of E2E's descriptions.

    python -m experiments.kto_comparison --data=E2E_FOLDER --out=runs/kto

Both start from one fine-tuned model and train the same layers on the same ratings, in a process
each, which is timed whole. BPG runs with its defaults, and stops on its own clock. KTO's epoch is
picked afterwards, on ratings of further prompts. Running again goes on with what is unfinished.
"""

import itertools
import pathlib
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from absl import app, flags, logging

from bpg_jax import files
from bpg_jax.errors import UserError
from experiments.kto_comparison import figures, splits
from experiments.kto_comparison.examiner import Examiner
from experiments.study.processes import BPG, run

STAGES = ("finetune", "bpg", "kto", "judge")
# Results in one --out share these. BPG's seeds and KTO's learning rates may be added to.
SETTINGS = (
    *("model", "dtype", "trainable_layers", "epochs", "seed", "ratings", "test_prompts"),
    *("validation_prompts", "finetune_pairs", "finetune_steps", "max_tokens"),
)


class Comparison:
    def __init__(self, values: flags.FlagValues) -> None:
        self.values, self.out = values, pathlib.Path(values.out)
        settings = {name: values[name].value for name in SETTINGS}
        if not (stored := self.out / "settings.json").exists():
            splits.write_splits(pathlib.Path(values.data), self.out, settings)
            files.write_json(stored, settings)
        elif files.read_json(stored) != settings:
            raise UserError(f"{stored} holds other settings. Choose another --out.")
        self.shared = {name: settings[name] for name in ("dtype", "trainable_layers", "seed")}

    def finetune(self) -> None:
        values, tuned = self.values, self.out / "finetuned"
        if not (self.out / "start/config.json").exists():
            size = {"steps": values.finetune_steps, "batch_size": 16, **self.shared}
            data = self.out / "unrated.jsonl"
            run(*BPG, "pretrain", model=values.model, data=data, out=tuned, **size)
            run(*BPG, "export", "--overwrite", model=tuned, out=self.out / "start")

    def bpg(self) -> None:
        first = self.values.seed + self.values.skip_seeds
        for seed in range(first, first + self.values.bpg_seeds):
            self._train(f"bpg-{seed}", *BPG, "train", seed=seed)

    def kto(self) -> None:
        script = pathlib.Path(__file__).with_name("baseline.py")
        for rate in self.values.kto_learning_rates:
            self._train(
                f"kto-{rate:g}",
                self.values.trl_python,
                script,
                learning_rate=rate,
                epochs=self.values.epochs,
            )

    def judge(self) -> None:
        """Writes the table for the models that have been trained so far."""
        self.finetune()
        costs = {p.name.removesuffix(".cost.json"): p for p in sorted(self.out.glob("*.cost.json"))}
        rows: dict[str, dict[str, Any]] = {"Starting model": {"folder": "start"}}
        for name in (name for name in costs if name.startswith("bpg-")):
            kept = files.read_json(self.out / name / "run.json")["result"]["selected_epoch"]
            epochs = (self.out / name / "metrics.jsonl").read_text().count('"score"')
            label = f"BPG, seed {name.removeprefix('bpg-')}"
            rows[label] = {"folder": name, "kept": kept, "epochs": epochs}
        if runs := [name for name in costs if name.startswith("kto-")]:
            rows["KTO"] = self._best_of(runs)
        judge, counts = Examiner(self.out, "test", self.values.trainable_layers), {}
        for label, row in rows.items():
            answers = judge.replies(row["folder"], self.values.max_tokens)
            counts[label] = figures.by_prompt(answers, judge.pairs(row["folder"]))
            if cost := costs.get(row["folder"].partition("/")[0]):
                row |= files.read_json(cost)
        results = figures.summarise(rows, counts)
        settings = files.read_json(self.out / "settings.json")
        files.write_json(self.out / "results.json", {"settings": settings, **results})
        files.write_text(self.out / "table.md", table := figures.table(results))
        print(table)

    def _best_of(self, runs: list[str]) -> dict[str, Any]:
        """KTO's run and epoch that order the most validation pairs as people did."""
        judge = Examiner(self.out, "validation", self.values.trainable_layers)

        def ordered(choice: tuple[str, int]) -> int:
            return sum(right for right, _ in judge.pairs("{}/epoch-{}".format(*choice)).values())

        name, epoch = max(itertools.product(runs, range(self.values.epochs, 0, -1)), key=ordered)
        row = {"folder": f"{name}/epoch-{epoch}", "kept": epoch, "epochs": self.values.epochs}
        return row | {"tried": runs} | files.read_json(self.out / name / "versions.json")

    def _train(self, name: str, *command: object, **own: object) -> None:
        if (cost := self.out / f"{name}.cost.json").exists():
            return
        self.finetune()
        shutil.rmtree(self.out / name, ignore_errors=True)  # A resumed run would look quick.
        paths = {"model": "start", "data": "train.jsonl", "out": name}
        settings = {flag: self.out / path for flag, path in paths.items()} | self.shared | own
        files.write_json(cost, run(*command, **settings))


def main(_: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax reports every step of a load.
    try:
        comparison = Comparison(flags.FLAGS)
    except UserError as error:
        raise app.UsageError(str(error), exitcode=2) from None
    for stage in flags.FLAGS.stages:
        getattr(comparison, stage)()


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "E2E's trainset.csv and quality.csv.", required=True)
    flags.DEFINE_string("out", None, "The folder for models and results.", required=True)
    flags.DEFINE_list("stages", list(STAGES), "The stages to run, in order.")
    flags.register_validator("stages", set(STAGES).issuperset, f"The stages are {STAGES}.")
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "A hub name or folder.")
    flags.DEFINE_string("trl_python", sys.executable, "A Python that can import trl.")
    flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "The operands of products.")
    flags.DEFINE_multi_float("kto_learning_rates", [1e-4], "Repeat it to let KTO try several.")
    flags.DEFINE_integer("seed", 0, "Chooses the prompts and the order of training.", lower_bound=0)
    flags.DEFINE_integer("skip_seeds", 0, "BPG's seeds start this far past --seed.", lower_bound=0)
    for name, default, text in (
        ("trainable_layers", 2, "How many top layers to train."),
        ("epochs", 5, "KTO's passes over the ratings."),
        ("bpg_seeds", 1, "Runs of BPG, each with other samples."),
        ("ratings", 1000, "Rated replies to train on."),
        ("test_prompts", 200, "Unseen prompts to judge on."),
        ("validation_prompts", 80, "Further prompts, whose ratings pick KTO's epoch and rate."),
        ("finetune_pairs", 1000, "Unrated descriptions to fine-tune on."),
        ("finetune_steps", 120, "Updates of that fine-tuning, on 16 descriptions each."),
        ("max_tokens", 80, "Cut a greedy reply at this length."),
    ):
        flags.DEFINE_integer(name, default, text, lower_bound=1)
    app.run(main)
