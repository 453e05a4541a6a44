"""How many rows a model takes at once, and the memory that they need."""

import jax

from bpg_jax.models.policy import Model
from bpg_jax.models.transformer.policy import TransformerPolicy
from bpg_jax.runtime import devices, memory

_MOST_ROWS, _LSTM_ROWS = 128, 64  # More are no faster on a CPU.
_CACHE_SHARE = 0.25  # Of the memory that the weights leave. Narrowing a batch copies its cache.
_CPU_STEP_BYTES = 6_000_000  # That a step adds to the cache. Other programs need memory too.


def weight_bytes(model: Model) -> int:
    """On one device."""
    leaves = jax.tree.leaves(model.params)
    return sum(
        x.addressable_shards[0].data.nbytes if isinstance(x, jax.Array) else x.nbytes
        for x in leaves
    )


def cache_bytes(model: Model) -> int:
    """The keys and values of one token."""
    if not isinstance(policy := model.policy, TransformerPolicy):
        return 0
    block = policy.architecture.block
    return (
        2
        * policy.layers
        * block.key_value_heads
        * block.head_size
        * (4 if policy.dtype == "float32" else 2)
    )


def rows_at_once(model: Model, tokens: int) -> int:
    """For sampling rows that may come to this many `tokens`: a power of two."""
    if not (each := cache_bytes(model) * tokens):
        return _LSTM_ROWS
    memory.require(weight_bytes(model) + each, "Lower --max_tokens or --max_prompt_tokens")
    room = _CACHE_SHARE * (memory.device_bytes() - weight_bytes(model)) * devices.count()
    rows = min(int(room / each), _MOST_ROWS)
    if jax.default_backend() == "cpu":
        rows = min(rows, _CPU_STEP_BYTES // cache_bytes(model))
    return 2 ** (max(rows, 1).bit_length() - 1)
