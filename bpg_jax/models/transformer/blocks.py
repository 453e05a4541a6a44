"""A transformer block. Parameters have the names and shapes of Hugging Face's files."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from bpg_jax.core.products import dense, product
from bpg_jax.models.policy import Params
from bpg_jax.models.transformer.architecture import BlockShape, Experts, Layer
from bpg_jax.models.transformer.attention import Kernel
from bpg_jax.models.transformer.experts import Tiles, route
from bpg_jax.runtime import devices

ADAPTER_SCALE = 2  # LoRA's alpha over its rank.
KEEP_PRODUCTS = jax.checkpoint_policies.save_only_these_names("product")  # Of `Linear`.
_RANDOM = nn.initializers.normal(0.02)
_ACTIVATIONS: dict[str, Any] = {
    "silu": nn.silu,
    "gelu_pytorch_tanh": functools.partial(nn.gelu, approximate=True),
}
# The norms before and after attention, and before and after the feed-forward layer.
_NORMS = {
    "before": ("input_layernorm", None, "post_attention_layernorm", None),
    "after": (None, "post_attention_layernorm", None, "post_feedforward_layernorm"),
    "both": (
        *("input_layernorm", "post_attention_layernorm"),
        *("pre_feedforward_layernorm", "post_feedforward_layernorm"),
    ),
}


class Kind(NamedTuple):
    """All that is compiled into a block."""

    shape: BlockShape
    layer: Layer
    dtype: str
    platform: str

    @property
    def kernel(self) -> Kernel:
        return Kernel(self.layer.window, self.dtype, self.platform)

    def apply(self, method: str, params: Params, *arguments: Any) -> Any:
        return Block(self).apply({"params": devices.whole(params)}, *arguments, method=method)


class Linear(nn.Module):
    """With `lora_a` and `lora_b` among its parameters, it adds their low-rank product."""

    features: int
    use_bias: bool
    dtype: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        weight = self.param("weight", _RANDOM, (self.features, x.shape[1]))
        y = dense(x, weight, self.dtype)
        if self.has_variable("params", "lora_a"):
            a, b = (self.variables["params"][name] for name in ("lora_a", "lora_b"))
            low = product("ni,ri->nr", x, a, self.dtype)
            y += ADAPTER_SCALE * product("nr,or->no", low, b, self.dtype)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return checkpoint_name(y, "product")


class RMSNorm(nn.Module):
    shape: BlockShape

    @nn.compact
    def __call__(self, x: Array) -> Array:
        offset = self.shape.gain_offset
        weight = self.param("weight", nn.initializers.constant(1 - offset), x.shape[-1:])
        return normalise(x, self.shape.norm_epsilon) * (offset + weight)


class FeedForward(nn.Module):
    """With `tiles`, it is all of a block's experts, and `x` is laid out in those."""

    kind: Kind

    @nn.compact
    def __call__(self, x: Array, tiles: Tiles | None = None) -> Array:
        shape, width = self.kind.shape, self.kind.shape.intermediate_size

        def linear(name: str, features: int, x: Array) -> Array:
            if tiles is None:
                return Linear(features, shape.mlp_bias, self.kind.dtype, name=name)(x)
            return ExpertLinear(features, self.kind, name=name)(x, tiles)

        if shape.fused_mlp:
            gate, up = jnp.split(linear("gate_up_proj", 2 * width, x), 2, axis=-1)
        else:
            gate, up = linear("gate_proj", width, x), linear("up_proj", width, x)
        return linear("down_proj", shape.hidden_size, _ACTIVATIONS[shape.activation](gate) * up)


class ExpertLinear(nn.Module):
    features: int
    kind: Kind

    @nn.compact
    def __call__(self, x: Array, tiles: Tiles) -> Array:
        weight = self.param("weight", _RANDOM, (len(tiles.loads), self.features, x.shape[2]))
        return tiles.times(x, weight, self.kind.dtype, self.kind.platform)


class Mixture(nn.Module):
    kind: Kind
    mixture: Experts

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # In float32, since a rounding that changes a token's experts changes its output a lot.
        logits = Linear(self.mixture.total, False, "float32", name="router")(x)
        chosen, shares = route(logits, self.mixture)
        tiles = Tiles.of(chosen, self.mixture.total, self.kind.platform)
        return tiles.mixed(FeedForward(self.kind, name="experts")(x[tiles.tokens], tiles), shares)


class Block(nn.Module):
    """Attention, then a gated feed-forward layer, each added to the residual stream.

    Attention itself comes between `project` and `finish`, and depends on where the tokens lie.
    """

    kind: Kind

    def setup(self) -> None:
        shape, dtype = self.kind.shape, self.kind.dtype
        queries, keys = (n * shape.head_size for n in (shape.heads, shape.key_value_heads))
        for name in filter(None, _NORMS[shape.norms]):
            setattr(self, name, RMSNorm(shape))
        if shape.fused_qkv:
            self.qkv_proj = Linear(queries + 2 * keys, shape.qkv_bias, dtype)
        else:
            self.q_proj = Linear(queries, shape.qkv_bias, dtype)
            self.k_proj = Linear(keys, shape.qkv_bias, dtype)
            self.v_proj = Linear(keys, shape.qkv_bias, dtype)
        if shape.query_norms:
            self.q_norm, self.k_norm = RMSNorm(shape), RMSNorm(shape)
        self.o_proj = Linear(shape.hidden_size, shape.output_bias, dtype)
        self.mlp = Mixture(self.kind, shape.experts) if shape.experts else FeedForward(self.kind)

    def __call__(self, x: Array) -> Array:
        """Touches every parameter, for `init`."""
        return self.finish(x, self.project(x, jnp.zeros(len(x), int))[0])

    def project(self, x: Array, positions: Array) -> tuple[Array, Array, Array]:
        """Each token's scaled queries, keys and values, [N, heads or groups, D]."""
        shape, x = self.kind.shape, self._normed(_NORMS[self.kind.shape.norms][0], x)
        if shape.fused_qkv:
            ends = shape.head_size * np.cumsum([shape.heads, shape.key_value_heads])
            flat = jnp.split(self.qkv_proj(x), ends.tolist(), axis=1)
        else:
            flat = [self.q_proj(x), self.k_proj(x), self.v_proj(x)]
        if shape.query_norms == "whole":
            flat[:2] = self.q_norm(flat[0]), self.k_norm(flat[1])
        queries, keys, values = (part.reshape(len(x), -1, shape.head_size) for part in flat)
        if shape.query_norms == "by head":
            queries, keys = self.q_norm(queries), self.k_norm(keys)
        queries, keys = (self._rotated(part, positions) for part in (queries, keys))
        return queries * shape.query_scale, keys, values

    def finish(self, x: Array, attended: Array) -> Array:
        shape = self.kind.shape
        _, after_attention, before, after = _NORMS[shape.norms]
        mixed = self.o_proj(attended.reshape(len(x), -1))
        x += shape.residual_scale * self._normed(after_attention, mixed)
        return x + shape.residual_scale * self._normed(after, self.mlp(self._normed(before, x)))

    def _normed(self, name: str | None, x: Array) -> Array:
        return getattr(self, name)(x) if name else x

    def _rotated(self, x: Array, positions: Array) -> Array:
        """Rotary positions (Su et al., 2021), on as many leading dimensions as there are for."""
        if not (count := len(frequencies := np.array(self.kind.layer.frequencies, np.float32))):
            return x
        angles, gain = (positions[:, None] * frequencies)[:, None], self.kind.layer.rotary_gain
        cos, sin = gain * jnp.cos(angles), gain * jnp.sin(angles)
        first, second, rest = jnp.split(x, [count, 2 * count], axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], -1)


def normalise(x: Array, epsilon: float) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
