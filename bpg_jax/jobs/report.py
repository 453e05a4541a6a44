"""`report`: the decision on a bot, its evidence and what training did, as one HTML file."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import jinja2

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.errors import UserError
from bpg_jax.evaluation.report.page import render_page
from bpg_jax.evaluation.report.run import Run
from bpg_jax.evaluation.report.trial import read_trial
from bpg_jax.files import PathLike
from bpg_jax.jobs.evaluate import evaluate
from bpg_jax.jobs.guard import guarded
from bpg_jax.models.options import Loading
from bpg_jax.models.sources import Source
from bpg_jax.options import overridden


@dataclasses.dataclass(frozen=True)
class Reported:
    out: str

    def __str__(self) -> str:
        return f"The report is in {self.out}. Open it in a browser."


@guarded
def report(
    model: PathLike | None = None,
    out: PathLike = "report.html",
    *,
    baseline: PathLike | None = None,
    data: Data | None = None,
    rated_baseline: Data | None = None,
    rated_candidate: Data | None = None,
    columns: Columns = Columns(),
    overwrite: bool = False,
    **flags: Any,
) -> Reported:
    """Writes a page on a folder from `pretrain` or `train`. It quotes some prompts and replies.

    With `rated_baseline` and `rated_candidate` it opens with `compare`'s verdict, and needs no
    `model`. With `baseline` and `data`, it opens with what `evaluate` makes of them.
    """
    columns, loading = overridden(flags, columns, Loading())
    target = files.new_file(out, overwrite=overwrite)
    if target.suffix.lower() not in (".html", ".htm", ""):
        raise UserError(f"{out} would hold a web page, not what its name says. End it in .html.")
    if (baseline is None) != (data is None):
        raise UserError("An estimate needs both --baseline and --data. Give both, or neither.")
    if model is None and (rated_candidate is None or data is not None):
        raise UserError("Give --model, or only --rated_baseline and --rated_candidate.")
    run, name, evaluation = None, None, None
    if model is not None:
        with _naming_damage(model):
            run, name = Run.read(model), Source.open(model).about["name"]
    trial = read_trial(rated_baseline, rated_candidate, columns, name)
    if model is not None and baseline is not None and data is not None:
        evaluation = evaluate(model, baseline, data, columns=columns, **loading.keywords)
    with _naming_damage(model) if model else contextlib.nullcontext():
        page = render_page(run, trial, evaluation)
    files.write_text(target, page)
    return Reported(str(out))


@contextlib.contextmanager
def _naming_damage(model: PathLike) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, jinja2.UndefinedError) as error:
        raise UserError(
            f"run.json, metrics.jsonl or review.json in {model} is damaged ({error!r}). Restore it."
        ) from error
