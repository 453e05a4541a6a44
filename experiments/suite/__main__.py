"""Trains a chat model on simulated tasks, and sets its greedy replies against a good prompt's.

    python -m experiments.suite --data=conversations.jsonl --out=runs/suite

Choose settings with `--split=validation`, on the tuning tasks alone. Each training run is a
process, timed whole. Running again goes on with what is unfinished, and a run that was interrupted
is timed from where it resumed. Each task's folder holds its logs, its models under `runs`, and the
replies behind each row of a table under the split's name.
"""

import dataclasses
import pathlib
import sys
from collections.abc import Sequence

import numpy as np
from absl import app, flags

from bpg_jax import files
from experiments.study import processes, summary
from experiments.suite import arms, ordinary
from experiments.suite.logs import Logs, is_finished, replies, text_of

Scores = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Trial:
    """One task's arms."""

    logs: Logs
    given: flags.FlagValues

    def results(self) -> dict[str, list[Scores]]:
        """Each arm's scores by seed. "Best prompt" is the best of the prompted rivals here."""
        given = self.given
        rivals = [arm for arm in arms.PROMPTED if arm in (*arms.ALWAYS_SHOWN, *given.arms)]
        results = {arm: [self._measure(given.model, arm, arm)] for arm in rivals}
        start, best = results["plain"][0], max(x["reward"] for [x] in results.values())
        start |= self._ordinary(given.model, "plain")
        # Settings are chosen on other seeds, as well as on other prompts.
        seeds = [int(seed) + 1000 * (given.split == "validation") for seed in given.seeds]
        for arm in (arm for arm in given.arms if arm in arms.TRAINED):
            results[arm] = [self._trained(arm, seed) for seed in seeds]
        for scores in (scores for runs in results.values() for scores in runs):
            scores["gap from start"] = gap_closed(scores["reward"], start["reward"])
            scores["gap from best prompt"] = gap_closed(scores["reward"], best)
        return results

    def _trained(self, arm: str, seed: int) -> Scores:
        given, is_rival = self.given, arm == "finetuned"
        name = "-".join(filter(None, [arm, "" if is_rival else _label(given), str(seed)]))
        settings = "" if is_rival else ",".join(given.train_flags)
        run = self.logs.folder / "runs" / name
        if not (path := run.with_name(f"{name}.cost.json")).exists():
            if make_log := arms.TRAINED[arm]:
                make_log(self.logs, seed)  # Drawing the bank is no part of a run's cost.
            cost = processes.run(
                *(sys.executable, "-m", "experiments.suite.arms"),
                **{x: given[x].value for x in ("data", "out", "model") if given[x].value},
                **{"task": self.logs.folder.name, "arm": arm, "seed": seed, "run": run},
                train_flags=settings,
            )
            files.write_json(path, {"train_flags": settings, "cost": cost})
        stored = files.read_json(path)
        if stored["train_flags"] != settings:
            raise app.UsageError(f"{run} was trained with other --train_flags. Change --label.")
        scores = self._measure(run, name, "plain") | self._ordinary(run, name) | stored["cost"]
        print(self.logs.folder.name, name, _rounded(scores), file=sys.stderr)
        return scores

    def _ordinary(self, model: str | pathlib.Path, name: str) -> Scores:
        task, split = self.logs.task, self.given.split
        path = self.logs.folder / split / f"{name}.ordinary.jsonl"
        return ordinary.shares_answered(model, task, split, path) if self.given.ordinary else {}

    def _measure(self, model: str | pathlib.Path, name: str, prompting: str) -> Scores:
        task, split = self.logs.task, self.given.split
        asked = task.prompts[split][self.given.skip :][: self.given.unseen]
        prompts = [arms.PROMPTED[prompting](task, turns) for turns in asked]
        rows = replies(model, prompts, self.logs.folder / split / f"{name}.jsonl")
        said = [
            (task.plain(turns), text_of(row), is_finished(row))
            for turns, row in zip(asked, rows, strict=True)
        ]
        checks = [task.passed(*reply) for reply in said]
        return {
            "reward": float(np.mean([task.reward(*reply) for reply in said])),
            **{check: float(np.mean([row[check] for row in checks])) for check in checks[0]},
            "distinct": len(set(map(text_of, rows))) / len(rows),
        }


def gap_closed(reward: float, baseline: float) -> float:
    """The share of the way from `baseline` to full marks."""
    return (reward - baseline) / (2 - baseline) if baseline < 2 else float("nan")


def _rounded(scores: Scores) -> Scores:
    return {name: round(value, 3) for name, value in scores.items()}


def _label(given: flags.FlagValues) -> str:
    return str(given.label or ",".join(given.train_flags).replace("/", "_"))


def _table(results: dict[str, list[Scores]]) -> str:
    """Each arm's mean and, under it, its seeds."""
    rows = {}
    for arm, runs in results.items():
        rows[arm] = runs
        if len(runs) > 1:
            rows |= {f"{arm}, run {n + 1}": [run] for n, run in enumerate(runs)}
    return summary.table(summary.summarise(rows, []))


def main(_: Sequence[str]) -> None:
    given = flags.FLAGS
    arms.parse_settings(given.train_flags)
    names = given.tasks or (arms.TUNING if given.split == "validation" else arms.TASKS)
    for name, task in [(name, arms.load_task(name, given.data)) for name in names]:
        logs = Logs(task, pathlib.Path(given.out, name), given.model)
        results = Trial(logs, given).results()
        stem = "-".join(filter(None, ["results", _label(given)]))
        files.write_json(logs.folder / given.split / f"{stem}.json", results)
        print(f"## {name}, {given.unseen} {given.split} prompts\n\n{_table(results)}", flush=True)


def _allow(flag: str, choices: Sequence[str]) -> None:
    message = f"Choose among {', '.join(choices)}."
    flags.register_validator(flag, lambda chosen: set(chosen) <= set(choices), message)


if __name__ == "__main__":
    arms.define_shared_flags()
    flags.DEFINE_enum("split", "test", ["validation", "test"], "The prompts to report on.")
    flags.DEFINE_list("tasks", [], "By default all, or on validation the tuning tasks.")
    flags.DEFINE_list("arms", list(arms.TRAINED), "The runs to make for each seed.")
    flags.DEFINE_list("seeds", ["0", "1", "2"], "Each draws other ratings of the same replies.")
    flags.DEFINE_string(
        "label", "", "Keeps runs apart from earlier ones. By default --train_flags."
    )
    flags.DEFINE_integer("unseen", 100, "Prompts to report on.", lower_bound=1, upper_bound=200)
    flags.DEFINE_integer("skip", 0, "Prompts to pass over, whose results are known.", 0, 699)
    flags.DEFINE_bool("ordinary", False, "Also ask each bot questions outside its task.")
    _allow("tasks", arms.TASKS)
    _allow("arms", [*arms.PROMPTED, *arms.TRAINED])
    app.run(main)
