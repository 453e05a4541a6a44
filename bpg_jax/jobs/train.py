"""`train`: a better model from rated replies."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from bpg_jax import files
from bpg_jax.data.audit import rating_warnings
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers import memory
from bpg_jax.data.containers.opening import Data, name_of, paths_of
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import earlier_keys, prompt_key
from bpg_jax.data.reading import read_feedback, read_prompts, read_replies
from bpg_jax.data.records import Prompt, Record
from bpg_jax.data.text_audit import TextAudit
from bpg_jax.errors import UserError
from bpg_jax.evaluation.report.review import review, stock_signs
from bpg_jax.files import PathLike
from bpg_jax.inference.behaviour import require_same_tokenizer
from bpg_jax.inference.verification import verify
from bpg_jax.jobs.inputs import (
    describe_data,
    describe_limits,
    describe_prompts,
    prompt_ids,
    usable_examples,
    warn,
    weighed,
)
from bpg_jax.jobs.trained import Trained, result_of
from bpg_jax.models.folder import load_model, save_model, seen_prompts, with_first_limits
from bpg_jax.models.policy import Model
from bpg_jax.options import overridden
from bpg_jax.runtime import devices
from bpg_jax.runtime.options import RunOptions
from bpg_jax.runtime.run_folder import RunFolder, predates_limits, reading_run, stored_run
from bpg_jax.terminal import log
from bpg_jax.training.experience import batch_size_for
from bpg_jax.training.footprint import announce
from bpg_jax.training.options import WITHOUT_RATIOS, TrainOptions
from bpg_jax.training.pipeline import check_trainable, improve
from bpg_jax.training.recipe import Recipe

Item = TypeVar("Item")


def train(
    model: PathLike,
    data: Data,
    out: PathLike,
    options: TrainOptions = TrainOptions(),
    *,
    prompts: Data | None = None,
    behaviour_model: PathLike | None = None,
    ml_data: Data | None = None,
    columns: Columns = Columns(),
    run: RunOptions = RunOptions(),
    **flags: Any,
) -> Trained:
    """Improves `model` from the rated replies in `data`, or writes it unchanged if it cannot.

    The bot rehearses on the unrated prompts or conversations in `prompts`, else on the rated ones.
    The probability with which each reply was written comes from the logged log-probs, else from
    `behaviour_model`, else from `model`. Likelihood on the conversations in `ml_data` is mixed into
    the loss. Calling again with the same arguments resumes the run, or returns its result.
    """
    options, columns, run = overridden(flags, options, columns, run)
    devices.connect(run)
    records, begun, keys = read_feedback(data, columns), stored_run(out), set(seen_prompts(model))
    start = load_model(model, train_all=options.train_all, **options.for_training)
    options = dataclasses.replace(options, lora_rank=getattr(start.policy, "lora_rank", 0) or None)
    author = load_model(behaviour_model, **options.keywords) if behaviour_model else None
    if predates_limits(begun):
        start, author = with_first_limits(start), author and with_first_limits(author)
    if author:
        require_same_tokenizer(start, author)
    rated = usable_examples(start, records)
    with reading_run(out):
        recipe = Recipe.of(options, begun)
    pool = [] if prompts is None else _prompts(start, prompts, columns, recipe)
    check_trainable(rated, recipe)
    unrated = None if ml_data is None else _unrated(start, ml_data, columns, len(rated), recipe)
    identity = {
        "command": "train",
        **recipe.as_json(begun),
        "model": start.name,
        "behaviour_model": author and author.name,
        "data": describe_data(data, rated),
        "ml_data": describe_data(ml_data, unrated) if ml_data is not None and unrated else None,
        "prompts": None if prompts is None else describe_prompts(prompts, pool),
        **({} if predates_limits(begun) else {"limits": describe_limits(start)}),
    }
    folder = RunFolder(out, identity, run.checkpoint_every)
    if (result := folder.finished_result()) is None:
        announce(
            start,
            rated,
            batch_size=batch_size_for(len(rated), recipe),
            learners=recipe.folds,
            train_all=recipe.train_all,
        )
        verified = verify(author or start, rated, [start] if author else [])
        warn(
            rating_warnings(rated.records) + TextAudit(rated.records).warnings() + verified.warnings
        )
        trained_on = {record.prompt for record in rated.records}
        rated = rated if predates_limits(begun) else verified.examples
        if recipe.weigh_raters:
            check_trainable(rated := weighed(rated), recipe)
        if options.method in WITHOUT_RATIOS:
            log.warning(
                f"--method={options.method} does not allow for the bot's changing, so its replies "
                "can collapse while its held-out score rises. Use it only to compare."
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
            warn([f"These may be stock replies. {sign}" for sign in stock_signs(changes)])
            if devices.is_leader():
                files.write_json(folder.path / "review.json", changes)
            for prompt in trained_on:
                keys |= {prompt_key(prompt), *earlier_keys(prompt)}
            save_model(outcome.model, folder.path, seen=keys)
            result = result_of(outcome, rated, recipe)
            folder.finish(result)
    with reading_run(out):
        return Trained.from_json(str(out), result)


def _unrated(model: Model, path: Data, columns: Columns, rated: int, recipe: Recipe) -> Examples:
    records = _read_unrated(read_replies, path, columns)
    if len(records) > (most := recipe.unrated_per_rated * rated):
        log.info(f"Mixing in a random {most:,} of the {len(records):,} replies in {name_of(path)}.")
    return usable_examples(model, _at_most(records, most, recipe.seed))


def _prompts(model: Model, path: Data, columns: Columns, recipe: Recipe) -> list[Prompt]:
    if not recipe.rehearses:
        raise UserError(
            "--prompts is for rehearsal, which --rounds=0, --folds=1, --preset=paper and a "
            "--method other than bpg all turn off. Leave out one or the other."
        )
    records = _read_unrated(read_prompts, path, columns)
    distinct = list({record.prompt: record for record in records}.values())
    chosen = _at_most(distinct, recipe.rehearsal.most_prompts, recipe.seed)
    prompt_ids(model, chosen)  # For its warnings.
    return [record.prompt for record in chosen]


def _read_unrated(
    read: Callable[[Data, Columns], list[Record]], path: Data, columns: Columns
) -> list[Record]:
    """The column flags are there for --data. A second file may have those, or the usual names."""
    names = (
        "prompt_column",
        "completion_column",
        "conversation_column",
        "system_column",
        "encoding",
        "system",
    )
    named = Columns(**{name: getattr(columns, name) for name in names})
    path = path if paths_of(path) else memory.listed(path)  # It may be read twice.
    try:
        return read(path, named)
    except UserError:
        if named != (usual := Columns(encoding=columns.encoding, system=columns.system)):
            with contextlib.suppress(UserError):
                return read(path, usual)
        raise


def _at_most(items: list[Item], count: int, seed: int) -> list[Item]:
    if len(items) <= count:
        return items
    return [items[i] for i in np.random.default_rng(seed).permutation(len(items))[:count]]
