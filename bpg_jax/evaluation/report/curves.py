"""A run's metrics as small SVG charts, each with a line on how to read it."""

import io
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Metrics = Sequence[Mapping[str, float]]


class Chart(NamedTuple):
    title: str
    caption: str
    lines: dict[str, str]  # Metric -> its name in the legend.
    error: str | None = None  # The metric that holds the first line's standard error.
    level: float | None = None  # A value to mark with a rule.


class Drawn(NamedTuple):
    title: str
    caption: str
    svg: str


_FORECAST = "A forecast for the likeliest replies. The band is ±2 standard errors."
_DISTANCE = "KL divergence in nats. Distance that buys no reward is a reason to stop."
# Those with `judge_` are for the folders of earlier releases.
CHARTS = (
    Chart("Expected gain", _FORECAST, {"gain": "gain"}, error="gain_error", level=0),
    Chart("Expected gain", _FORECAST, {"judge_gain": "gain"}, error="judge_error", level=0),
    Chart(
        "Held-out selection score",
        "It picks the weights to keep, and does not estimate the gain in rating.",
        {"held_out_gain": "score"},
        error="held_out_error",
        level=0,
    ),
    Chart("Reward", "Of the replies that the bot drew at each step.", {"reward": "reward"}),
    Chart("Reward", "The judge's rating of the replies drawn.", {"judge_rating": "rating"}),
    Chart("Distance moved by RL, a reply", _DISTANCE, {"distance": "distance"}, level=0),
    Chart("Distance from the start, a token", _DISTANCE, {"kl": "KL"}, level=0),
    Chart(
        "Surprise at unseen replies",
        "Perplexity, on conversations kept out of training. Lower is better.",
        {"held_out_perplexity": "perplexity"},
    ),
    Chart(
        "Training loss",
        "What the optimiser minimises. It can keep falling while the replies get worse.",
        {"loss": "loss"},
    ),
)

_COLOURS = ("#2563c9", "#c2570c", "#15784a", "#8b46c9", "#b8322a", "#8a6100")
_GREY = "#69727f"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bpg_jax",  # The same run gives the same file.
    "font.size": 9,
    "text.color": _GREY,
    "axes.labelcolor": _GREY,
    "axes.edgecolor": "#c9ced6",
    "axes.formatter.useoffset": False,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **{f"{axis}tick.color": _GREY for axis in "xy"},
    "ytick.major.size": 0,
}


def draw_all(metrics: Metrics, clock: str, kept: int | None) -> list[Drawn]:
    """The charts that this run has metrics for. `kept` is the `clock` value to mark."""
    names = sorted({name for row in metrics for name in row if name.startswith("reward/")})
    terms = {name: re.sub(r"[^\w ]", " ", name.removeprefix("reward/")) for name in names}
    charts = [*CHARTS, Chart("The reward's terms", "Each one's mean at each step.", terms)]
    return [
        Drawn(chart.title, chart.caption, _svg(chart, rows, clock, kept))
        for chart in charts
        if (rows := [row for row in metrics if any(row.get(n) is not None for n in chart.lines)])
    ]


def _svg(chart: Chart, rows: Metrics, clock: str, kept: int | None) -> str:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(3.5, 1.9), layout="constrained")
        _plot(figure.subplots(), chart, rows, clock, kept)
        text = io.StringIO()
        bare = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=bare)
    return "<svg" + text.getvalue().partition("<svg")[2]


def _plot(axes: Axes, chart: Chart, rows: Metrics, clock: str, kept: int | None) -> None:
    def column(name: str) -> np.ndarray:
        return np.array([row.get(name) for row in rows], float)

    times = column(clock)
    for (name, label), colour in zip(chart.lines.items(), itertools.cycle(_COLOURS), strict=False):
        marker = "o" if len(rows) <= 30 else None
        axes.plot(times, column(name), color=colour, label=label, marker=marker, markersize=3)
    if chart.error:
        middle, margin = column(next(iter(chart.lines))), 2 * column(chart.error)
        band, width = (axes.fill_between, 0) if len(rows) > 1 else (axes.vlines, 12)
        band(times, middle - margin, middle + margin, color=_COLOURS[0], alpha=0.14, lw=width)
    if chart.level is not None:
        axes.axhline(chart.level, color=_GREY, linewidth=0.7)
    if kept is not None:
        axes.axvline(kept, color=_GREY, linewidth=0.8, linestyle=":")
        axes.annotate("kept", (kept, 1.03), xycoords=("data", "axes fraction"), ha="center")
    axes.set_xlabel(clock)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color="#e9ecf0")
    axes.set_axisbelow(True)
    if len(chart.lines) > 1:
        axes.legend(frameon=False)
