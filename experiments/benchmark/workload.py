"""The benchmarks' input: random tokens, with the lengths of real restaurant turns."""

import dataclasses

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Message, Record, rated
from bpg_jax.data.tokens.vocabulary import Vocabulary
from bpg_jax.jobs.pretrain import new_lstm
from bpg_jax.models.policy import Model
from bpg_jax.training.options import PretrainOptions

# Quantiles over 28,548 agents' turns, under a BPE of 8,000 tokens and the default prompt limit.
_SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
_PROMPT_LENGTHS = (3, 16, 29, 45, 59, 73, 81, 86, 90, 93, 95, 96, 96)
_REPLY_LENGTHS = (2, 6, 8, 10, 11, 14, 17, 20, 24, 29, 33, 41, 77)
_MEAN_REPLY = 16


def random_model(hidden_size: int, embed_size: int, vocab_size: int) -> Model:
    """Untrained, but biased to end its replies after as many tokens as real ones have."""
    words = [f"w{number}" for number in range(vocab_size)]
    tokenizer = Vocabulary.learn(words, kind="word", size=vocab_size)
    model = new_lstm(tokenizer, PretrainOptions(hidden_size=hidden_size, embed_size=embed_size))
    output = dict(model.params["output"])
    output["bias"] = (
        output["bias"].at[tokenizer.end_ids[0]].set(np.log(vocab_size / (_MEAN_REPLY - 1)))
    )
    return dataclasses.replace(model, params={**model.params, "output": output})


def random_examples(model: Model, count: int) -> Examples:
    chance = np.random.default_rng(0)

    def sequences(quantiles: tuple[int, ...]) -> list[np.ndarray]:
        lengths = np.interp(chance.random(count), _SHARES, quantiles).round().astype(int)
        return [chance.integers(6, model.tokenizer.vocab_size, n, np.int32) for n in lengths]

    records = [
        Record(prompt=(Message("user", str(row)),), feedback=rated(float(chance.integers(3))))
        for row in range(count)
    ]
    return Examples(records, sequences(_PROMPT_LENGTHS), sequences(_REPLY_LENGTHS))
