"""`train`: a better model from rated replies."""

import collections
import dataclasses
from typing import Any

import numpy as np

from bpg_jax import files
from bpg_jax.data.audit import rating_warnings
from bpg_jax.data.columns import Columns
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.reading import read_rated, read_replies
from bpg_jax.evaluation.report.review import review
from bpg_jax.files import PathLike
from bpg_jax.inference.behaviour import require_same_tokenizer
from bpg_jax.inference.verification import logprob_warnings
from bpg_jax.jobs.inputs import describe_data, usable_examples
from bpg_jax.models.folder import load_model, save_model, seen_prompts
from bpg_jax.models.policy import Model
from bpg_jax.runtime import devices
from bpg_jax.runtime.options import RunOptions
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.terminal import log
from bpg_jax.training.options import WITHOUT_RATIOS, TrainOptions
from bpg_jax.training.pipeline import Outcome, check_trainable, improve
from bpg_jax.training.recipe import Recipe

_SOURCES = {
    "logged": "logged log-probs",
    "behaviour_model": "the behaviour model",
    "starting_model": "the starting model",
}


@dataclasses.dataclass(frozen=True)
class Trained:
    out: str
    improved: bool | None  # On held-out ratings; None where none were held out.
    verdict: str  # "better", or "inconclusive"
    method: str
    replies: int
    ratings: int
    mean_rating: float
    behaviour: dict[str, int]  # How many replies took q from each source.
    selected_epoch: int  # 0 is the starting model.
    sharpened_only: bool  # The logit scale was all that held up.
    held_out_gain: float | None  # A score for choosing among epochs, not an estimate of the gain.
    held_out_z: float | None
    passed_over: list[int]  # Epochs that held up on ratings, but whose greedy replies broke down.
    alarms: list[str]  # How this model's greedy replies broke down. Only an unchecked run has any.

    def __str__(self) -> str:
        sources = ", ".join(f"{_SOURCES[name]} for {n:,}" for name, n in self.behaviour.items())
        if self.improved is None:
            finding = "Nothing was held out, so nothing shows that this model is better."
        elif self.sharpened_only:
            finding = (
                f"Only sharpening held up on held-out ratings ({self.held_out_z:.1f} standard "
                "errors from chance). Expect better sampled replies, and the same greedy ones."
            )
        elif self.improved:
            finding = (
                f"Kept epoch {self.selected_epoch}. On held-out ratings it prefers the better "
                f"replies ({self.held_out_z:.1f} standard errors from chance)."
            )
        elif self.passed_over:
            finding = "No epoch was fit to keep, so the result is the starting model, unchanged."
        else:
            finding = (
                "Nothing was learned that held up on held-out ratings, so the result is the "
                "starting model, unchanged. More ratings, or less noisy ones, may help."
            )
        if self.passed_over:
            finding += (
                f"\nPassed over epoch {', '.join(map(str, self.passed_over))}: the ratings held "
                "up, but greedy replies ran on, repeated themselves or were empty."
            )
        if self.alarms:
            finding += f"\nBut {' '.join(self.alarms)} Do not ship it without a blind round."
        return (
            f"Read {self.ratings:,} ratings of {self.replies:,} replies. q came from {sources}.\n"
            f"{finding}\nThe model is in {self.out}."
        )


def train(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    options: TrainOptions = TrainOptions(),
    *,
    behaviour_model: PathLike | None = None,
    ml_data: PathLike | None = None,
    columns: Columns = Columns(),
    run: RunOptions = RunOptions(),
) -> Trained:
    """Improves `model` from the rated replies in `data`, or writes it unchanged if it cannot.

    q, the probability with which each reply was written, comes from the logged log-probs, else from
    `behaviour_model`, else from `model`. Likelihood on the conversations in `ml_data` is mixed into
    the loss. Calling again with the same arguments resumes the run, or returns its result.
    """
    devices.connect(run)
    records = read_rated(data, columns)
    start = load_model(model, trainable_layers=options.trainable_layers, dtype=options.dtype)
    rated = usable_examples(start, records)
    recipe = Recipe.of(options)
    check_trainable(rated, recipe)
    author = load_model(behaviour_model, dtype=options.dtype) if behaviour_model else None
    if author:
        require_same_tokenizer(start, author)
    unrated = _unrated(start, ml_data, columns, len(rated), recipe) if ml_data else None
    identity = {
        "command": "train",
        "options": recipe.as_json()["options"],
        "model": start.name,
        "behaviour_model": author and author.name,
        "data": describe_data(data, rated),
        "ml_data": ml_data and unrated and describe_data(ml_data, unrated),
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
                behaviour_model=author,
                unrated=unrated,
                cache_gb=run.cache_gb,
                folder=folder,
            )
            vetting = outcome.vetting
            replies = vetting.prompts, vetting.before, outcome.replies
            changes = review((start, outcome.model), *replies, vetting.max_tokens)
            if devices.is_leader():
                files.write_json(folder.path / "review.json", changes)
            seen = seen_prompts(model) | {prompt_key(record.prompt) for record in rated.records}
            save_model(outcome.model, folder.path, seen=seen)
            result = _result(outcome, rated, recipe)
            folder.finish(result)
    return Trained(out=str(out), **result)


def _unrated(
    model: Model, path: PathLike, columns: Columns, rated: int, recipe: Recipe
) -> Examples:
    names = ("prompt_column", "completion_column", "conversation_column", "encoding")
    records = read_replies(path, Columns(**{name: getattr(columns, name) for name in names}))
    if len(records) > (most := recipe.unrated_per_rated * rated):
        log.info(f"Mixing in a random {most:,} of the {len(records):,} replies in {path}.")
        order = np.random.default_rng(recipe.seed).permutation(len(records))
        records = [records[i] for i in order[:most]]
    return usable_examples(model, records)


def _result(outcome: Outcome, rated: Examples, recipe: Recipe) -> dict[str, Any]:
    ratings = [rating for record in rated.records for rating in record.ratings]
    checked, from_log = recipe.folds > 1, outcome.from_log
    best = max(from_log.history, key=lambda metrics: metrics.get("held_out_z", 0))
    metrics = from_log.history[from_log.epoch - 1] if from_log.epoch else best
    return {
        "improved": from_log.epoch > 0 if checked else None,
        "verdict": "better" if checked and from_log.epoch else "inconclusive",
        "method": recipe.method,
        "replies": len(rated),
        "ratings": len(ratings),
        "mean_rating": float(np.mean(ratings)),
        "behaviour": dict(collections.Counter(outcome.sources)),
        "selected_epoch": from_log.epoch,
        "sharpened_only": from_log.sharpened_only,
        "held_out_gain": metrics.get("held_out_gain"),
        "held_out_z": metrics.get("held_out_z"),
        "passed_over": [row["epoch"] for row in from_log.history if row.get("broke_down")],
        "alarms": outcome.vetting.alarms(outcome.replies),
    }
