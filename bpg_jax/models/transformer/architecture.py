"""What tells one transformer from another."""

import dataclasses
from typing import NamedTuple


class Layer(NamedTuple):
    """What may differ between a model's layers."""

    window: int | None  # A token sees this many, itself included.
    frequencies: tuple[float, ...]  # Of the rotary positions. A layer may have none.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlockShape:
    hidden_size: int
    intermediate_size: int
    heads: int
    key_value_heads: int
    head_size: int
    query_scale: float
    norm_epsilon: float
    activation: str = "silu"  # Or "gelu_pytorch_tanh".
    rotary_gain: float = 1.0
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    head_norms: bool = False  # Queries and keys are normalised.
    outer_norms: bool = False  # So is each half's output, before it joins the residual stream.
    gain_offset: float = 0.0  # Added to a norm's stored weight.
    fused: bool = False  # One matrix makes queries, keys and values, and one the MLP's two halves.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    vocab_size: int
    context: int  # Tokens.
    block: BlockShape
    layers: tuple[Layer, ...]
    tied: bool
    embedding_scale: float = 1.0
