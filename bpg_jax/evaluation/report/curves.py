"""A run's metrics as small SVG charts, each with a line on how to read it."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

Metrics = Sequence[Mapping[str, float]]


class Chart(NamedTuple):
    title: str
    caption: str
    lines: dict[str, str]  # Metric -> its name in the legend.
    error: str | None = None  # The metric that holds the first line's standard error.
    level: float | None = None  # A value to mark with a rule.
    percent: bool = False
    against: str | None = None  # The metric along the bottom, if it is not the run's clock.


class Drawn(NamedTuple):
    title: str
    caption: str
    svg: str


JUDGE = (
    Chart(
        "The judge's expected gain",
        "For the likeliest replies, on the ratings' scale. It is a forecast, not a verdict. "
        "The band is ±2 standard errors.",
        {"judge_gain": "gain"},
        error="judge_error",
        level=0,
    ),
    Chart(
        "Score against distance",
        "The judge's rating of rehearsed replies, against how far the bot has moved from its "
        "start. Distance that buys no score is a reason to stop.",
        {"judge_rating": "rating"},
        against="distance",
    ),
)
LEARNING = (
    Chart(
        "Held-out selection score",
        "Picks the epoch to keep. It is bounded, and is not an estimate of the gain in rating. "
        "The band is ±2 standard errors.",
        {"held_out_gain": "score"},
        error="held_out_error",
        level=0,
    ),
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
    Chart(
        "Distance from the start",
        "The further the model goes, the less old logs can say. It is KL divergence, a token.",
        {"kl": "KL"},
        level=0,
    ),
)
DIAGNOSTICS = (
    Chart(
        "Mean ratio to the logged bot",
        "Before clipping. It stays near 1 when the logged probabilities are the true ones.",
        {"ratio_mean": "mean"},
        level=1,
    ),
    Chart(
        "Largest ratio",
        "The token that the model favours most over the logged bot. Before clipping.",
        {"ratio_max": "largest"},
        level=1,
    ),
    Chart(
        "Ratios that were capped",
        "The share whose ratio passed the clip. Clipping trades noise for bias.",
        {"clipped_fraction": "clipped"},
        level=0,
        percent=True,
    ),
    Chart(
        "Foretelling a rating in mid-reply",
        "Squared error. The learned forecast helps only where it beats a constant one.",
        {"critic_error": "learned", "constant_error": "constant"},
    ),
)

_COLOURS = ("#2563c9", "#c2570c")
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


def draw_all(charts: Sequence[Chart], metrics: Metrics, clock: str, kept: int) -> list[Drawn]:
    """The charts that this run has metrics for. `kept` is the `clock` value to mark."""
    return [
        Drawn(chart.title, chart.caption, _svg(chart, rows, clock, kept))
        for chart in charts
        if (rows := [row for row in metrics if all(row.get(n) is not None for n in chart.lines)])
    ]


def _svg(chart: Chart, rows: Metrics, clock: str, kept: int) -> str:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(3.5, 1.9), layout="constrained")
        _plot(figure.subplots(), chart, rows, clock, kept)
        text = io.StringIO()
        bare = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=bare)
    return "<svg" + text.getvalue().partition("<svg")[2]


def _plot(axes: Axes, chart: Chart, rows: Metrics, clock: str, kept: int) -> None:
    def column(name: str) -> np.ndarray:
        return np.array([row.get(name) for row in rows], float)

    times = column(chart.against or clock)
    for (name, label), colour in zip(chart.lines.items(), _COLOURS, strict=False):
        marker = "o" if len(rows) <= 30 else None
        axes.plot(times, column(name), color=colour, label=label, marker=marker, markersize=3)
    if chart.error:
        middle, margin = column(next(iter(chart.lines))), 2 * column(chart.error)
        band, width = (axes.fill_between, 0) if len(rows) > 1 else (axes.vlines, 12)
        band(times, middle - margin, middle + margin, color=_COLOURS[0], alpha=0.14, lw=width)
    if chart.level is not None:
        axes.axhline(chart.level, color=_GREY, linewidth=0.7)
    marks = times[column(clock) == kept] if chart.against else [kept]
    for mark in marks:
        axes.axvline(mark, color=_GREY, linewidth=0.8, linestyle=":")
        axes.annotate("kept", (mark, 1.03), xycoords=("data", "axes fraction"), ha="center")
    axes.set_xlabel(chart.against or clock)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=not chart.against, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color="#e9ecf0")
    axes.set_axisbelow(True)
    if chart.percent:
        axes.set_ylim(0, max(axes.get_ylim()[1], 0.01) if column(name).any() else 0.01)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(chart.lines) > 1:
        axes.legend(frameon=False)
