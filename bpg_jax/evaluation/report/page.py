"""The report: one HTML page with no script and nothing to fetch."""

import math
from collections.abc import Mapping
from typing import Any

import jinja2

from bpg_jax.evaluation.report import curves
from bpg_jax.evaluation.report.headline import headline
from bpg_jax.evaluation.report.review import stock_signs
from bpg_jax.evaluation.statistics.verdict import MODEL_LABELLED
from bpg_jax.terminal import printable

_FULL_COLOUR = 2.0  # The change in log-probability, in nats, that gets the strongest shade.
_SOURCES = {
    "logged": "logged with the reply",
    "behaviour_model": "scored by a behaviour model",
    "starting_model": "approximated by the starting model",
}
_HABITS = {
    "words": "Words a reply",
    "repeating": "Repeat a phrase",
    "distinct": "Distinct replies",
    "empty": "Empty",
    "unfinished": "Cut off unfinished",
}


def render_page(
    name: str,
    run: Mapping[str, Any],
    metrics: curves.Metrics,
    review: Mapping[str, Any] | None,
    evaluation: Any = None,
    blind: Any = None,
) -> str:
    """`run`, `metrics` and `review` are the model folder's files.

    `evaluation` is the result of `evaluate`, and `blind` that of `compare`.
    """
    stock, by_model = stock_signs(review), bool(blind) and MODEL_LABELLED in blind.notes
    result = {"judge": None, "rehearsal": None} | run["result"]
    if run["command"] == "train":
        clock, kept = "epoch", result["selected_epoch"]
    else:
        clock, kept = "step", result["step"]
    page = _environment().get_template("report.html.jinja")
    return page.render(
        name=name,
        run=run,
        result=result,
        review=review,
        selected=not result["judge"] or any("held_out_gain" in row for row in metrics),
        evaluation=evaluation,
        blind=blind,
        stock=stock,
        headline=headline(run, evaluation, blind, by_model, stock),
        forecasts=curves.draw_all(curves.JUDGE, metrics, clock, kept),
        learning=curves.draw_all(curves.LEARNING, metrics, clock, kept),
        diagnostics=curves.draw_all(curves.DIAGNOSTICS, metrics, clock, kept),
        sources=_SOURCES,
        habits=_HABITS,
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bpg_jax.evaluation.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(spelt=format, shade=_shade)
    return environment


def _shade(change: float) -> str:
    """Blue for likelier and orange for less likely, which colour-blind readers can tell apart."""
    colour = "37 99 201" if change > 0 else "234 108 16"
    strength = math.sqrt(min(abs(change) / _FULL_COLOUR, 1))  # The root lets small changes show.
    return f"rgb({colour} / {0.45 * strength:.2f})"
