"""A transformer block. Parameters have the names and shapes of Hugging Face's files."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.core.products import dense, product
from bpg_jax.models.policy import Params
from bpg_jax.models.transformer.architecture import BlockShape, Layer
from bpg_jax.models.transformer.attention import Kernel
from bpg_jax.runtime import devices

ADAPTER_SCALE = 2  # LoRA's alpha over its rank.
_ACTIVATIONS: dict[str, Any] = {
    "silu": nn.silu,
    "gelu_pytorch_tanh": functools.partial(nn.gelu, approximate=True),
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
        weight = self.param("weight", nn.initializers.normal(0.02), (self.features, x.shape[1]))
        y = dense(x, weight, self.dtype)
        if self.has_variable("params", "lora_a"):
            a, b = (self.variables["params"][name] for name in ("lora_a", "lora_b"))
            low = product("ni,ri->nr", x, a, self.dtype)
            y += ADAPTER_SCALE * product("nr,or->no", low, b, self.dtype)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y


class RMSNorm(nn.Module):
    shape: BlockShape

    @nn.compact
    def __call__(self, x: Array) -> Array:
        offset = self.shape.gain_offset
        weight = self.param("weight", nn.initializers.constant(1 - offset), x.shape[-1:])
        return normalise(x, self.shape.norm_epsilon) * (offset + weight)


class FeedForward(nn.Module):
    shape: BlockShape
    dtype: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = self.shape.intermediate_size
        linear = functools.partial(Linear, use_bias=self.shape.mlp_bias, dtype=self.dtype)
        if self.shape.fused:
            gate, up = jnp.split(linear(2 * width, name="gate_up_proj")(x), 2, axis=1)
        else:
            gate, up = linear(width, name="gate_proj")(x), linear(width, name="up_proj")(x)
        return linear(x.shape[1], name="down_proj")(_ACTIVATIONS[self.shape.activation](gate) * up)


class Block(nn.Module):
    """Attention, then a gated feed-forward layer, each added to the residual stream.

    Attention itself comes between `project` and `finish`, and depends on where the tokens lie.
    """

    kind: Kind

    def setup(self) -> None:
        shape, dtype = self.kind.shape, self.kind.dtype
        queries, keys = (n * shape.head_size for n in (shape.heads, shape.key_value_heads))
        self.input_layernorm, self.post_attention_layernorm = RMSNorm(shape), RMSNorm(shape)
        if shape.fused:
            self.qkv_proj = Linear(queries + 2 * keys, shape.qkv_bias, dtype)
        else:
            self.q_proj = Linear(queries, shape.qkv_bias, dtype)
            self.k_proj = Linear(keys, shape.qkv_bias, dtype)
            self.v_proj = Linear(keys, shape.qkv_bias, dtype)
        if shape.head_norms:
            self.q_norm, self.k_norm = RMSNorm(shape), RMSNorm(shape)
        if shape.outer_norms:
            self.pre_feedforward_layernorm = RMSNorm(shape)
            self.post_feedforward_layernorm = RMSNorm(shape)
        self.o_proj = Linear(shape.hidden_size, shape.output_bias, dtype)
        self.mlp = FeedForward(shape, dtype)

    def __call__(self, x: Array) -> Array:
        """Touches every parameter, for `init`."""
        return self.finish(x, self.project(x, jnp.zeros(len(x), int))[0])

    def project(self, x: Array, positions: Array) -> tuple[Array, Array, Array]:
        """Each token's scaled queries, keys and values, [N, heads or groups, D]."""
        shape, x = self.kind.shape, self.input_layernorm(x)
        if shape.fused:
            ends = shape.head_size * np.cumsum([shape.heads, shape.key_value_heads])
            flat = jnp.split(self.qkv_proj(x), ends.tolist(), axis=1)
        else:
            flat = [self.q_proj(x), self.k_proj(x), self.v_proj(x)]
        queries, keys, values = (part.reshape(len(x), -1, shape.head_size) for part in flat)
        if shape.head_norms:
            queries, keys = self.q_norm(queries), self.k_norm(keys)
        queries, keys = (self._rotated(part, positions) for part in (queries, keys))
        return queries * shape.query_scale, keys, values

    def finish(self, x: Array, attended: Array) -> Array:
        mixed = self.o_proj(attended.reshape(len(x), -1))
        if self.kind.shape.outer_norms:
            x += self.post_attention_layernorm(mixed)
            return x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
        x += mixed
        return x + self.mlp(self.post_attention_layernorm(x))

    def _rotated(self, x: Array, positions: Array) -> Array:
        """Rotary positions (Su et al., 2021), on as many leading dimensions as there are for."""
        if not (count := len(frequencies := np.array(self.kind.layer.frequencies, np.float32))):
            return x
        angles, gain = (positions[:, None] * frequencies)[:, None], self.kind.shape.rotary_gain
        cos, sin = gain * jnp.cos(angles), gain * jnp.sin(angles)
        first, second, rest = jnp.split(x, [count, 2 * count], axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], -1)


def normalise(x: Array, epsilon: float) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
