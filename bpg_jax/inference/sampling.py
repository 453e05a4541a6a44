"""Drawing replies, a token at a time, in batches that narrow as replies end."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.core.products import product
from bpg_jax.core.ragged import Ragged
from bpg_jax.data.batching import Packer, Shape, round_up, usual
from bpg_jax.data.records import Prompt
from bpg_jax.inference.features import Trunk
from bpg_jax.inference.footprint import rows_at_once
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.scoring import ragged_ids
from bpg_jax.models.policy import Model, OutputLayer, Params, Policy
from bpg_jax.runtime import devices, memory
from bpg_jax.terminal import progress

_NARROWEST = {"cpu": 8}  # Rows. An accelerator takes no longer over 128 than over one.
_BLOCK = 64


class Reply(NamedTuple):
    text: str
    token_ids: list[int]
    logprobs: list[float]  # Under the distribution really sampled, so all 0 when greedy.
    finished: bool
    trunk: Trunk | None = None  # If it was asked for.


def sample_replies(
    model: Model, prompts: Sequence[Prompt], decoding: Decoding, *, seed: int
) -> list[Reply]:
    """One reply to each prompt. A reply's randomness depends on the seed and its position alone."""
    encoded = model.tokenizer.encode_prompts(prompts, model.policy.max_prompt_tokens)
    return sample_from_ids(model, [np.array(ids, np.int32) for ids in encoded], decoding, seed=seed)


def sample_from_ids(
    model: Model,
    prompts: Sequence[np.ndarray],
    decoding: Decoding,
    *,
    seed: int,
    shape: Shape | None = None,
    keep_trunk: bool = False,
) -> list[Reply]:
    """A caller that samples again and again gives one `shape`, and shows its own progress."""
    batches = sample_batches(
        model, prompts, decoding, seed=seed, shape=shape, keep_trunk=keep_trunk
    )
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
    keep_trunk: bool = False,
) -> Iterator[dict[int, Reply]]:
    """Replies by row, as each batch ends. Batches whose rows are `done` are passed over."""
    if not prompts:
        return
    limit, end_ids = decoding.max_tokens or model.policy.usual_max_tokens, model.tokenizer.end_ids
    lengths, quiet = usual(np.array([len(ids) for ids in prompts])), shape is not None
    size = min(
        rows_at_once(model, (shape.longest if shape else lengths.max()) + limit), len(prompts)
    )
    if len(prompts) == 1 and not shape:  # A chat's growing prompt should not compile every turn.
        shape = Shape.of(0, max(lengths[0], 128), bits=1)
    elif not shape:
        shape = Shape.of(
            np.add.reduceat(lengths, np.arange(0, len(lengths), size)).max(), lengths.max()
        )
    batches = Packer(prompts, prompts, size, (shape, shape)).in_order()
    release = memory.release if model.is_large else lambda: None  # A small model's batch is brief.
    with progress("sampling", len(prompts), done=len(done), unit="reply", quiet=quiet) as bar:
        for batch in (batch for batch in batches if batch[0] not in done):
            asked = [prompts[row] for row in batch]
            uniforms = np.array([_uniforms(seed, row, limit) for row in batch])
            release()
            room = Shape(shape.capacity // size + 1, shape.longest)
            drawn = _decode(model, asked, room, decoding, uniforms, keep_trunk)
            release()
            replies = {}
            for row, tokens, logprobs, trunk in zip(batch.tolist(), *drawn, strict=True):
                kept = tokens[tokens >= 0].tolist()
                text, finished = model.tokenizer.decode(kept), kept[-1] in end_ids
                replies[row] = Reply(text, kept, logprobs[: len(kept)].tolist(), finished, trunk)
            bar.update(len(batch))
            yield replies


def _uniforms(seed: int, row: int, count: int) -> np.ndarray:
    """One row's stretch of the seed's stream, each step of which gives two float32 numbers."""
    steps, spare = divmod(int(row) * count, 2)
    stream = np.random.PCG64(seed).advance(steps)
    return np.random.Generator(stream).random(spare + count, np.float32)[spare:]


def _width(rows: int) -> int:
    """Widths are compiled, so a batch is filled out with rows that have already ended."""
    width = round_up(rows, bits=1)
    return width + -width % devices.count()


def _prefilled(
    model: Model, prompts: list[np.ndarray], room: Shape, keep_trunk: bool
) -> tuple[Any, list[np.ndarray]]:
    """The state, and each prompt's features if they are kept. A repeated prompt is read once."""
    distinct = {ids.tobytes(): ids for ids in prompts}
    numbers, each = {key: number for number, key in enumerate(distinct)}, list(distinct.values())
    size = round_up(len(each), bits=1)
    shape = Shape.of(size * room.capacity, room.longest)
    packer = Packer(each, each, size, (shape, shape))
    packed = packer.pack(np.arange(len(each)), devices.count(), in_order=True)
    shards = devices.shard(ragged_ids(packer.prompts, packed.prompts))
    state, by_slot = prefill(model.policy, devices.replicate(model.params), shards)
    rows, features = [numbers[ids.tobytes()] for ids in prompts], []
    if keep_trunk:
        width = by_slot.shape[1]
        flat = np.empty((len(packer.prompts.ids), width), np.float32)
        if width:
            by_shard = devices.to_host(by_slot).reshape(devices.count(), -1, width)
            packed.prompts.store(by_shard, into=flat)
        by_prompt = packer.prompts.split(flat)
        features = [by_prompt[row] for row in rows]
    filled = np.array(rows + [-1] * (_width(len(rows)) - len(rows)))
    return model.policy.select(state, filled), features


def _decode(
    model: Model,
    prompts: list[np.ndarray],
    room: Shape,
    decoding: Decoding,
    uniforms: np.ndarray,
    keep_trunk: bool,
) -> tuple[np.ndarray, np.ndarray, Sequence[Trunk | None]]:
    """Tokens and their log-probs, shaped like `uniforms`. Tokens are -1 after a reply's end.

    `room` is what each prompt has in the batch.
    """
    state, prompt_features = _prefilled(model, prompts, room, keep_trunk)
    cues, taps_by_row = [ids[-1] for ids in prompts], [list[Any]() for _ in prompts]
    policy, params = model.policy, devices.replicate(model.params)
    output, numbers = policy.output_layer(params), np.arange(_width(len(cues)))
    # Each width is compiled, so a narrow model, whose steps are cheap, gets fewer.
    factor, unit = 2 if output.kernel.shape[1] >= 256 else 4, devices.count()
    narrowest = _NARROWEST.get(jax.default_backend(), 128)
    tokens, logprobs = np.full(uniforms.shape, -1), np.zeros_like(uniforms)
    rows, alive = numbers % len(cues), numbers < len(cues)
    previous = np.array(cues, np.int32)[rows]
    for step in range(uniforms.shape[1]):
        width = len(rows)
        while max(alive.sum(), narrowest) <= width // factor:
            width //= factor
        if (width := width + -width % unit) < len(rows):
            keep = np.argsort(~alive, kind="stable")[:width]
            rows, alive, previous = rows[keep], alive[keep], previous[keep]
            state = policy.select(state, np.where(alive, keep, -1))
        state, hidden, taps = policy.decode_step(params, state, previous, step)
        chosen = choose(
            policy.dtype,
            decoding.temperature == 0,
            decoding.top_p < 1,
            output,
            hidden,
            uniforms[rows, step],
            decoding.temperature,
            decoding.top_p,
        )
        previous, scores = map(np.asarray, chosen)
        tokens[rows[alive], step], logprobs[rows[alive], step] = previous[alive], scores[alive]
        if keep_trunk:
            features, states = devices.to_host(taps)
            for seat in np.flatnonzero(alive):
                taps_by_row[rows[seat]].append((features[seat], states[seat]))
        alive &= ~np.isin(previous, model.tokenizer.end_ids)
        if not alive.any():
            break
    if not keep_trunk:
        return tokens, logprobs, [None] * len(prompts)
    trunks = [
        Trunk(prompt, *map(np.stack, zip(*steps, strict=True)))
        for prompt, steps in zip(prompt_features, taps_by_row, strict=True)
    ]
    return tokens, logprobs, trunks


@functools.partial(jax.jit, static_argnums=0)
def prefill(policy: Policy, params: Params, shards: tuple[Array, Ragged]) -> Any:
    run = devices.on_each_shard(lambda params, shard: policy.prefill(params, *shard), by_rows=True)
    return run(params, shards)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def choose(
    dtype: str,
    greedy: bool,
    nucleus: bool,
    output: OutputLayer,
    hidden: Array,
    uniforms: Array,
    temperature: float,
    top_p: float,
) -> tuple[Array, Array]:
    """Each row's next token, and its log-prob under the distribution that it is drawn from."""
    logits = product("bh,vh->bv", hidden, output.kernel, dtype) + output.bias
    if greedy:
        chosen = logits.argmax(axis=1), jnp.zeros(len(logits))
    else:
        logits /= temperature
        chosen = draw(_nucleus(logits, top_p) if nucleus else logits, uniforms)
    return devices.laid_out(chosen, by_rows=False)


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
