"""The paper's course: learn from the rated replies themselves, with no judge.

A pull toward the first weights weakens with each epoch, so that one run tries everything from
cautious to free. An epoch is fit to keep if it clearly prefers the better of some held-out replies.
"""

import collections
import dataclasses
import itertools
import math

import numpy as np

from bpg_jax.data.batching import Packer, shuffled
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import assign_folds, conversation_ids, prompt_numbers
from bpg_jax.inference.behaviour import behaviour_of, scoring_temperature
from bpg_jax.inference.features import read_trunks
from bpg_jax.inference.scoring import score_examples
from bpg_jax.models.policy import Model, Params
from bpg_jax.training.advantages import Settings
from bpg_jax.training.change import Change
from bpg_jax.training.critic import critic_setup
from bpg_jax.training.held_out import held_out_gain, rewards_of
from bpg_jax.training.loop import Check, Lesson
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.options import WITHOUT_RATIOS
from bpg_jax.training.pool import Entry, Update, entries_of, in_groups
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.steps import Learner
from bpg_jax.training.trainer import Trainer
from bpg_jax.training.vetting import Vetting

_EVIDENCE = 2.5  # Standard errors over no change. Each epoch is another chance for noise to pass.
_FADING = 100.0  # The first epoch's pull, and its distrust of a guessed q, over the last's.
_BIAS_PULL, _SCALE_PULL = 0.03, 0.3  # Times the weights'. A certain model has no gradient left.
_DIAGNOSED = 256  # Replies scored for the metrics, where none is held out.


class OnLog:
    """A step is one update."""

    recency = math.inf

    def __init__(
        self,
        change: Change,
        rated: Examples,
        unrated: Examples,
        behaviour_model: Model | None,
        recipe: Recipe,
        cache_gb: float,
    ) -> None:
        self._recipe, start, both = recipe, change.base, rated + unrated
        size = recipe.batch_size or int(np.clip(2 ** np.round(np.log2(len(rated) / 60)), 16, 64))
        tokens = Packer(both.prompts, both.replies, 1 if recipe.method == "opg" else size)
        entries, self._room = entries_of(start, tokens, change.cacheable(cache_gb)), tokens.room
        temperatures = [scoring_temperature(record) for record in both.records]
        if trunks := [entry.trunk for entry in entries if entry.trunk]:
            self._start = read_trunks(start, tokens, trunks, temperatures).logprobs
        else:
            self._start = score_examples(start, both, np.array(temperatures))
        q = behaviour_of(rated, start, behaviour_model, self._start)
        self._sources, self.behaviour = q.sources, dict(collections.Counter(q.sources))

        ratings = rewards_of(rated, recipe)
        for row, reward in enumerate((ratings - ratings.mean()) / ratings.std()):
            entries[row] = dataclasses.replace(
                entries[row],
                reward=reward,
                behaviour=q.logprobs[row],
                temperature=temperatures[row],
            )
        self._entries = entries
        length, mean = float(tokens.replies.lengths.mean()), float(ratings.mean())
        settings = Settings(length, recipe.lam, recipe.clip, mean, float(ratings.std()))
        critic = critic_setup(start, entries, mean) if recipe.critic == "gtd" else None
        self.trainer = Trainer(change, recipe.compiled, settings, critic=critic, penalised=True)

        self._conversations, self._prompts = (
            conversation_ids(rated.records),
            prompt_numbers(rated.records),
        )
        is_held = assign_folds(self._conversations, recipe.folds, recipe.seed) == 0
        self._is_checked, self._held = recipe.folds > 1, np.flatnonzero(is_held)
        training = np.flatnonzero(~is_held) if self._is_checked else self._held
        if not self._is_checked:
            self._held = np.sort(shuffled(self._held, recipe.seed)[:_DIAGNOSED])
        self.patience = 3 if self._is_checked else math.inf
        held = [rated.records[row] for row in shuffled(self._held, recipe.seed)]
        self.vetting = Vetting(
            change, held, min(2 * tokens.replies.longest, start.policy.max_reply_tokens)
        )

        # Up to one unrated reply goes with every two rated ones.
        others = np.arange(len(rated), len(both))
        mixed = min(len(others), -(-len(training) // 2))
        self._unrated_weight, self._steps = recipe.ml_weight * len(training) / max(mixed, 1), []
        for epoch in range(recipe.epochs):
            rows = np.concatenate([training, shuffled(others, recipe.seed, epoch)[:mixed]])
            groups = in_groups(
                tokens.batches(shuffled(rows, recipe.seed, epoch)), recipe.accumulate
            )
            self._steps += [(epoch, group, len(groups) / len(training)) for group in groups]
        lengths = collections.Counter(epoch for epoch, _, _ in self._steps)
        self.steps, self.checks = len(self._steps), set(itertools.accumulate(lengths.values()))

    def lesson(self, step: int, trainable: Params, anchor: Params) -> Lesson:
        recipe, (epoch, group, weight) = self._recipe, self._steps[step - 1]
        caution = _FADING ** -(epoch / recipe.epochs)
        # A prior counts for less as the evidence grows.
        pull = recipe.penalty * _FADING ** (1 - 1 / recipe.epochs) * caution / len(self._sources)
        steps = recipe.learning_rate, recipe.bias_learning_rate, recipe.bias_learning_rate
        rates = Rates(*steps, pull, _BIAS_PULL * pull, _SCALE_PULL * recipe.penalty)
        batches = [[self._entry(row, caution) for row in rows] for rows in group]
        return Lesson([Update(batches, self._room, rates, weight)], {})

    def _entry(self, row: int, caution: float) -> Entry:
        """Where q is a guess, BPG tempers the ratios and imitates the reply, less and less."""
        entry, recipe = self._entries[row], self._recipe
        if entry.behaviour is None:
            return dataclasses.replace(entry, imitation=self._unrated_weight)
        if recipe.method in WITHOUT_RATIOS:
            return dataclasses.replace(entry, power=0.0)
        if recipe.method == "bpg" and self._sources[row] == "starting_model":
            power = 1 - caution * (1 - recipe.ratio_power)
            return dataclasses.replace(entry, power=power, imitation=caution * recipe.anchor)
        return entry

    def check(self, step: int, learner: Learner, kept: Params) -> Check:
        held, settings = [self._entries[row] for row in self._held], self.trainer.constants.settings
        predicted = self.trainer.predict(learner, held, self._room)
        moved = [now[0] - self._start[row] for now, row in zip(predicted, self._held, strict=True)]
        capped = np.minimum(np.concatenate(moved, dtype=float), 5)
        # Schulman's estimator of KL(start, π) a token.
        metrics = {
            "epoch": self._steps[step - 1][0] + 1,
            "kl": float(np.mean(np.expm1(capped) - capped)),
        }
        if not self._is_checked:
            return Check(step, True, metrics)
        mean = float(settings.mean_reward)
        ratings = mean + float(settings.reward_deviation) * np.array([x.reward for x in held])
        if learner.critic:
            by_token, values = np.repeat(ratings, list(map(len, moved))), np.hstack(predicted)[1]
            metrics["critic_error"] = float(np.mean((by_token - values) ** 2))
            metrics["constant_error"] = float(np.mean((by_token - mean) ** 2))
        log_ratios = np.array([x.sum(dtype=float) for x in moved])
        groups = self._prompts[self._held], self._conversations[self._held]
        gain, error = held_out_gain(log_ratios, ratings, *groups)
        metrics |= {
            "held_out_gain": gain,
            "held_out_error": error,
            "held_out_z": gain / (error or 1),
        }
        if is_clear := metrics["held_out_z"] >= _EVIDENCE:
            alarms = self.vetting.alarms(self.vetting.replies(learner.trainable))
            metrics["broke_down"] = int(bool(alarms))
        return Check(gain, is_clear and not metrics["broke_down"], metrics)
