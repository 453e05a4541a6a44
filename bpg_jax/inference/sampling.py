"""Drawing replies: one compiled loop a batch, which narrows as replies end."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.core.products import product
from bpg_jax.core.ragged import Ragged
from bpg_jax.data.batching import Packer, Shape
from bpg_jax.data.records import Prompt
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.scoring import BATCH_SIZE, ragged_ids
from bpg_jax.models.policy import Model, Params, Policy
from bpg_jax.runtime import devices
from bpg_jax.terminal import progress

_NARROWEST = 8
_BLOCK = 64


class Reply(NamedTuple):
    text: str
    token_ids: list[int]
    logprobs: list[float]  # Under the distribution really sampled, so all 0 when greedy.
    finished: bool


class Sampler(NamedTuple):
    """What is compiled into the loop."""

    policy: Policy
    end_ids: tuple[int, ...]
    max_tokens: int
    greedy: bool
    nucleus: bool


class _Rows(NamedTuple):
    """The replies still in the loop."""

    numbers: Array
    alive: Array
    previous_ids: Array
    state: Any


def sample_replies(
    model: Model, prompts: Sequence[Prompt], decoding: Decoding, *, seed: int
) -> list[Reply]:
    """One reply to each prompt. A reply's randomness depends on the seed and its position alone."""
    encoded = model.tokenizer.encode_prompts(prompts, model.policy.max_prompt_tokens)
    return sample_from_ids(model, [np.array(ids, np.int32) for ids in encoded], decoding, seed=seed)


def batch_size_for(model: Model) -> int:
    return BATCH_SIZE // 2 if model.is_large else BATCH_SIZE


def sample_from_ids(
    model: Model,
    prompts: Sequence[np.ndarray],
    decoding: Decoding,
    *,
    seed: int,
    shape: Shape | None = None,
) -> list[Reply]:
    """A caller that samples again and again gives one `shape`, and shows its own progress."""
    batches = sample_batches(model, prompts, decoding, seed=seed, shape=shape)
    replies = {row: reply for batch in batches for row, reply in batch.items()}
    return [replies[row] for row in range(len(prompts))]


def sample_batches(
    model: Model,
    prompts: Sequence[np.ndarray],
    decoding: Decoding,
    *,
    seed: int,
    shape: Shape | None = None,
    done: Collection[int] = (),
) -> Iterator[dict[int, Reply]]:
    """Replies by row, as each batch ends. Batches whose rows are `done` are passed over."""
    if not prompts:
        return
    limit, end_ids = decoding.max_tokens or model.policy.usual_max_tokens, model.tokenizer.end_ids
    sampler = Sampler(model.policy, end_ids, limit, decoding.temperature == 0, decoding.top_p < 1)
    size, quiet = batch_size_for(model), shape is not None
    if len(prompts) == 1 and not shape:  # A chat's growing prompt should not compile every turn.
        size, shape = 1, Shape.of(0, max(len(prompts[0]), 128), bits=1)
    packer = Packer(prompts, prompts, size, shape and (shape, shape))
    params = devices.replicate(model.params)
    with progress("sampling", len(prompts), done=len(done), unit="reply", quiet=quiet) as bar:
        for batch in (batch for batch in packer.in_order() if batch[0] not in done):
            # Neighbours share a device, since they often share a prompt.
            each = -(-packer.batch_size // devices.count())
            spare = (0, each * devices.count() - len(batch))
            rows = np.pad(batch, spare, constant_values=-1).reshape(-1, each)
            uniforms = np.pad([_uniforms(seed, row, limit) for row in batch], (spare, (0, 0)))
            inputs = ragged_ids(packer.prompts, packer.prompts.slots(rows))
            shards = devices.shard((*inputs, uniforms.reshape(-1, each, limit)))
            drawn = _decode_shards(sampler, (params, decoding.temperature, decoding.top_p), shards)
            by_row, replies = (np.asarray(part).reshape(-1, limit) for part in drawn), {}
            for row, tokens, logprobs in zip(batch.tolist(), *by_row, strict=False):
                kept = tokens[tokens >= 0].tolist()
                text, finished = model.tokenizer.decode(kept), kept[-1] in end_ids
                replies[row] = Reply(text, kept, logprobs[: len(kept)].tolist(), finished)
            bar.update(len(batch))
            yield replies


def _uniforms(seed: int, row: int, count: int) -> np.ndarray:
    """One row's stretch of the seed's stream, each step of which gives two float32 numbers."""
    steps, spare = divmod(int(row) * count, 2)
    stream = np.random.PCG64(seed).advance(steps)
    return np.random.Generator(stream).random(spare + count, np.float32)[spare:]


@functools.partial(jax.jit, static_argnums=0)
def _decode_shards(sampler: Sampler, replicated: Any, shards: Any) -> tuple[Array, Array]:
    def one(replicated: Any, shard: tuple[Array, Ragged, Array]) -> tuple[Array, Array]:
        params, temperature, top_p = replicated
        return devices.gather(decode(sampler, params, *shard, temperature, top_p))

    return devices.on_each_shard(one)(replicated, shards)


def decode(
    sampler: Sampler,
    params: Params,
    prompt_ids: Array,
    prompts: Ragged,
    uniforms: Array,
    temperature: float,
    top_p: float,
) -> tuple[Array, Array]:
    """Tokens and their log-probs, [B, max_tokens] each. Tokens are -1 after a reply's end."""
    policy = sampler.policy
    kernel, bias = policy.output_layer(params)

    def step(carry: tuple[Array, _Rows, Array, Array]) -> tuple[Array, _Rows, Array, Array]:
        t, rows, tokens, logprobs = carry
        state, hidden = policy.decode_step(params, rows.state, rows.previous_ids)
        logits = product("bh,vh->bv", hidden, kernel, policy.dtype) + bias
        if sampler.greedy:
            token = logits.argmax(axis=1)
        else:
            logits = (
                _nucleus(logits / temperature, top_p) if sampler.nucleus else logits / temperature
            )
            token, logprob = draw(logits, uniforms[rows.numbers, t])
            logprobs = logprobs.at[rows.numbers, t].set(logprob)
        tokens = tokens.at[rows.numbers, t].set(jnp.where(rows.alive, token, -1))
        alive = rows.alive & ~jnp.isin(token, jnp.array(sampler.end_ids))
        return t + 1, _Rows(rows.numbers, alive, token, state), tokens, logprobs

    def more_than(width: int, carry: tuple[Array, _Rows, Array, Array]) -> Array:
        return (carry[0] < sampler.max_tokens) & (carry[1].alive.sum() > width)

    # Each width is a loop to compile, so a narrow model, whose steps are cheap, gets fewer.
    width, factor = len(prompts.lengths), 2 if kernel.shape[1] >= 256 else 4
    state = policy.prefill(params, prompt_ids, prompts, sampler.max_tokens)
    rows = _Rows(jnp.arange(width), prompts.lengths > 0, prompt_ids[prompts.lasts], state)
    t, tokens, logprobs = jnp.array(0), jnp.full(uniforms.shape, -1), jnp.zeros(uniforms.shape)
    while width:
        width = width // factor if width >= factor * _NARROWEST else 0
        t, rows, tokens, logprobs = jax.lax.while_loop(
            functools.partial(more_than, width), step, (t, rows, tokens, logprobs)
        )
        keep = jnp.argsort(~rows.alive)[:width]
        rows = jax.tree.map(lambda x, keep=keep: x[keep], rows)
    return tokens, logprobs


def draw(logits: Array, uniforms: Array) -> tuple[Array, Array]:
    """A token for each row, and its log-prob, by inverting the cumulative distribution.

    That takes one random number a row, where the Gumbel trick takes one a vocabulary entry. The
    search finds a block and then a token within it, which keeps the running sums short.
    """
    logits = logits - logits.max(axis=1, keepdims=True)
    blocks = jnp.pad(jnp.exp(logits), [(0, 0), (0, -logits.shape[1] % _BLOCK)])
    blocks = blocks.reshape(len(logits), -1, _BLOCK)
    masses, rows = blocks.sum(axis=2), jnp.arange(len(logits))
    total = masses.sum(axis=1)
    block, remainder = _search(masses, uniforms * total)
    token = block * _BLOCK + _search(blocks[rows, block], remainder)[0]
    return token, logits[rows, token] - jnp.log(total)


def _search(masses: Array, target: Array) -> tuple[Array, Array]:
    """The last entry with any mass that starts at or before `target`, and how far before."""
    starts = jnp.cumsum(masses, axis=1) - masses
    possible = (masses > 0) & (starts <= target[:, None])
    index = jnp.where(possible, jnp.arange(masses.shape[1]), -1).max(axis=1)
    index = jnp.where(index < 0, masses.argmax(axis=1), index)
    return index, target - starts[jnp.arange(len(masses)), index]


def _nucleus(logits: Array, top_p: float) -> Array:
    ordered = -jnp.sort(-logits, axis=1)
    masses = jax.nn.softmax(ordered)
    inside = jnp.cumsum(masses, axis=1) - masses < top_p
    lowest = jnp.where(inside, ordered, jnp.inf).min(axis=1, keepdims=True)
    return jnp.where(logits >= lowest, logits, -jnp.inf)
