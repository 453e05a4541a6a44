"""`report`: what a run did, as one HTML file."""

import dataclasses
from typing import Any

import jinja2

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, paths_of
from bpg_jax.data.containers.text import parse_json
from bpg_jax.data.reading import read_rated
from bpg_jax.errors import UserError
from bpg_jax.evaluation.report.page import render_page
from bpg_jax.files import PathLike
from bpg_jax.jobs.compare import Compared, compare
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
    model: PathLike,
    out: PathLike,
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

    With `baseline` and `data`, the page opens with what `evaluate` makes of them. With a blind
    round's `rated_baseline` and `rated_candidate`, it opens with `compare`'s verdict.
    """
    columns, loading = overridden(flags, columns, Loading())
    inputs = [
        *paths_of(data),
        *paths_of(rated_baseline),
        *paths_of(rated_candidate),
        *columns.joined_files,
    ]
    target, folder = files.new_file(out, overwrite=overwrite, inputs=inputs), files.as_path(model)
    if target.suffix.lower() not in (".html", ".htm", ""):
        raise UserError(f"{out} would hold a web page, not what its name says. End it in .html.")
    if (baseline is None) != (data is None):
        raise UserError("An estimate needs both --baseline and --data. Give both, or neither.")
    if (rated_baseline is None) != (rated_candidate is None):
        raise UserError("A blind round needs both --rated_baseline and --rated_candidate.")
    if not (folder / "run.json").exists():
        raise UserError(
            f"{model} holds no run: it has no run.json. Give --model the --out of `bpg train` or "
            "`bpg pretrain`."
        )
    run = files.read_json(folder / "run.json")
    if isinstance(run, dict) and "result" not in run:
        raise UserError(f"The run in {model} has not finished. Run its command again to resume it.")
    history, stored = folder / "metrics.jsonl", folder / "review.json"
    lines = history.read_bytes().decode(errors="replace").splitlines() if history.exists() else []
    metrics = [parse_json(line, str(history)) for line in lines if line.strip()]
    review = files.read_json(stored) if stored.exists() else None
    evaluation = None
    if baseline is not None and data is not None:
        evaluation = evaluate(model, baseline, data, columns=columns, **loading.keywords)
    blind = None
    if rated_baseline is not None and rated_candidate is not None:
        blind = _blind_round(model, rated_baseline, rated_candidate)
    try:
        page = render_page(folder.name, run, metrics, review, evaluation, blind)
    except (AttributeError, LookupError, TypeError, ValueError, jinja2.UndefinedError) as error:
        raise UserError(
            f"run.json, metrics.jsonl or review.json in {model} is damaged ({error!r}). Restore it."
        ) from error
    files.write_text(target, page)
    return Reported(str(out))


def _blind_round(model: PathLike, baseline: Data, candidate: Data) -> Compared:
    """`sample` names the weights that wrote each reply, so a swap can be seen."""
    old, new = read_rated(baseline), read_rated(candidate)
    name = (Source.open(model).stored or {}).get("name")
    if (writers := {x.origin.model for x in new if x.origin.tokenizer}) and name not in writers:
        raise UserError(f"{model} did not write the replies in --rated_candidate. Check the files.")
    return compare(*([record.fields for record in side] for side in (old, new)))
