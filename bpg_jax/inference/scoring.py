"""The log-probabilities that a model gives to existing replies."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from bpg_jax.core.logprobs import output_logprobs
from bpg_jax.core.ragged import Ragged
from bpg_jax.data.batching import Packed, Packer, Slots, Tokens
from bpg_jax.data.examples import Examples, encode
from bpg_jax.data.records import Record
from bpg_jax.inference.footprint import for_reading
from bpg_jax.models.policy import Batch, Features, Model, Params, Policy
from bpg_jax.runtime import devices, memory
from bpg_jax.terminal import progress

BATCH_SIZE = 64


def encode_for(model: Model, records: Sequence[Record]) -> Examples:
    return encode(
        records,
        model.tokenizer,
        max_prompt_tokens=model.policy.max_prompt_tokens,
        max_reply_tokens=model.policy.max_reply_tokens,
    )


def ragged_ids(tokens: Tokens, slots: Slots) -> tuple[Any, Ragged]:
    lengths: Any = slots.lengths
    return tokens.ids[slots.indexes], Ragged(lengths, slots.indexes.shape[1], slots.longest)


def make_batch(packer: Packer, packed: Packed) -> Batch:
    """Host arrays, with a leading axis over shards."""
    return Batch(
        *ragged_ids(packer.prompts, packed.prompts), *ragged_ids(packer.replies, packed.replies)
    )


def reply_logprobs(
    policy: Policy, params: Params, features: Features, batch: Batch, temperatures: Array
) -> Array:
    """The log-prob [N] of each reply token, at its row's temperature."""
    return output_logprobs(
        policy.head(params, features, batch),
        *policy.output_layer(params),
        batch.reply_ids,
        temperatures[batch.replies.rows],
        dtype=policy.dtype,
    )


@functools.partial(jax.jit, static_argnums=0)
def _score(policy: Policy, params: Params, shards: tuple[Batch, Array]) -> Array:
    def one(params: Params, shard: tuple[Batch, Array]) -> Array:
        features = policy.trunk(params, shard[0])
        return devices.gather(reply_logprobs(policy, params, features, *shard))

    return devices.on_each_shard(one)(params, shards)


@memory.shrinking
def score_examples(
    model: Model, examples: Examples, temperatures: float | np.ndarray = 1.0
) -> list[np.ndarray]:
    """Each reply's per-token log-probs, at one temperature or at one for each row."""
    batches = score_batches(model, examples, temperatures)
    scores = {row: logprobs for batch in batches for row, logprobs in batch.items()}
    return [scores[row] for row in range(len(examples))]


def score_batches(
    model: Model, examples: Examples, temperatures: float | np.ndarray, done: Collection[int] = ()
) -> Iterator[dict[int, np.ndarray]]:
    """Log-probs by row, as each batch ends. Batches whose rows are `done` are passed over."""
    if not len(examples):
        return
    by_row = np.broadcast_to(np.asarray(temperatures, np.float32), len(examples))
    packer = for_reading(model, Packer(examples.prompts, examples.replies, BATCH_SIZE))
    params = devices.replicate(model.params)
    logprobs = np.empty(len(packer.replies.ids), np.float32)
    views = packer.replies.split(logprobs)
    with progress("scoring", len(examples), done=len(done), unit="reply") as bar:
        for rows in (rows for rows in packer.in_order() if any(row not in done for row in rows)):
            packed = packer.pack(rows, devices.count())
            shards = devices.shard((make_batch(packer, packed), by_row[packed.rows]))
            packed.replies.store(_score(model.policy, params, shards), into=logprobs)
            bar.update(len(rows))
            yield {row: views[row] for row in rows.tolist()}
