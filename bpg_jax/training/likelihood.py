"""The course of `pretrain`: imitate conversations, and keep the best held-out perplexity."""

import itertools
import math

import numpy as np

from bpg_jax.data.batching import Packer, shuffled
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import assign_folds, conversation_ids
from bpg_jax.models.policy import Params
from bpg_jax.training.advantages import Settings
from bpg_jax.training.change import Change
from bpg_jax.training.loop import Check, Lesson
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.options import PretrainOptions
from bpg_jax.training.pool import Update, entries_of, in_groups
from bpg_jax.training.steps import Learner, Method
from bpg_jax.training.trainer import Trainer

_CHECKS = 10
_HELD_OUT_SHARE, _HELD_OUT_MOST = 0.05, 1000


class Likelihood:
    """A step is one update."""

    patience = recency = math.inf

    def __init__(
        self,
        change: Change,
        examples: Examples,
        options: PretrainOptions,
        peak_rate: float,
        cache_gb: float,
    ) -> None:
        tokens = Packer(examples.prompts, examples.replies, options.batch_size)
        self._entries = entries_of(change.base, tokens, change.cacheable(cache_gb), imitation=1)
        self._room, self._peak_rate, self.steps = tokens.room, peak_rate, options.steps
        self.checks = set(np.linspace(0, self.steps, _CHECKS + 1).astype(int).tolist())
        self.trainer = Trainer(change, Method(), Settings(float(tokens.replies.lengths.mean())))

        # With a single conversation, nothing is held out.
        parts = round(max(1 / _HELD_OUT_SHARE, len(examples) / _HELD_OUT_MOST))
        folds = assign_folds(conversation_ids(examples.records), parts, options.seed)
        is_held = (folds == folds.max()) & folds.any()
        self._held_out = [self._entries[row] for row in np.flatnonzero(is_held)]
        orders = (shuffled(np.flatnonzero(~is_held), options.seed, n) for n in itertools.count())
        stream = itertools.chain.from_iterable(map(tokens.batches, orders))
        batches = list(itertools.islice(stream, self.steps * options.accumulate))
        self._batches = in_groups(batches, options.accumulate)

    def lesson(self, step: int, trainable: Params, anchor: Params) -> Lesson:
        done = (step - 0.5) / self.steps
        rate = self._peak_rate * min(done / 0.03, 1, (1 - done) / 0.5)  # Warm up, hold, then decay.
        batches = [[self._entries[row] for row in rows] for rows in self._batches[step - 1]]
        rates = Rates(rate, rate, rate, max_norm=1.0)
        return Lesson([Update(batches, self._room, rates, 1 / sum(map(len, batches)))], {})

    def check(self, step: int, learner: Learner, kept: Params) -> Check:
        if not self._held_out:
            return Check(step, True, {})
        logprobs, _ = np.hstack(self.trainer.predict(learner, self._held_out, self._room))
        surprise = -float(logprobs.mean(dtype=float))
        return Check(-surprise, True, {"held_out_perplexity": math.exp(min(surprise, 80))})
