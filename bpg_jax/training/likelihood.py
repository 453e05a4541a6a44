"""Maximum-likelihood training, which keeps the weights with the best held-out perplexity."""

import itertools

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import conversation_ids
from bpg_jax.models.policy import Model, Params
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.training.dataset import Dataset
from bpg_jax.training.loop import Metrics, Update, follow, in_groups
from bpg_jax.training.objective import Knobs, Objective
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.options import PretrainOptions
from bpg_jax.training.selection import assign_folds
from bpg_jax.training.steps import Learner, Totals
from bpg_jax.training.trainer import Trainer

_ROUNDS = 10
_HELD_OUT_SHARE = 0.05
_HELD_OUT_MOST = 1000


def maximise_likelihood(
    model: Model,
    examples: Examples,
    options: PretrainOptions,
    *,
    learning_rate: float,
    train_all: bool,
    cache_gb: float,
    folder: RunFolder | None = None,
) -> tuple[Model, Metrics]:
    """The trained model, and the metrics of the round that it comes from."""
    dataset = Dataset(model, examples, options.batch_size, 0 if train_all else cache_gb)
    knobs = Knobs(mean_length=float(dataset.packer.replies.lengths.mean()))
    trainer = Trainer(model, dataset, Objective("ml"), knobs, train_all=train_all)
    parts = round(max(1 / _HELD_OUT_SHARE, len(examples) / _HELD_OUT_MOST))
    folds = assign_folds(conversation_ids(examples.records), parts, options.seed)
    course = _Course(trainer, options, learning_rate, held_out=(folds == folds.max()) & folds.any())
    trainable, history = follow(trainer, course, folder)
    return trainer.model_with(trainable), history[course.best(history)]


class _Course:
    clock = "step"

    def __init__(
        self, trainer: Trainer, options: PretrainOptions, peak: float, held_out: np.ndarray
    ) -> None:
        self._trainer, self._steps, self._peak = trainer, options.steps, peak
        self._held_out = np.flatnonzero(held_out)
        self.rounds = min(_ROUNDS, options.steps)
        self._ends = np.linspace(0, options.steps, self.rounds + 1).astype(int).tolist()
        rows, packer = np.flatnonzero(~held_out), trainer.dataset.packer
        epochs = (
            packer.batches(np.random.default_rng([options.seed, epoch]).permutation(rows))
            for epoch in itertools.count()
        )
        stream = itertools.islice(
            itertools.chain.from_iterable(epochs), options.steps * options.accumulate
        )
        self._batches = in_groups(list(stream), options.accumulate)

    def learners(self) -> list[Learner]:
        return [self._trainer.new_learner()]

    def updates(self, number: int) -> list[Update]:
        return [self._update(step) for step in range(*self._ends[number : number + 2])]

    def _update(self, step: int) -> Update:
        done = (step + 0.5) / self._steps
        rate = self._peak * min(done / 0.03, 1, (1 - done) / 0.5)  # Warm up, hold, then decay.
        batches = self._batches[step]
        return Update(0, batches, Rates(rate, rate, rate, max_norm=1.0), 1 / sum(map(len, batches)))

    def judge(self, number: int, learners: list[Learner], totals: Totals) -> Metrics:
        first, end = self._ends[number : number + 2]
        metrics = {"step": end, "loss": float(totals.loss) / (end - first)}
        if len(self._held_out):
            logprobs, _ = self._trainer.predict(learners, [self._held_out])
            tokens = self._trainer.dataset.packer.replies.lengths[self._held_out].sum()
            metrics["held_out_perplexity"] = float(np.exp(min(-logprobs.sum() / tokens, 80)))
        return metrics

    def vet(self, number: int, trainable: Params) -> Metrics:
        return {}

    def best(self, history: list[Metrics]) -> int:
        return min(range(len(history)), key=lambda i: history[i].get("held_out_perplexity", -i))

    def is_hopeless(self, history: list[Metrics]) -> bool:
        return False
