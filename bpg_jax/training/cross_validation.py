"""Learning from the logged replies, with the penalty and the stopping point cross-validated.

One learner to a fold trains on the other folds. The pull toward the starting weights weakens with
each epoch, so a single run tries everything from cautious to free. The learners' weights are
averaged at the epoch that did best on held-out ratings, provided that it clearly beat no change and
that its replies have not broken down.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from bpg_jax.data.batching import shuffled
from bpg_jax.data.grouping import assign_folds
from bpg_jax.inference.features import FeatureCache
from bpg_jax.models.policy import Params
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.terminal import progress
from bpg_jax.training import schedule, selection
from bpg_jax.training.change import Change
from bpg_jax.training.critic import critic_setup
from bpg_jax.training.experience import Experience
from bpg_jax.training.fitting import Metrics, RunState, fit, in_groups
from bpg_jax.training.losses import LossSettings, Objective
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.steps import Learner
from bpg_jax.training.trainer import Trainer, Update
from bpg_jax.training.vetting import Vetting


class FromLog(NamedTuple):
    trainable: Params  # The starting weights, if no epoch was kept.
    epoch: int  # The one kept, or 0.
    sharpened_only: bool
    history: list[Metrics]

    @property
    def says_more(self) -> bool:
        """Whether the model says other things than the start, and is not merely sharper."""
        return self.epoch > 0 and not self.sharpened_only


class Folds(NamedTuple):
    """Each learner's rows."""

    training: list[np.ndarray]
    held_out: list[np.ndarray]
    numbers: np.ndarray  # Each row's fold.

    @classmethod
    def of(cls, experience: Experience, recipe: Recipe) -> "Folds":
        numbers = assign_folds(experience.conversations, recipe.folds, recipe.seed)
        held_out = [np.flatnonzero(numbers == k) for k in range(recipe.folds)]
        if recipe.folds == 1:  # Nothing is held out. A sample serves for the diagnostics.
            sample = shuffled(held_out[0], recipe.seed)[: recipe.selection.diagnosed]
            return cls(held_out, [np.sort(sample)], numbers)
        return cls([np.flatnonzero(numbers != k) for k in range(recipe.folds)], held_out, numbers)


def learn_from_log(
    change: Change,
    experience: Experience,
    cache: FeatureCache | None,
    recipe: Recipe,
    vetting: Vetting,
    folder: RunFolder | None = None,
) -> FromLog:
    trainer, folds = log_trainer(change, experience, cache, recipe), Folds.of(experience, recipe)
    learners = [_warmed(trainer, experience, cache, rows, recipe) for rows in folds.training]
    state, first = (
        RunState(learners, change.start).resumed(folder),
        schedule.sharpening_epochs(recipe),
    )
    trained_on = experience
    if recipe.method == "opg":
        trained_on = dataclasses.replace(experience, tokens=experience.tokens.singly())
    total = len(epoch_updates(0, trained_on, folds, recipe)) * recipe.epochs
    with progress("training", total, done=state.updates) as bar:
        for epoch in range(len(state.history), recipe.epochs):
            if recipe.folds > 1 and selection.has_stalled(state.history[first:], recipe.selection):
                break
            updates = epoch_updates(epoch, trained_on, folds, recipe)
            totals = fit(trainer, trained_on, cache, updates, state, folder, bar)
            metrics = {"epoch": epoch + 1, **totals.metrics(len(updates))}
            metrics |= _held_out_metrics(trainer, state.learners, experience, cache, folds)
            state.history.append(metrics)
            if _best(state.history, recipe) == epoch:
                averaged = change.average([learner.trainable for learner in state.learners])
                if recipe.folds > 1 and epoch >= first:
                    replies = vetting.replies(change.applied(averaged, "candidate"))
                    metrics["broke_down"] = int(bool(vetting.alarms(replies)))
                state.kept = state.kept if metrics.get("broke_down") else averaged
            if folder:
                folder.write_metrics(state.history, "epoch")
        bar.total = bar.n
    if folder and recipe.rehearses:  # So that a run stopped later need not repeat any of this.
        state.save(folder)
    if (best := _best(state.history, recipe)) is None:
        return FromLog(change.start, 0, False, state.history)
    return FromLog(state.kept, best + 1, best < first, state.history)


def log_trainer(
    change: Change, experience: Experience, cache: FeatureCache | None, recipe: Recipe
) -> Trainer:
    rewards, length = experience.rewards, float(experience.lengths.mean())
    mean, deviation = float(rewards.mean()), float(rewards.std())
    settings = LossSettings(mean, deviation, length, recipe.lam, recipe.clip)
    critic = critic_setup(change.base, experience, cache, mean, recipe)
    objective = Objective(recipe.loss, recipe.trace)
    return Trainer(change, objective, settings, critic=critic, penalised=True)


def epoch_updates(
    epoch: int, experience: Experience, folds: Folds, recipe: Recipe
) -> list[tuple[int, Update]]:
    """Each learner's pass over its rows, with up to one unrated reply for every two rated ones."""
    unrated, rated = np.arange(experience.rated, len(experience.tokens)), len(folds.training[0])
    mixed = min(len(unrated), -(-rated // 2))
    weighting = schedule.weighting_at(epoch, recipe)
    weighting = weighting._replace(unrated=recipe.ml_weight * rated / max(mixed, 1))
    rates, updates = schedule.rates_at(epoch, recipe, experience.rated), []
    for fold, rows in enumerate(folds.training):
        keys = (recipe.seed, epoch, fold)
        order = shuffled(np.concatenate([rows, shuffled(unrated, *keys)[:mixed]]), *keys)
        batches = experience.tokens.batches(order)
        groups = in_groups(batches, recipe.accumulate or len(batches))
        weighting = weighting._replace(every_row=len(groups) / len(rows))
        updates += [(fold, Update(group, rates, weighting)) for group in groups]
    return updates


def _warmed(
    trainer: Trainer,
    experience: Experience,
    cache: FeatureCache | None,
    rows: np.ndarray,
    recipe: Recipe,
) -> Learner:
    learner, weighting = trainer.new_learner(), schedule.weighting_at(None, recipe)
    for number in range(recipe.gtd.warm_up if recipe.critic == "gtd" else 0):
        order = shuffled(rows, recipe.seed, recipe.epochs + number)
        learner = trainer.warm_critic(learner, experience, cache, order, weighting)
    return learner


def _held_out_metrics(
    trainer: Trainer,
    learners: list[Learner],
    experience: Experience,
    cache: FeatureCache | None,
    folds: Folds,
) -> Metrics:
    """Every reply is scored by the learner that did not train on it."""
    parts = zip(learners, folds.held_out, strict=True)
    predicted = np.sum([trainer.predict(x, experience, cache, rows) for x, rows in parts], axis=0)
    logprobs, values = predicted[:, : len(experience.start)]
    moved, rewards = (logprobs - experience.start).astype(float), experience.rewards
    scored = np.isin(np.arange(experience.rated), np.concatenate(folds.held_out))
    capped = np.minimum(moved[np.repeat(scored, experience.lengths)], 5)
    # Schulman's estimator of KL(start, π) a token, on the logged replies.
    metrics = {"kl": float(np.mean(np.expm1(capped) - capped))}
    if len(learners) > 1:
        split = selection.Split(folds.numbers, experience.conversations, experience.prompts)
        gain = selection.held_out_gain(experience.sums(moved), rewards, split)
        metrics |= {"held_out_gain": gain.value, "held_out_error": gain.error}
        metrics["held_out_z"] = gain.value / gain.error if gain.error else 0.0
        if trainer.constants.critic is not None:
            by_token = np.repeat(rewards, experience.lengths)
            metrics["critic_error"] = float(np.mean((by_token - values) ** 2))
            metrics["constant_error"] = float(np.mean((by_token - rewards.mean()) ** 2))
    return metrics


def _best(history: list[Metrics], recipe: Recipe) -> int | None:
    if recipe.folds == 1:
        return len(history) - 1
    sharpened_first = bool(schedule.sharpening_epochs(recipe))
    return selection.best_epoch(history, recipe.selection, sharpened_first=sharpened_first)
