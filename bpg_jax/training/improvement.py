"""Learning from ratings, with the penalty and the stopping point chosen by cross-validation.

One learner to a fold trains on the other folds. The pull toward the starting weights weakens with
each epoch, so a single run walks the whole path from cautious to free. The learners' weights are
averaged at the epoch that did best on held-out ratings, provided that it clearly beat no change and
that its replies have not broken down.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from bpg_jax.data.batching import Packer
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import conversation_ids
from bpg_jax.errors import UserError
from bpg_jax.inference.behaviour import behaviour_of, scoring_temperature
from bpg_jax.models.policy import Model, Params
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.training import path, selection
from bpg_jax.training.dataset import Dataset
from bpg_jax.training.loop import Metrics, Update, follow, in_groups
from bpg_jax.training.objective import Knobs, Objective
from bpg_jax.training.options import WITHOUT_RATIOS, TrainOptions
from bpg_jax.training.rewards import prompt_numbers, rewards_of
from bpg_jax.training.steps import Learner, Totals
from bpg_jax.training.trainer import Trainer

_DIAGNOSED = 256
_CRITIC_WARM_UP = 2  # Passes before the policy moves.


@dataclasses.dataclass(frozen=True)
class Outcome:
    model: Model  # The starting model itself, if nothing was learned.
    epoch: int  # The one selected; 0 for the starting model.
    sharpened_only: bool
    history: list[Metrics]
    sources: list[str]  # Where each reply's q came from.


def improve(
    model: Model,
    rated: Examples,
    options: TrainOptions,
    *,
    behaviour_model: Model | None = None,
    unrated: Examples | None = None,
    cache_gb: float,
    folder: RunFolder | None = None,
    is_broken: Callable[[Model], bool] | None = None,
) -> Outcome:
    """Selection passes over any epoch whose model `is_broken`."""
    course = RatedCourse(model, rated, options, behaviour_model, unrated, cache_gb, is_broken)
    trainable, history = follow(course.trainer, course, folder)
    if (best := course.best(history)) is None:
        return Outcome(model, 0, False, history, course.sources)
    trained = course.trainer.model_with(trainable)
    return Outcome(trained, best + 1, best < course.sharpening, history, course.sources)


def check_trainable(rated: Examples, options: TrainOptions) -> None:
    """Refuses, before anything is written, ratings that `improve` could not use."""
    _rewards_and_conversations(rated, options.resolved())


def _rewards_and_conversations(rated: Examples, options: Any) -> tuple[np.ndarray, np.ndarray]:
    rewards = rewards_of(
        rated.records, centre_raters=options.centre_raters, centre_prompts=options.centre_prompts
    )
    conversations = conversation_ids(rated.records)
    if (count := conversations.max() + 1) < options.folds:
        raise UserError(
            f"The ratings from {rated.records[0].place} on cover {count} conversation(s), too few "
            f"to split into {options.folds} folds. Rate more, or train unchecked with --folds=1."
        )
    return rewards, conversations


class RatedCourse:
    clock = "epoch"

    def __init__(
        self,
        model: Model,
        rated: Examples,
        options: TrainOptions,
        behaviour_model: Model | None,
        unrated: Examples | None,
        cache_gb: float,
        is_broken: Callable[[Model], bool] | None = None,
    ) -> None:
        self._options = settings = options.resolved()
        self._is_broken = is_broken
        self.rounds, self.sharpening = options.epochs, path.sharpening_epochs(settings)
        self._rewards, conversations = _rewards_and_conversations(rated, settings)
        folds = selection.assign_folds(conversations, settings.folds, options.seed)
        self._split = selection.Split(folds, conversations, prompt_numbers(rated.records))
        self._held_out = [np.flatnonzero(folds == k) for k in range(settings.folds)]
        self._training = [np.flatnonzero(folds != k) for k in range(settings.folds)]
        if settings.folds == 1:  # Nothing is held out. A sample serves for the diagnostics.
            self._training = self._held_out
            self._held_out = [np.sort(self._shuffled(self._training[0])[:_DIAGNOSED])]

        examples, count = rated + unrated if unrated else rated, len(rated)
        size = options.batch_size or int(np.clip(2 ** np.round(np.log2(count / 60)), 16, 64))
        dataset = Dataset(model, examples, size, 0 if options.train_all else cache_gb)
        dataset.rewards[:count] = self._rewards
        dataset.rated_weights[:count], dataset.likelihood_weights[:count] = 1, 0
        dataset.temperatures[:count] = [scoring_temperature(record) for record in rated.records]
        # Each epoch mixes in up to one unrated reply for every two rated ones.
        self._unrated = np.arange(count, len(examples))
        self._mixed = min(len(self._unrated), -(-len(self._training[0]) // 2))
        dataset.likelihood_weights[count:] = (
            options.ml_weight * len(self._training[0]) / max(self._mixed, 1)
        )

        self._lengths = dataset.packer.replies.lengths[:count]
        self._mean = float(self._rewards.mean())
        deviation, length = float(self._rewards.std()), float(self._lengths.mean())
        self.trainer = Trainer(
            model,
            dataset,
            Objective(options.method, settings.trace),
            Knobs(self._mean, deviation, length, settings.lam, settings.clip),
            train_all=options.train_all,
            penalised=True,
            packer=Packer(examples.prompts, examples.replies, 1)
            if options.method == "opg"
            else None,
        )
        if settings.critic == "gtd":
            self.trainer.prepare_critic(self._shuffled(np.arange(count), 0))
        dataset.start, _ = self.trainer.predict([self.trainer.new_learner()], [np.arange(count)])
        start = dataset.packer.replies.split(dataset.start)[:count]
        behaviour = behaviour_of(rated, model, behaviour_model, start_logprobs=start)
        dataset.behaviour[: self._lengths.sum()] = np.concatenate(behaviour.logprobs)
        self.sources = behaviour.sources
        if options.method in WITHOUT_RATIOS:
            dataset.ratio_powers[:] = 0
        elif options.method == "bpg":
            dataset.guessed[:count] = np.array(self.sources) == "starting_model"

    def learners(self) -> list[Learner]:
        learners = [self.trainer.new_learner() for _ in self._training]
        for number in range(_CRITIC_WARM_UP if self._options.critic == "gtd" else 0):
            learners = [
                self.trainer.warm_critic(learner, self._shuffled(rows, self.rounds + number))
                for learner, rows in zip(learners, self._training, strict=True)
            ]
        return learners

    def updates(self, number: int) -> list[Update]:
        options, trainer, updates = self._options, self.trainer, []
        rates = path.rates_at(number, options, len(self._rewards))
        caution = path.caution_at(number, options)
        for fold, rows in enumerate(self._training):
            mixed = self._shuffled(self._unrated, number, fold)[: self._mixed]
            batches = trainer.batches(self._shuffled(np.concatenate([rows, mixed]), number, fold))
            groups = in_groups(batches, options.accumulate or len(batches))
            weight = len(groups) / len(rows)
            updates += [Update(fold, group, rates, weight, caution) for group in groups]
        return updates

    def judge(self, number: int, learners: list[Learner], totals: Totals) -> Metrics:
        logprobs, values = self.trainer.predict(learners, self._held_out)
        tokens, lengths = self._lengths.sum(), self._lengths
        moved = (logprobs - self.trainer.dataset.start)[:tokens].astype(float)
        judged = np.repeat(
            np.isin(np.arange(len(lengths)), np.concatenate(self._held_out)), lengths
        )
        capped = np.minimum(moved[judged], 5)
        metrics = {
            "epoch": number + 1,
            "loss": float(totals.loss) / len(self.updates(number)),
            "ratio_mean": float(totals.ratios / totals.tokens),
            "ratio_max": float(totals.ratio_max),
            "clipped_fraction": float(totals.clipped / totals.tokens),
            # Schulman's estimator of KL(start, π) a token, on the logged replies.
            "kl": float(np.mean(np.expm1(capped) - capped)),
        }
        if len(learners) > 1:
            log_ratios = np.add.reduceat(moved, np.cumsum(lengths) - lengths)
            gain = selection.held_out_gain(log_ratios, self._rewards, self._split)
            metrics |= {"held_out_gain": gain.value, "held_out_error": gain.error}
            metrics["held_out_z"] = gain.value / gain.error if gain.error else 0.0
            if self._options.critic == "gtd":
                rewards = np.repeat(self._rewards, lengths)
                metrics["critic_error"] = float(np.mean((rewards - values[:tokens]) ** 2))
                metrics["constant_error"] = float(np.mean((rewards - self._mean) ** 2))
        return metrics

    def vet(self, number: int, trainable: Params) -> Metrics:
        if self._is_broken is None or self._options.folds == 1 or number < self.sharpening:
            return {}
        return {"broke_down": int(self._is_broken(self.trainer.model_with(trainable)))}

    def best(self, history: list[Metrics]) -> int | None:
        if self._options.folds == 1:
            return len(history) - 1
        return selection.best_round(history, sharpened_first=bool(self.sharpening))

    def is_hopeless(self, history: list[Metrics]) -> bool:
        return self._options.folds > 1 and selection.has_stalled(history[self.sharpening :])

    def _shuffled(self, rows: np.ndarray, *keys: int) -> np.ndarray:
        return np.random.default_rng([self._options.seed, *keys]).permutation(rows)
