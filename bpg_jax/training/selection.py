"""Judging a candidate on ratings that it was not trained on."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bpg_jax.training.recipe import SelectionRecipe


class Gain(NamedTuple):
    value: float
    error: float


class Split(NamedTuple):
    """For each reply, the numbers of its fold, its conversation and its prompt."""

    folds: np.ndarray
    conversations: np.ndarray
    prompts: np.ndarray


def held_out_gain(log_ratios: np.ndarray, rewards: np.ndarray, split: Split) -> Gain:
    """How much the mean reward rises when replies are weighted by the candidate's preference.

    `log_ratios` are each reply's log π - log π_start, from the learner that did not see it. The
    weight is their sigmoid, not their exponential: bounded, so that it stays steady far from the
    starting model, and meaningful where q is unknown. That makes this a score for choosing among
    candidates, which understates the true gain. `bpg evaluate` is the estimate.
    """
    terms = np.zeros(len(rewards))
    for fold in np.unique(split.folds):
        rows = split.folds == fold
        weights = expit(_relative(log_ratios[rows], split.prompts[rows]))
        terms[rows] = (weights / weights.mean() - 1) * (rewards[rows] - rewards[rows].mean())
    by_conversation = np.bincount(split.conversations, terms - terms.mean())
    # Each fold both teaches the others and tests them. Where there is nothing to learn, a chance
    # likeness between two folds therefore counts twice, which doubles the variance.
    error = np.sqrt(2) * np.linalg.norm(by_conversation) / len(terms)
    return Gain(float(terms.mean()), float(error))


def _relative(log_ratios: np.ndarray, prompts: np.ndarray) -> np.ndarray:
    """Against the other replies to the same prompt, or against all where there are none."""
    counts = np.bincount(prompts)[prompts]
    means = np.bincount(prompts, log_ratios)[prompts] / counts
    return log_ratios - np.where(counts > 1, means, np.median(log_ratios))


def best_epoch(
    history: list[dict[str, float]], recipe: SelectionRecipe, *, sharpened_first: bool = False
) -> int | None:
    """The epoch to keep. It must clearly beat no change, and beat the one before it by a margin."""
    best, score = None, 0.0
    for number, metrics in enumerate(history):
        gain, error = metrics["held_out_gain"], metrics["held_out_error"]
        bar = score + recipe.margin * error
        if sharpened_first and number:
            bar = max(bar, history[0]["held_out_gain"] + recipe.over_sharpening * error)
        if (
            metrics["held_out_z"] >= recipe.evidence
            and gain > bar
            and not metrics.get("broke_down")
        ):
            best, score = number, gain
    return best


def has_stalled(history: list[dict[str, float]], recipe: SelectionRecipe) -> bool:
    gains = [0.0, *(metrics["held_out_gain"] for metrics in history)]
    return len(gains) - 1 - int(np.argmax(gains)) >= recipe.patience
