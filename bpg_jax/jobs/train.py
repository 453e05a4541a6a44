"""`train`: a better model from rated replies."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from bpg_jax import files
from bpg_jax.data.audit import rating_warnings
from bpg_jax.data.columns import Columns
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.reading import read_prompts, read_rated, read_replies
from bpg_jax.data.records import Prompt, Record
from bpg_jax.errors import UserError
from bpg_jax.evaluation.report.review import review
from bpg_jax.files import PathLike
from bpg_jax.inference.behaviour import require_same_tokenizer
from bpg_jax.inference.verification import logprob_warnings
from bpg_jax.jobs.inputs import describe_data, describe_prompts, usable_examples
from bpg_jax.jobs.trained import Trained, result_of
from bpg_jax.models.folder import load_model, save_model, seen_prompts
from bpg_jax.models.policy import Model
from bpg_jax.runtime import devices
from bpg_jax.runtime.options import RunOptions
from bpg_jax.runtime.run_folder import RunFolder, stored_run
from bpg_jax.terminal import log
from bpg_jax.training.options import WITHOUT_RATIOS, TrainOptions
from bpg_jax.training.pipeline import check_trainable, improve
from bpg_jax.training.recipe import Recipe

Item = TypeVar("Item")


def train(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    options: TrainOptions = TrainOptions(),
    *,
    prompts: PathLike | None = None,
    behaviour_model: PathLike | None = None,
    ml_data: PathLike | None = None,
    columns: Columns = Columns(),
    run: RunOptions = RunOptions(),
) -> Trained:
    """Improves `model` from the rated replies in `data`, or writes it unchanged if it cannot.

    The bot rehearses on the unrated prompts or conversations in `prompts`, else on the rated ones.
    q, the probability with which each reply was written, comes from the logged log-probs, else from
    `behaviour_model`, else from `model`. Likelihood on the conversations in `ml_data` is mixed into
    the loss. Calling again with the same arguments resumes the run, or returns its result.
    """
    devices.connect(run)
    records = read_rated(data, columns)
    start = load_model(model, trainable_layers=options.trainable_layers, dtype=options.dtype)
    rated = usable_examples(start, records)
    begun = stored_run(out)
    recipe = Recipe.of(options, begun)
    pool = _prompts(prompts, columns, recipe) if prompts else []
    check_trainable(rated, recipe)
    author = load_model(behaviour_model, dtype=options.dtype) if behaviour_model else None
    if author:
        require_same_tokenizer(start, author)
    unrated = _unrated(start, ml_data, columns, len(rated), recipe) if ml_data else None
    identity = {
        "command": "train",
        **recipe.as_json(begun),
        "model": start.name,
        "behaviour_model": author and author.name,
        "data": describe_data(data, rated),
        "ml_data": ml_data and unrated and describe_data(ml_data, unrated),
        "prompts": prompts and describe_prompts(prompts, pool),
    }
    folder = RunFolder(out, identity, run.checkpoint_every)
    if (result := folder.finished_result()) is None:
        for warning in rating_warnings(rated.records) + logprob_warnings(start, rated):
            log.warning(warning)
        if options.method in WITHOUT_RATIOS:
            log.warning(
                f"--method={options.method} has no importance ratios, so its replies can collapse "
                "while its held-out score rises. Use it for comparison only."
            )
        with folder.working():
            outcome = improve(
                start,
                rated,
                recipe,
                prompts=pool,
                behaviour_model=author,
                unrated=unrated,
                cache_gb=run.cache_gb,
                folder=folder,
            )
            folder.write_metrics(outcome.history, "epoch")  # There may have been no epoch.
            vetting = outcome.vetting
            replies = vetting.prompts, vetting.before, outcome.replies
            changes = review((start, outcome.model), *replies, vetting.max_tokens)
            if devices.is_leader():
                files.write_json(folder.path / "review.json", changes)
            seen = seen_prompts(model) | {prompt_key(record.prompt) for record in rated.records}
            save_model(outcome.model, folder.path, seen=seen)
            result = result_of(outcome, rated, recipe)
            folder.finish(result)
    return Trained.from_json(str(out), result)


def _unrated(
    model: Model, path: PathLike, columns: Columns, rated: int, recipe: Recipe
) -> Examples:
    records = _read_unrated(read_replies, path, columns)
    if len(records) > (most := recipe.unrated_per_rated * rated):
        log.info(f"Mixing in a random {most:,} of the {len(records):,} replies in {path}.")
    return usable_examples(model, _at_most(records, most, recipe.seed))


def _prompts(path: PathLike, columns: Columns, recipe: Recipe) -> list[Prompt]:
    if not recipe.rehearses:
        raise UserError(
            "--prompts is for rehearsal, which --rounds=0, --folds=1, --preset=paper and a "
            "--method other than bpg all turn off. Leave out one or the other."
        )
    records = _read_unrated(read_prompts, path, columns)
    prompts = list(dict.fromkeys(record.prompt for record in records))
    return _at_most(prompts, recipe.rehearsal.most_prompts, recipe.seed)


def _read_unrated(
    read: Callable[[PathLike, Columns], list[Record]], path: PathLike, columns: Columns
) -> list[Record]:
    """The column flags are there for --data. A second file may have those, or the usual names."""
    names = ("prompt_column", "completion_column", "conversation_column", "encoding")
    named = Columns(**{name: getattr(columns, name) for name in names})
    try:
        return read(path, named)
    except UserError:
        if named != (usual := Columns(encoding=columns.encoding)):
            with contextlib.suppress(UserError):
                return read(path, usual)
        raise


def _at_most(items: list[Item], count: int, seed: int) -> list[Item]:
    if len(items) <= count:
        return items
    return [items[i] for i in np.random.default_rng(seed).permutation(len(items))[:count]]
