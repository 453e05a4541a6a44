"""A study's results as JSON, a table and learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from bpg_jax import files
from experiments.study.arms import DEFAULT, START, Scores

Results = Mapping[str, Sequence[Scores]]
HARMLESS = 0.01


def interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean over seeds, and the half-width of its 95% t interval."""
    if len(values) < 2:
        return float(values[0]), None
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return float(np.mean(values)), float(half)


def summarise(results: Results, headline: Sequence[str]) -> dict[str, Any]:
    """Each arm's measures and, seed by seed, how far the `headline` ones are from the default's."""
    summary: dict[str, Any] = {}
    for arm, runs in results.items():
        names = [name for name, value in runs[0].items() if isinstance(value, int | float)]
        summary[arm] = {"seeds": len(runs)} | {n: interval([r[n] for r in runs]) for n in names}
        pairs = list(zip(runs, results.get(DEFAULT, ()), strict=False))
        if pairs and arm != DEFAULT:
            for name in headline:
                summary[arm][f"{name} less default"] = interval(
                    [a[name] - b[name] for a, b in pairs]
                )
        if "shuffled" in arm and START in results:
            changes = [run[headline[0]] - results[START][0][headline[0]] for run in runs]
            summary[arm]["harmless"] = int(np.sum(np.abs(changes) <= HARMLESS))
    return summary


def table(summary: Mapping[str, Mapping[str, Any]]) -> str:
    columns = list(dict.fromkeys(name for row in summary.values() for name in row))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[arm, *(_cell(row.get(name)) for name in columns)] for arm, row in summary.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(value: Any) -> str:
    if not isinstance(value, tuple):
        return "" if value is None else str(value)
    mean, half = value
    return f"{mean:.3f}" + (f" ± {half:.3f}" if half and half > 1e-9 else "")


def plot(path: files.Path, lines: Mapping[str, Mapping[float, list[float]]], **labels: str) -> None:
    """Each line's mean over seeds, in a band of one standard error."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots(subplot_kw=labels)
    for name, points in lines.items():
        means = np.array([np.mean(values) for values in points.values()])
        errors = np.array([stats.sem(v) if len(v) > 1 else 0 for v in points.values()])
        [line] = axes.plot(list(points), means, marker=".", label=name)
        axes.fill_between(
            list(points), means - errors, means + errors, color=line.get_color(), alpha=0.2
        )
    if lines:
        figure.legend(loc="outside right upper", fontsize="small", frameon=False)
    with files.replacing(path) as scratch, scratch.open("wb") as stream:
        figure.savefig(stream, format="png", dpi=110)


def publish(folder: files.Path, results: Results, headline: Sequence[str], notes: str = "") -> None:
    """Writes results.json, results.md and curves.png, and prints the table."""
    summary = summarise(results, headline)
    files.write_json(folder / "results.json", summary)
    files.write_text(folder / "results.md", table(summary) + notes)
    curves: dict[str, dict[float, list[float]]] = {}
    for arm, runs in results.items():
        for metrics in (metrics for run in runs for metrics in run.get("history", ())):
            if "judge_gain" in metrics:
                points = curves.setdefault(arm, {0: [0.0]})
                points.setdefault(metrics["round"], []).append(metrics["judge_gain"])
    plot(folder / "curves.png", curves, xlabel="round", ylabel="gain that the judge expects")
    print(table(summary) + notes)
