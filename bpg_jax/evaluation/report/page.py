"""The report: one HTML page with no script and nothing to fetch."""

import math
from typing import Any

import jinja2

from bpg_jax.evaluation.report import curves
from bpg_jax.evaluation.report.headline import headline, names_of
from bpg_jax.evaluation.report.review import stock_signs
from bpg_jax.evaluation.report.run import Run
from bpg_jax.evaluation.report.trial import Trial
from bpg_jax.terminal import printable

_FULL_COLOUR = 2.0  # The change in log-probability, in nats, that gets the strongest shade.
_HABITS = {
    "words": "Words a reply",
    "repeating": "Repeat a phrase",
    "distinct": "Distinct replies",
    "empty": "Empty",
    "unfinished": "Cut off unfinished",
}


def render_page(run: Run | None, trial: Trial | None, evaluation: Any = None) -> str:
    """The decision, the evidence and examples come first. `evaluation` is `evaluate`'s result."""
    faults = [*stock_signs(run.review), *run.result.get("alarms", ())] if run else []
    return (
        _environment()
        .get_template("report.html.jinja")
        .render(
            title=run.name if run else "two bots",
            headline=headline(run, trial, evaluation, faults),
            faults=faults,
            run=run,
            trial=trial,
            names=trial and names_of(trial),
            examples=trial and trial.examples(),
            evaluation=evaluation,
            charts=run and curves.draw_all(run.metrics, run.clock, run.kept),
            habits=_HABITS,
        )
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
