"""Drawing replies, a batch of prompts at a time."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bpg_jax.core.ragged import Ragged
from bpg_jax.data.batching import Packer, Shape, round_up, usual
from bpg_jax.data.records import Prompt
from bpg_jax.inference.features import Trunk
from bpg_jax.inference.footprint import rows_at_once
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.scoring import ragged_ids
from bpg_jax.inference.token_loop import Pace, decode
from bpg_jax.models.policy import Model, Params, Policy
from bpg_jax.runtime import devices, memory
from bpg_jax.terminal import progress

_OPENING_UNIT = 32  # Tokens.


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
    policy, is_thinking = model.policy, model.tokenizer.thinking
    limit = decoding.max_tokens or (
        policy.max_reply_tokens if is_thinking else policy.usual_max_tokens
    )
    pace = Pace.of(model, repeated=shape is not None)
    lengths, quiet = usual(np.array([len(ids) for ids in prompts])), shape is not None
    size = min(
        rows_at_once(model, (shape.longest if shape else lengths.max()), limit), len(prompts)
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
        for batch in (batch for batch in batches if any(row not in done for row in batch)):
            asked = [prompts[row] for row in batch]
            uniforms = np.array([_uniforms(seed, row, limit) for row in batch])
            release()
            room = Shape(shape.capacity // size + 1, shape.longest)
            drawn = _in_parts(model, asked, uniforms, room, decoding, pace, keep_trunk)
            release()
            bar.update(len(batch))
            yield dict(zip(batch.tolist(), drawn, strict=True))


def _uniforms(seed: int, row: int, count: int) -> np.ndarray:
    """One row's stretch of the seed's stream, each step of which gives two float32 numbers."""
    steps, spare = divmod(int(row) * count, 2)
    stream = np.random.PCG64(seed).advance(steps)
    return np.random.Generator(stream).random(spare + count, np.float32)[spare:]


@memory.shrinking
def _in_parts(
    model: Model, prompts: list[np.ndarray], uniforms: np.ndarray, *settings: Any
) -> list[Reply]:
    size = -(-len(prompts) // memory.parts())
    parts = (slice(first, first + size) for first in range(0, len(prompts), size))
    return [x for part in parts for x in _replies(model, prompts[part], uniforms[part], *settings)]


def _replies(
    model: Model,
    prompts: list[np.ndarray],
    uniforms: np.ndarray,
    room: Shape,
    decoding: Decoding,
    pace: Pace,
    keep_trunk: bool,
) -> Iterator[Reply]:
    """`room` is what each prompt has in the batch. A repeated prompt is read once."""
    distinct = {ids.tobytes(): ids for ids in prompts}
    numbers = {key: number for number, key in enumerate(distinct)}
    owners = np.array([numbers[ids.tobytes()] for ids in prompts])
    state, features = _prefilled(model, list(distinct.values()), room, keep_trunk)
    cues = np.array([ids[-1] for ids in prompts], np.int32)
    drawn = decode(model, state, owners, cues, decoding, uniforms, pace, keep_taps=keep_trunk)
    for owner, tokens in zip(owners, drawn, strict=True):
        ids = tokens.ids.tolist()
        text, finished = model.tokenizer.decode(ids), ids[-1] in model.tokenizer.end_ids
        trunk = Trunk(features[owner], tokens.features, tokens.states) if keep_trunk else None
        yield Reply(text, ids, tokens.logprobs.tolist(), finished, trunk)


def _prefilled(
    model: Model, prompts: list[np.ndarray], room: Shape, keep_trunk: bool
) -> tuple[Any, list[np.ndarray]]:
    """The state, and each prompt's features if they are kept."""
    size = round_up(len(prompts), bits=1)
    shape = Shape.of(size * room.capacity, room.longest)
    packer = Packer(prompts, prompts, size, (shape, shape))
    packed = packer.pack(np.arange(len(prompts)), devices.count(), in_order=True)
    shards = devices.shard(ragged_ids(packer.prompts, packed.prompts))
    opening = shared_opening(prompts) if model.policy.takes_lanes else 0
    state, by_slot = prefill(model.policy, opening, devices.replicate(model.params), shards)
    if not keep_trunk:
        return state, []
    flat = np.empty((len(packer.prompts.ids), width := by_slot.shape[1]), np.float32)
    if width:
        by_shard = devices.to_host(by_slot).reshape(devices.count(), -1, width)
        packed.prompts.store(by_shard, into=flat)
    return state, packer.prompts.split(flat)


def shared_opening(prompts: Sequence[np.ndarray]) -> int:
    """How many first tokens all prompts have, short of any one's last. Coarse: it is compiled."""
    shortest = min(map(len, prompts)) - 1
    heads = np.stack([ids[:shortest] for ids in prompts])
    shared = int(np.cumprod((heads == heads[0]).all(axis=0)).sum()) if len(prompts) > 1 else 0
    return shared - shared % max(_OPENING_UNIT, round_up(shared + 1, bits=1) // 8)


@functools.partial(jax.jit, static_argnums=(0, 1))
def prefill(policy: Policy, opening: int, params: Params, shards: tuple[Array, Ragged]) -> Any:
    def one(params: Params, shard: tuple[Array, Ragged]) -> Any:
        return policy.prefill(params, *shard, opening)

    return devices.on_each_shard(one, by_rows=True)(params, shards)
