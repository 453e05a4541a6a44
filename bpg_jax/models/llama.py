"""A Llama-architecture transformer as a Policy.

Tokens stay flat, [N, H], through every dense product; only attention pads them into rows.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.core.ragged import Ragged
from bpg_jax.errors import UserError
from bpg_jax.models.llama_layers import (
    CACHE_BLOCK,
    FeedForward,
    Linear,
    RMSNorm,
    attend,
    attend_in_trie,
    attend_to_cache,
    normalise,
    rotate,
)
from bpg_jax.models.llama_layouts import Joined, Trie
from bpg_jax.models.policy import Batch, Features, OutputLayer, Params, logit_scale

KeysValues = tuple[Array, Array]  # Each [B, groups, S, D]; slot s holds position s.


class DecodeState(NamedTuple):
    positions: Array  # [B], of the token that the next step is given
    caches: tuple[KeysValues, ...]  # One for each layer.


@dataclasses.dataclass(frozen=True, kw_only=True)
class LlamaPolicy:
    """The trunk is the embedding and the lower blocks; the head is the rest."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layers: int
    heads: int
    key_value_heads: int
    head_size: int
    tied: bool = False
    qkv_bias: bool = False
    attention_output_bias: bool = False
    mlp_bias: bool = False
    norm_epsilon: float = 1e-6
    rope_theta: float = 10_000.0
    # Llama 3 slows its slowest rotations by `rope_factor`; 1 leaves them all alone.
    rope_factor: float = 1.0
    rope_low_frequency: float = 1.0
    rope_high_frequency: float = 4.0
    rope_original_context: int = 8192
    max_prompt_tokens: int = 1024
    max_reply_tokens: int = 512
    trainable_layers: int = 2
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if not 1 <= self.trainable_layers <= self.layers:
            raise UserError(
                f"--trainable_layers={self.trainable_layers} is out of range. "
                f"Give a number from 1 to {self.layers}, this model's number of layers."
            )

    @property
    def frozen_layers(self) -> int:
        return self.layers - self.trainable_layers

    @property
    def usual_max_tokens(self) -> int:
        return min(self.max_reply_tokens, 512)  # The cache has room for this many in every row.

    def init(self, key: Array) -> Params:
        """Random parameters."""
        keys = jax.random.split(key, self.layers + 2)
        x, one = jnp.zeros((1, self.hidden_size)), Ragged(jnp.ones(1, jnp.int32), 1, 1)
        block = jax.jit(lambda key: Block(self).init(key, x, one)["params"])  # Traced once.
        params = {f"layers_{i}": block(keys[i]) for i in range(self.layers)}
        params |= {"norm": {"weight": jnp.ones(self.hidden_size)}, "log_scale": jnp.zeros(())}
        for i, name in enumerate(["embed_tokens"] if self.tied else ["embed_tokens", "lm_head"]):
            table = jax.random.normal(keys[-1 - i], (self.vocab_size, self.hidden_size))
            params[name] = {"weight": 0.02 * table}
        return params

    def roles(self, params: Params) -> Any:
        roles = {f"layers_{i}": "weight" for i in range(self.frozen_layers, self.layers)}
        roles |= {"norm": "weight", "lm_head": "weight", "log_scale": "scale"}
        return jax.tree.map_with_path(lambda path, _: roles.get(path[0].key, "frozen"), params)

    def trunk(self, params: Params, batch: Batch) -> Features:
        return self._outputs(params, batch, self.frozen_layers)[0]

    def trunk_and_states(self, params: Params, batch: Batch) -> tuple[Features, Array]:
        # States two thirds of the way up say most about a reply. Later ones look ahead.
        depth = max(2 * self.layers // 3, 1)
        features, middle = self._outputs(params, batch, self.frozen_layers, depth)
        return features, normalise(middle.reply, self.norm_epsilon)

    def _outputs(self, params: Params, batch: Batch, *depths: int) -> list[Features]:
        """The residual stream after each of these numbers of blocks."""
        joined = Joined.of(batch)
        trie = Trie.of(joined.join(batch.prompt_ids, batch.previous_ids), joined.layout)
        stream = [_embed(params, trie.ids)]
        for i in range(max(depths)):
            stream.append(_apply_to_trie(self, params[f"layers_{i}"], stream[-1], trie)[0])
        return [Features(*joined.split(joined.layout.unpad(trie.pad(stream[n])))) for n in depths]

    def head(self, params: Params, features: Features, batch: Batch) -> Array:
        joined = Joined.of(batch)
        x = joined.join(features.prompt, features.reply)
        for i in range(self.frozen_layers, self.layers - 1):
            x = _apply(self, "__call__", params[f"layers_{i}"], x, joined.layout)
        top, replies = params[f"layers_{self.layers - 1}"], joined.split(x)[1]
        x = _apply(self, "endings", top, x, joined.layout, replies, batch.replies)
        return self._final_norm(params, x)

    def output_layer(self, params: Params) -> OutputLayer:
        kernel = params["embed_tokens" if self.tied else "lm_head"]["weight"]
        return OutputLayer(kernel, jnp.zeros(self.vocab_size))

    def critic_features(self, reply_features: Array) -> Array:
        # The residual stream's size varies by orders of magnitude between tokens and models.
        return normalise(reply_features, self.norm_epsilon)

    def prefill(
        self, params: Params, prompt_ids: Array, prompts: Ragged, max_tokens: int
    ) -> DecodeState:
        trie = Trie.of(prompt_ids, prompts)  # A prompt with several replies is read once.
        x, caches = _embed(params, trie.ids), []
        for i in range(self.layers):
            x, cache = _apply_to_trie(self, params[f"layers_{i}"], x, trie)
            caches.append(cache)
        spare = max_tokens + -(prompts.longest + max_tokens) % CACHE_BLOCK
        room = ((0, 0), (0, 0), (0, spare), (0, 0))
        roomy = jax.tree.map(lambda part: jnp.pad(part.astype(self.dtype), room), tuple(caches))
        # The first step is given each prompt's last token again, and writes over its slot.
        return DecodeState(jnp.maximum(prompts.lengths - 1, 0), roomy)

    def decode_step(
        self, params: Params, state: DecodeState, previous_ids: Array
    ) -> tuple[DecodeState, Array]:
        x, caches = _embed(params, previous_ids), list(state.caches)
        for i, cache in enumerate(caches):
            x, caches[i] = _apply(self, "step", params[f"layers_{i}"], x, state.positions, cache)
        return DecodeState(state.positions + 1, tuple(caches)), self._final_norm(params, x)

    def turns(self, positions: Array) -> tuple[Array, Array]:
        """Cosines and sines [N, D/2] of the rotary angles."""
        frequencies = self.rope_theta ** -(np.arange(0, self.head_size, 2) / self.head_size)
        cycles = frequencies * self.rope_original_context / (2 * np.pi)
        kept = np.interp(cycles, [self.rope_low_frequency, self.rope_high_frequency], [0, 1])
        frequencies *= kept + (1 - kept) / self.rope_factor
        angles = positions[:, None] * frequencies.astype(np.float32)
        return jnp.cos(angles), jnp.sin(angles)

    def _final_norm(self, params: Params, x: Array) -> Array:
        return normalise(x, self.norm_epsilon) * final_norm_weight(params)


def final_norm_weight(params: Params) -> Array:
    """With the logit scale in it, which is how a Hugging Face folder can hold that."""
    return params["norm"]["weight"] * logit_scale(params["log_scale"])


class Block(nn.Module):
    """Attention, then a gated feed-forward layer, each added to the residual stream."""

    policy: LlamaPolicy

    def setup(self) -> None:
        p = self.policy
        self.input_layernorm = RMSNorm(p.norm_epsilon)
        self.q_proj = Linear(p.heads * p.head_size, p.qkv_bias, p.dtype)
        self.k_proj = Linear(p.key_value_heads * p.head_size, p.qkv_bias, p.dtype)
        self.v_proj = Linear(p.key_value_heads * p.head_size, p.qkv_bias, p.dtype)
        self.o_proj = Linear(p.hidden_size, p.attention_output_bias, p.dtype)
        self.post_attention_layernorm = RMSNorm(p.norm_epsilon)
        self.mlp = FeedForward(p.intermediate_size, p.mlp_bias, p.dtype)

    def __call__(self, x: Array, layout: Ragged) -> Array:
        """The output at every token of whole sequences."""
        return self._read(self._memory(x, layout), x, layout, jnp.zeros_like(layout.lengths))

    def endings(self, x: Array, layout: Ragged, tails: Array, tail_layout: Ragged) -> Array:
        """The output at `tails` alone, which are the last tokens of each sequence."""
        first = layout.lengths - tail_layout.lengths
        return self._read(self._memory(x, layout), tails, tail_layout, first)

    def step(self, x: Array, positions: Array, cache: KeysValues) -> tuple[Array, KeysValues]:
        """The output at one new token a row, and the cache with that token in it."""
        keys, values = (
            old.at[jnp.arange(len(x)), :, positions].set(new.astype(old.dtype), unique_indices=True)
            for old, new in zip(cache, self._keys_values(x, positions), strict=True)
        )
        queries = self._queries(x, positions)
        attended = attend_to_cache(queries, keys, values, positions, self.policy.dtype)
        return self.finish(x, attended), (keys, values)

    def project(self, x: Array, positions: Array) -> tuple[Array, Array, Array]:
        """All that comes before attention: each token's queries, keys and values."""
        return self._queries(x, positions), *self._keys_values(x, positions)

    def finish(self, x: Array, attended: Array) -> Array:
        """All that comes after attention."""
        x += self.o_proj(attended.reshape(len(x), -1))
        return x + self.mlp(self.post_attention_layernorm(x))

    def _memory(self, x: Array, layout: Ragged) -> KeysValues:
        keys, values = self._keys_values(x, layout.positions)
        return layout.pad(keys).swapaxes(1, 2), layout.pad(values).swapaxes(1, 2)

    def _read(self, memory: KeysValues, x: Array, layout: Ragged, first: Array) -> Array:
        queries = layout.pad(self._queries(x, first[layout.rows] + layout.positions))
        return self.finish(x, layout.unpad(attend(queries, *memory, first, self.policy.dtype)))

    def _queries(self, x: Array, positions: Array) -> Array:
        return rotate(self._heads(self.q_proj, x), self.policy.turns(positions))

    def _keys_values(self, x: Array, positions: Array) -> tuple[Array, Array]:
        keys = rotate(self._heads(self.k_proj, x), self.policy.turns(positions))
        return keys, self._heads(self.v_proj, x)

    def _heads(self, projection: Linear, x: Array) -> Array:
        return projection(self.input_layernorm(x)).reshape(len(x), -1, self.policy.head_size)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _apply(policy: LlamaPolicy, method: str, params: Params, *args: Any) -> Any:
    """Jitted so that a stack of blocks is traced once, not once a layer."""
    return Block(policy).apply({"params": params}, *args, method=method)


@functools.partial(jax.jit, static_argnums=0)
def _apply_to_trie(
    policy: LlamaPolicy, params: Params, x: Array, trie: Trie
) -> tuple[Array, KeysValues]:
    projected = trie.map(functools.partial(_apply, policy, "project", params), x, trie.positions)
    attended = attend_in_trie(projected, trie, policy.dtype)
    keys, values = (trie.pad(part).swapaxes(1, 2) for part in projected[1:])
    return trie.map(functools.partial(_apply, policy, "finish", params), x, attended), (
        keys,
        values,
    )


def _embed(params: Params, ids: Array) -> Array:
    return jnp.take(params["embed_tokens"]["weight"], ids, axis=0, mode="clip")
