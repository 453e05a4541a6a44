"""What tells one transformer from another."""

import dataclasses
from typing import Literal, NamedTuple


class Layer(NamedTuple):
    """What may differ between a model's layers."""

    window: int | None  # A token sees this many, itself included.
    frequencies: tuple[float, ...]  # Of the rotary positions. A layer may have none.
    rotary_gain: float = 1.0


class Experts(NamedTuple):
    """Feed-forward layers, of which a router picks a few for each token."""

    total: int
    active: int
    renormalise: bool = True  # Whether the picked ones' shares are made to sum to 1.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlockShape:
    hidden_size: int
    intermediate_size: int  # Of one expert, if there are any.
    heads: int
    key_value_heads: int
    head_size: int
    query_scale: float
    norm_epsilon: float
    activation: str = "silu"  # Or "gelu_pytorch_tanh".
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    query_norms: Literal["by head", "whole"] | None = None  # Keys are normalised likewise.
    norms: Literal["before", "after", "both"] = "before"  # Each half of the block.
    gain_offset: float = 0.0  # Added to a norm's stored weight.
    residual_scale: float = 1.0  # On each half's output.
    fused_qkv: bool = False  # One matrix makes queries, keys and values.
    fused_mlp: bool = False  # One makes the feed-forward layer's two halves.
    experts: Experts | None = None

    @property
    def floats_a_token(self) -> int:
        """About how many a block keeps for its backward pass."""
        if not self.experts:
            return 12 * self.hidden_size + 4 * self.intermediate_size
        rows = 2 * self.experts.active  # Up to half are padding.
        return 12 * self.hidden_size + rows * (2 * self.hidden_size + 4 * self.intermediate_size)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    vocab_size: int
    context: int  # Tokens.
    block: BlockShape
    layers: tuple[Layer, ...]
    tied: bool
    embedding_scale: float = 1.0
    output_scale: float = 1.0  # On the logits.
