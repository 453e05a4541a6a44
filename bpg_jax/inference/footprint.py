"""How much of a batch a model takes at once, and the memory that this needs."""

import math

import jax

from bpg_jax.data.batching import Packer, Room, Shape
from bpg_jax.models.policy import Model
from bpg_jax.models.transformer.policy import UNROLLED, TransformerPolicy
from bpg_jax.runtime import devices, memory

_CPU_ROWS, _LSTM_ROWS = 128, 64  # More are no faster on a CPU.
_ACCELERATOR_ROWS = 1024  # On each device.
_WORK_SHARE = 0.5  # Of the memory that the weights leave.
_CPU_WORK = 1e9  # Bytes. A larger batch is no faster there, and other programs need memory too.
_CPU_STEP_BYTES = 6_000_000  # That a step of sampling adds to the cache.
_SLACK = 1.15  # Replies never fill the parts of a batch evenly.


def weight_bytes(model: Model) -> int:
    """On one device."""
    return sum(
        x.dtype.itemsize * math.prod(x.sharding.shard_shape(x.shape))
        if getattr(x, "sharding", None)
        else x.nbytes
        for x in jax.tree.leaves(model.params)
    )


def cache_bytes(model: Model) -> int:
    """The keys and values of one token."""
    if not isinstance(policy := model.policy, TransformerPolicy):
        return 0
    block, size = policy.architecture.block, 4 if policy.dtype == "float32" else 2
    return 2 * policy.layers * block.key_value_heads * block.head_size * size


def token_bytes(model: Model, *, learning: bool = False, train_all: bool = False) -> int:
    """What a pass through the model holds for each token, in float32."""
    if not isinstance(policy := model.policy, TransformerPolicy):
        return 4 * (64 if learning else 16) * policy.hidden_size
    block = policy.architecture.block
    in_a_block = block.floats_a_token
    if not learning:
        return 4 * in_a_block // 2
    layers = policy.layers if train_all else policy.trainable_layers
    kept = in_a_block // 3 if devices.is_cpu() and not train_all else block.hidden_size
    return 4 * (min(layers, UNROLLED) * in_a_block + layers * kept)


def tokens_at_once(model: Model, each: int, held: float = 0) -> float:
    """Of `each` bytes, over all devices, where each device holds `held` besides the weights."""
    free = _WORK_SHARE * (memory.device_bytes() - weight_bytes(model) - held)
    return max(min(free, _CPU_WORK) if devices.is_cpu() else free, each) * devices.count() / each


def part_of(room: Room, tokens: float) -> Room:
    """Room for as much of a batch as fits in this many `tokens`, and in what memory has allowed."""
    parts = math.ceil((room.prompts.capacity + room.replies.capacity) / tokens) * memory.parts()
    if parts == 1:
        return room
    sides = (Shape.of(_SLACK * x.capacity / parts, x.longest) for x in room[1:])
    return Room(math.ceil(_SLACK * room.rows / parts), *sides)


def for_reading(model: Model, tokens: Packer) -> Packer:
    """The same replies, in batches that fit."""
    if (room := part_of(tokens.room, tokens_at_once(model, token_bytes(model)))) == tokens.room:
        return tokens
    return room.packer(*(side.split(side.ids) for side in (tokens.prompts, tokens.replies)))


def row_bytes(model: Model, prompt: int, reply: int) -> int:
    """Of sampling one reply. A cache is copied as it grows, and as a batch narrows."""
    if devices.is_cpu():  # It reads prompts a chunk at a time.
        return cache_bytes(model) * (prompt + 2 * reply)
    return (3 * cache_bytes(model) + token_bytes(model)) * prompt + 2 * cache_bytes(model) * reply


def rows_at_once(model: Model, prompt: int, reply: int) -> int:
    """For sampling, with prompts and replies of up to this many tokens: a power of two."""
    if not (each := cache_bytes(model)):
        return _LSTM_ROWS if devices.is_cpu() else _ACCELERATOR_ROWS
    weights = weight_bytes(model)
    memory.require(weights + each * (prompt + reply), "Lower --max_tokens or --max_prompt_tokens")
    free = _WORK_SHARE * (memory.device_bytes() - weights) * devices.count()
    most = min(_CPU_ROWS, _CPU_STEP_BYTES // each)
    rows = min(
        int(free / row_bytes(model, prompt, reply)),
        most if devices.is_cpu() else _ACCELERATOR_ROWS * devices.count(),
    )
    return 2 ** (max(rows, 1).bit_length() - 1)
