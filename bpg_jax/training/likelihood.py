"""Maximum-likelihood training, which keeps the weights with the best held-out perplexity."""

import itertools

import numpy as np

from bpg_jax.data.batching import Packer, shuffled
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import assign_folds, conversation_ids
from bpg_jax.inference.features import cache_features
from bpg_jax.models.policy import Model
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.terminal import progress
from bpg_jax.training.change import Change
from bpg_jax.training.experience import Experience
from bpg_jax.training.fitting import Metrics, RunState, fit, in_groups
from bpg_jax.training.losses import LossSettings, Objective
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.options import PretrainOptions
from bpg_jax.training.trainer import Trainer, Update, Weighting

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
    tokens = Packer(examples.prompts, examples.replies, options.batch_size)
    experience, lengths = Experience.unrated(tokens), tokens.replies.lengths
    cache = cache_features(model, tokens, 0 if train_all else cache_gb)
    change = Change(model, train_all=train_all)
    trainer = Trainer(change, Objective(None), LossSettings(mean_length=float(lengths.mean())))
    training, held_out = _split(examples, options.seed)
    updates = [(0, update) for update in _updates(tokens, training, options, learning_rate)]
    ends = np.linspace(0, options.steps, min(_ROUNDS, options.steps) + 1).astype(int).tolist()

    state = RunState([trainer.new_learner()], change.start).resumed(folder)
    with progress("training", options.steps, done=state.updates) as bar:
        for first, end in itertools.pairwise(ends[len(state.history) :]):
            totals = fit(trainer, experience, cache, updates[first:end], state, folder, bar)
            metrics = {"step": end, "loss": float(totals.loss) / (end - first)}
            if len(held_out):
                logprobs, _ = trainer.predict(state.learners[0], experience, cache, held_out)
                surprise = -logprobs.sum() / lengths[held_out].sum()
                metrics["held_out_perplexity"] = float(np.exp(min(surprise, 80)))
            state.history.append(metrics)
            if _best(state.history) is metrics:
                state.kept = change.average([state.learners[0].trainable])
            if folder:
                folder.write_metrics(state.history, "step")
    return change.applied(state.kept), _best(state.history)


def _split(examples: Examples, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and those to hold out: none, if there is a single conversation."""
    parts = round(max(1 / _HELD_OUT_SHARE, len(examples) / _HELD_OUT_MOST))
    folds = assign_folds(conversation_ids(examples.records), parts, seed)
    held_out = (folds == folds.max()) & folds.any()
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def _updates(
    tokens: Packer, rows: np.ndarray, options: PretrainOptions, peak: float
) -> list[Update]:
    epochs = (tokens.batches(shuffled(rows, options.seed, epoch)) for epoch in itertools.count())
    count = options.steps * options.accumulate
    stream = list(itertools.islice(itertools.chain.from_iterable(epochs), count))
    updates = []
    for step, batches in enumerate(in_groups(stream, options.accumulate)):
        done = (step + 0.5) / options.steps
        rate = peak * min(done / 0.03, 1, (1 - done) / 0.5)  # Warm up, hold, then decay.
        weighting = Weighting(every_row=1 / sum(map(len, batches)))
        updates.append(Update(batches, Rates(rate, rate, rate, max_norm=1.0), weighting))
    return updates


def _best(history: list[Metrics]) -> Metrics:
    """The last round, where nothing is held out."""
    return min(history, key=lambda metrics: metrics.get("held_out_perplexity", -metrics["step"]))
