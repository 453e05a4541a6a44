"""The two-layer LSTM encoder-decoder.

The lower decoder layer asks the attention query, and the context only flows upward, as in GNMT (Wu
et al., 2016). So everything under the top layer stays constant during BPG and is computed once.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.core.products import product
from bpg_jax.core.ragged import Ragged
from bpg_jax.errors import UserError
from bpg_jax.models import recurrence
from bpg_jax.models.policy import (
    Batch,
    Features,
    Lanes,
    OutputLayer,
    Params,
    Role,
    Taps,
    logit_scale,
)
from bpg_jax.runtime import devices


class Linear(nn.Module):
    inputs: int
    outputs: int
    dtype: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (self.inputs, self.outputs))
        return product("...i,io->...o", x, kernel, self.dtype)


class LstmLayer(nn.Module):
    inputs: int
    size: int
    dtype: str

    def setup(self) -> None:
        self.input = Linear(self.inputs, 4 * self.size, self.dtype)
        self.kernel = self.param(
            "kernel", nn.initializers.lecun_normal(), (self.size, 4 * self.size)
        )
        self.bias = self.param("bias", lambda _: jnp.repeat(jnp.array([0.0, 1, 0, 0]), self.size))

    def __call__(self, x: Array, schedule: recurrence.Schedule, extra: Array | float = 0) -> Array:
        """Whole sequences, in time-major order. `extra` is added to the gates."""
        gates = self.input(x) + self.bias + extra
        return recurrence.unroll(self.dtype, gates, self.kernel, schedule)

    def step(self, x: Array, h: Array, c: Array, extra: Array | float = 0) -> tuple[Array, Array]:
        gates = self.input(x) + self.bias + extra + product("bh,hg->bg", h, self.kernel, self.dtype)
        return recurrence.cell(recurrence.activate(gates), c)


class Memory(NamedTuple):
    """The encoded prompts."""

    summary: Array  # [B, H]
    gates: Array  # [B, 4H], the summary's input to every step of the lower decoder layer
    keys: Array | None = None  # [B, S, H]
    values: Array | None = None  # [B, S, H]
    mask: Array | None = None  # [B, S]


class DecoderState(NamedTuple):
    memory: Memory
    lower: tuple[Array, Array]
    top: tuple[Array, Array]


class Network(nn.Module):
    config: "LstmPolicy"

    def setup(self) -> None:
        embed, size, dtype = self.config.embed_size, self.config.hidden_size, self.config.dtype
        self.embed = nn.Embed(
            self.config.vocab_size, embed, embedding_init=nn.initializers.normal(1.0)
        )
        self.encoder_lower = LstmLayer(embed, size, dtype)
        self.encoder_top = LstmLayer(size, size, dtype)
        self.bridge = Linear(size, 4 * size, dtype)
        self.decoder_lower = LstmLayer(embed, size, dtype)
        self.decoder_top = LstmLayer(2 * size, size, dtype)
        self.query = Linear(size, size, dtype)
        self.copy_path = Linear(embed, size, dtype)

    def encode(self, ids: Array, prompts: Ragged) -> Memory:
        schedule = recurrence.Schedule.of(prompts)
        embedded = self.embed(schedule.to_time_major(ids))
        lower = self.encoder_lower(embedded, schedule)
        outputs = schedule.to_ragged(lower + self.encoder_top(lower, schedule))
        summary = outputs[prompts.lasts]
        if not self.config.attention:
            return Memory(summary, self.bridge(summary))
        values = outputs + schedule.to_ragged(self.copy_path(embedded))
        keys, values = prompts.pad(outputs), prompts.pad(values)
        return Memory(summary, self.bridge(summary), keys, values, prompts.mask)

    def context(self, memory: Memory, lower: Array) -> Array:
        """[B, T, H] to [B, T, H]."""
        if memory.keys is None or memory.values is None or memory.mask is None:
            return jnp.broadcast_to(memory.summary[:, None], lower.shape)
        scores = product("bth,bsh->bts", lower, memory.keys, self.config.dtype)
        weights = jax.nn.softmax(jnp.where(memory.mask[:, None], scores, -1e30))
        return product("bts,bsh->bth", weights, memory.values, self.config.dtype)

    def ask(self, lower: Array) -> Array:
        return self.query(lower) if self.config.attention else lower

    def trunk(self, batch: Batch) -> Array:
        memory, replies = self.encode(batch.prompt_ids, batch.prompts), batch.replies
        schedule = recurrence.Schedule.of(replies)
        embedded = self.embed(schedule.to_time_major(batch.previous_ids))
        gates = memory.gates[schedule.to_time_major(replies.rows)]
        lower = schedule.to_ragged(self.decoder_lower(embedded, schedule, gates))
        context = replies.unpad(self.context(memory, replies.pad(self.ask(lower))))
        return jnp.concatenate([lower, context], axis=1)

    def head(self, features: Array, replies: Ragged) -> Array:
        schedule = recurrence.Schedule.of(replies)
        top = self.decoder_top(schedule.to_time_major(features), schedule)
        return schedule.to_ragged(top) + features[:, self.config.hidden_size :]

    def step(self, state: DecoderState, ids: Array) -> tuple[DecoderState, Array, Array]:
        lower = self.decoder_lower.step(self.embed(ids), *state.lower, state.memory.gates)
        context = self.context(state.memory, self.ask(lower[0])[:, None])[:, 0]
        features = jnp.concatenate([lower[0], context], axis=1)
        top = self.decoder_top.step(features, *state.top)
        return DecoderState(state.memory, lower, top), top[0] + context, features

    def __call__(self, batch: Batch) -> Array:
        return self.head(self.trunk(batch), batch.replies)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LstmPolicy:
    vocab_size: int
    embed_size: int
    hidden_size: int
    attention: bool = True
    max_prompt_tokens: int = 96
    max_reply_tokens: int = 96
    trainable_layers: int = 1
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if self.trainable_layers != 1:
            raise UserError(
                "An LSTM trains its top decoder layer alone, or everything with --train_all. "
                "Leave out --trainable_layers."
            )

    @property
    def usual_max_tokens(self) -> int:
        return self.max_reply_tokens

    @property
    def has_frozen_states(self) -> bool:
        return True

    @property
    def takes_lanes(self) -> bool:
        return False

    def init(self, key: Array) -> Params:
        one = (jnp.zeros(1, jnp.int32), Ragged(jnp.ones(1, jnp.int32), 1, 1))
        network = Network(self).init(key, Batch(*one, *one))["params"]
        kernel = jax.random.normal(jax.random.fold_in(key, 1), (self.vocab_size, self.hidden_size))
        if self.attention:
            # Attending to a word then predicts that word from the first step, however rare it is.
            kernel = network["embed"]["embedding"] @ network["copy_path"]["kernel"]
        output = {
            "kernel": kernel * 0.5 / self.hidden_size**0.5,
            "bias": jnp.zeros(self.vocab_size),
            "log_scale": jnp.zeros(()),
        }
        return {**network, "output": output}

    def roles(self, params: Params) -> Any:
        def mark(tree: Params, role: Role) -> Any:
            return jax.tree.map(lambda _: role, tree)

        return {
            **mark(params, "frozen"),
            "decoder_top": mark(params["decoder_top"], "weight"),
            "output": {"kernel": "weight", "bias": "bias", "log_scale": "scale"},
        }

    def trunk(self, params: Params, batch: Batch, *, learning: bool = False) -> Features:
        return Features(jnp.zeros((batch.prompts.capacity, 0)), self._call(params, "trunk", batch))

    def trunk_and_states(self, params: Params, batch: Batch) -> tuple[Features, Array]:
        features = self.trunk(params, batch)
        return features, features.reply

    def head(self, params: Params, features: Features, batch: Batch) -> Array:
        return self._call(params, "head", features.reply, batch.replies) * _scale(params)

    def output_layer(self, params: Params) -> OutputLayer:
        return OutputLayer(params["output"]["kernel"], params["output"]["bias"] * _scale(params))

    def critic_features(self, reply_features: Array) -> Array:
        return reply_features[:, : self.hidden_size]

    def prefill(
        self, params: Params, prompt_ids: Array, prompts: Ragged, opening: int = 0
    ) -> tuple[Any, Array]:
        zeros = jnp.zeros((len(prompts.lengths), self.hidden_size))
        memory = self._call(params, "encode", prompt_ids, prompts)
        return DecoderState(memory, (zeros, zeros), (zeros, zeros)), jnp.zeros((len(prompt_ids), 0))

    def select(self, state: Any, rows: np.ndarray) -> Any:
        return devices.take_rows(state, rows)

    def with_room(self, state: Any, tokens: int) -> Any:
        return state

    def decode_step(
        self, params: Params, state: Any, previous_ids: Array, step: Any, lanes: Lanes | None = None
    ) -> tuple[Any, Array, Taps]:
        lower, top, hidden, features = self._step(params, state, previous_ids)
        return state._replace(lower=lower, top=top), hidden, Taps(features, features)

    @functools.partial(jax.jit, static_argnums=0)
    def _step(self, params: Params, state: DecoderState, previous_ids: Array) -> tuple[Any, ...]:
        state, hidden, features = self._call(params, "step", state, previous_ids)
        return state.lower, state.top, hidden * _scale(params), features

    def _call(self, params: Params, method: str, *arguments: Any) -> Any:
        return Network(self).apply({"params": params}, *arguments, method=method)


def _scale(params: Params) -> Array:
    return logit_scale(params["output"]["log_scale"])
