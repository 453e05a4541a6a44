"""A transformer as a Policy."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.core.ragged import Ragged
from bpg_jax.errors import UserError
from bpg_jax.models.policy import Batch, Features, Lanes, OutputLayer, Params, Taps, logit_scale
from bpg_jax.models.transformer import decoding, stack
from bpg_jax.models.transformer.architecture import Architecture
from bpg_jax.models.transformer.attention import attend
from bpg_jax.models.transformer.blocks import Block, Kind, normalise
from bpg_jax.models.transformer.decoding import Cache, DecodeState, Past, Prompts
from bpg_jax.models.transformer.layouts import Joined, Rows, Trie
from bpg_jax.runtime import devices

UNROLLED = 2  # A head of this many layers keeps its activations. A deeper one recomputes them.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerPolicy:
    """The trunk is the embedding and the lower blocks; the head is the rest."""

    architecture: Architecture
    max_prompt_tokens: int
    max_reply_tokens: int
    trainable_layers: int
    lora_rank: int = 0  # If not 0, the head's blocks have adapters, and only those are trained.
    dtype: str = "float32"
    platform: str = "cpu"

    def __post_init__(self) -> None:
        if not 1 <= self.trainable_layers <= self.layers:
            raise UserError(
                f"--trainable_layers={self.trainable_layers} is out of range. "
                f"Give a number from 1 to {self.layers}, this model's number of layers."
            )

    @property
    def layers(self) -> int:
        return len(self.architecture.layers)

    @property
    def frozen_layers(self) -> int:
        return self.layers - self.trainable_layers

    @property
    def usual_max_tokens(self) -> int:
        return min(self.max_reply_tokens, 512)

    @property
    def states_depth(self) -> int:
        """States two thirds of the way up say most about a reply. Later ones look ahead."""
        return max(2 * self.layers // 3, 1)

    @property
    def has_frozen_states(self) -> bool:
        return self.states_depth <= self.frozen_layers

    @property
    def hidden_size(self) -> int:
        return self.architecture.block.hidden_size

    @property
    def takes_lanes(self) -> bool:
        return True

    @functools.cached_property
    def kinds(self) -> list[Kind]:
        shape, layers = self.architecture.block, self.architecture.layers
        return [Kind(shape, layer, self.dtype, self.platform) for layer in layers]

    def init(self, key: Array) -> Params:
        """Random parameters, without adapters."""
        model, keys = self.architecture, jax.random.split(key, self.layers + 2)
        x = jnp.zeros((1, model.block.hidden_size))
        block = jax.jit(lambda key: Block(self.kinds[0]).init(key, x)["params"])  # Traced once.
        params = {f"layers_{i}": block(keys[i]) for i in range(self.layers)}
        gains = jnp.full(model.block.hidden_size, 1 - model.block.gain_offset, jnp.float32)
        params |= {"norm": {"weight": gains}, "log_scale": jnp.zeros(())}
        for i, name in enumerate(["embed_tokens"] if model.tied else ["embed_tokens", "lm_head"]):
            table = jax.random.normal(keys[-1 - i], (model.vocab_size, model.block.hidden_size))
            params[name] = {"weight": 0.02 * table}
        return params

    def roles(self, params: Params) -> Any:
        roles = {f"layers_{i}": "weight" for i in range(self.frozen_layers, self.layers)}
        roles |= {"norm": "weight", "lm_head": "weight", "log_scale": "scale"}

        def role(path: tuple[Any, ...], _: Any) -> str:
            if not self.lora_rank:
                return roles.get(path[0].key, "frozen")
            return "adapter" if "lora_" in str(path[-1]) else "frozen"

        return jax.tree.map_with_path(role, params)

    def trunk(self, params: Params, batch: Batch, *, learning: bool = False) -> Features:
        return self._outputs(params, batch, [self.frozen_layers], learning)[0]

    def trunk_and_states(self, params: Params, batch: Batch) -> tuple[Features, Array]:
        depths = [self.frozen_layers, self.states_depth]
        features, middle = self._outputs(params, batch, depths, learning=False)
        return features, self.critic_features(middle.reply)

    def _outputs(
        self, params: Params, batch: Batch, depths: Sequence[int], learning: bool
    ) -> list[Features]:
        """The residual stream after each of these numbers of blocks."""
        joined = Joined.of(batch)
        ids = joined.join(batch.prompt_ids, batch.previous_ids)
        tokens = Rows(ids, joined.layout) if learning else self._tokens(ids, joined.layout)
        outputs = self._read(params, tokens, depths, learning)[0]
        return [Features(*joined.split(tokens.by_token(x))) for x in outputs]

    def _tokens(self, ids: Array, layout: Ragged) -> Rows | Trie:
        return Trie.of(ids, layout) if self.platform == "cpu" else Rows(ids, layout)

    def _read(
        self, params: Params, tokens: Rows | Trie, depths: Sequence[int], learning: bool
    ) -> tuple[list[Array], list[Cache]]:
        """From the embedding up: the stream at each depth, and each layer's keys and values."""
        x, end = (
            _embed(self.architecture.embedding_scale, params["embed_tokens"], tokens.ids),
            max(depths),
        )
        outputs = dict.fromkeys(depths, x)
        memory: list[Cache] = []
        # Layers share a loop if they have the same arrays, of the same types.
        alike = itertools.groupby(range(end), lambda i: _structure(params[f"layers_{i}"]))
        for numbers in (list(group) for _, group in alike):
            wanted = [depth for depth in depths if depth - 1 in numbers]
            relative = [depth - numbers[0] for depth in (*wanted, numbers[-1] + 1)]
            passed = self._through(params, numbers, x, tokens, relative, [""] * learning)
            *found, x = passed.outputs
            outputs |= dict(zip(wanted, found, strict=True))
            memory += zip(passed.keys, passed.values, strict=True)
        return [outputs[depth] for depth in depths], memory

    def _through(
        self,
        params: Params,
        numbers: Sequence[int],
        x: Array,
        tokens: Rows | Trie,
        depths: Sequence[int],
        learning: Sequence[str],
    ) -> stack.Passed:
        kinds, layers = [self.kinds[i] for i in numbers], [params[f"layers_{i}"] for i in numbers]
        return stack.through(kinds, layers, x, tokens, depths, learning=learning)

    def head(self, params: Params, features: Features, batch: Batch) -> Array:
        joined, numbers = Joined.of(batch), range(self.frozen_layers, self.layers)
        tokens = self._tokens(joined.join(batch.prompt_ids, batch.previous_ids), joined.layout)
        x = tokens.by_node(joined.join(features.prompt, features.reply))
        if len(numbers) > UNROLLED:
            learning = ["lora_" if self.lora_rank else ""]
            [x] = self._through(params, numbers, x, tokens, [len(numbers)], learning).outputs
            return self._final(params, joined.split(tokens.by_token(x))[1])
        for i in numbers[:-1]:
            x = stack.block(self.kinds[i], params[f"layers_{i}"], x, tokens)[0]
        top = self.kinds[-1], params[f"layers_{numbers[-1]}"]
        return self._final(params, _endings(*top, tokens.by_token(x), joined, batch.replies))

    def output_layer(self, params: Params) -> OutputLayer:
        table = params["embed_tokens" if self.architecture.tied else "lm_head"]
        return OutputLayer(devices.whole(table)["weight"], jnp.zeros(self.architecture.vocab_size))

    @functools.partial(jax.jit, static_argnums=0)
    def critic_features(self, reply_features: Array) -> Array:
        # The residual stream's size varies by orders of magnitude between tokens and models.
        return normalise(reply_features, self.architecture.block.norm_epsilon)

    def prefill(
        self, params: Params, prompt_ids: Array, prompts: Ragged, opening: int = 0
    ) -> tuple[Prompts, Array]:
        tokens, depths = self._tokens(prompt_ids, prompts), [self.frozen_layers, self.layers]
        (features, _), memory = self._read(params, tokens, depths, learning=False)

        def at(nodes: Array) -> tuple[Cache, ...]:
            return jax.tree.map(lambda x: tokens.flat(x)[nodes].swapaxes(1, 2), tuple(memory))

        openings = at(tokens.nodes[:1, :opening]) if opening else (None,) * self.layers
        kept = Prompts(prompts.lengths - 1, at(tokens.nodes[:, opening:]), openings)
        return kept, tokens.by_token(features)

    def select(self, state: Prompts | DecodeState, rows: np.ndarray) -> DecodeState:
        if isinstance(state, Prompts):
            return decoding.seated(state, rows)
        return decoding.narrowed(state, rows)

    def with_room(self, state: DecodeState, tokens: int) -> DecodeState:
        return decoding.with_room(state, tokens)

    def decode_step(
        self,
        params: Params,
        state: DecodeState,
        previous_ids: Array,
        step: Any,
        lanes: Lanes | None = None,
    ) -> tuple[DecodeState, Array, Taps]:
        """Small programs serve every layer, so a new width or length compiles at once."""
        (lasts, rests, openings), caches = state.prompts, list(state.replies)
        ids = previous_ids[lanes.rows] if lanes else previous_ids
        positions, step, lanes = decoding.positions_at(lasts, state.seating.prompts, step, lanes)
        x = _embed(self.architecture.embedding_scale, params["embed_tokens"], ids)
        stream = [x]
        for i, kind in enumerate(self.kinds):
            past = Past(step, lasts, state.seating, rests[i], openings[i])
            given = kind, params[f"layers_{i}"], x, positions, past, caches[i]
            x, caches[i] = (
                decoding.through_lanes(*given, lanes) if lanes else decoding.through_rows(*given)
            )
            stream.append(x)
        taps = Taps(stream[self.frozen_layers], self.critic_features(stream[self.states_depth]))
        return state._replace(replies=tuple(caches)), self._final(params, x), taps

    def final_gains(self, params: Params) -> Array:
        """Of the last norm, with the logit scale in them."""
        gains = self.architecture.block.gain_offset + params["norm"]["weight"]
        return gains * logit_scale(params["log_scale"])

    def _final(self, params: Params, x: Array) -> Array:
        return _final(self, {name: params[name] for name in ("norm", "log_scale")}, x)


@functools.partial(jax.jit, static_argnums=0)
def _final(policy: TransformerPolicy, params: Params, x: Array) -> Array:
    gains = policy.architecture.output_scale * policy.final_gains(params)
    return normalise(x, policy.architecture.block.norm_epsilon) * gains


@functools.partial(jax.jit, static_argnums=0)
def _embed(scale: float, table: Params, ids: Array) -> Array:
    return scale * jnp.take(devices.whole(table)["weight"], ids, 0, mode="clip").astype(jnp.float32)


def _structure(params: Params) -> tuple[Any, ...]:
    return jax.tree.structure(params), [leaf.dtype for leaf in jax.tree.leaves(params)]


def _endings(kind: Kind, params: Params, x: Array, joined: Joined, replies: Ragged) -> Array:
    """A block's output at the reply tokens alone. Nothing reads the top layer's at the prompt."""
    layout, tails = joined.layout, joined.split(x)[1]
    first = layout.lengths - replies.lengths
    _, keys, values = kind.apply("project", params, x, layout.positions)
    queries = kind.apply("project", params, tails, first[replies.rows] + replies.positions)[0]
    attended = attend(
        replies.pad(queries), layout.pad(keys), layout.pad(values), kind.kernel, first
    )
    return kind.apply("finish", params, tails, replies.unpad(attended))
