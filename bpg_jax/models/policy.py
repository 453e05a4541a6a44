"""The Policy protocol: all that the trainer, the sampler and the evaluator know of a model."""

import dataclasses
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from bpg_jax.core.ragged import Ragged
from bpg_jax.data.tokens.tokenizer import Tokenizer

Params = Any  # Nested dictionaries of float32 arrays.

# How BPG treats a parameter. A "bias" shifts single tokens' logits and a "scale" sharpens them
# all. They have little room to memorise, so they take larger steps than a "weight".
Role = Literal["frozen", "weight", "bias", "scale"]


def logit_scale(log_scale: Array) -> Array:
    """One number that sharpens every logit, so that no other weight has to.

    It is capped because a loss without importance ratios falls for ever as the scale grows.
    """
    return jnp.exp(jnp.minimum(log_scale, 4))


class Batch(NamedTuple):
    """B prompts and their replies. Rows that only fill the batch have length 0 in both."""

    prompt_ids: Array  # [M]
    prompts: Ragged
    reply_ids: Array  # [N], end tokens included
    replies: Ragged

    @property
    def previous_ids(self) -> Array:  # [N]
        """The token before each reply token: for a reply's first, the last of its prompt."""
        cues = self.prompt_ids[self.prompts.lasts][self.replies.rows]
        return jnp.where(self.replies.positions == 0, cues, jnp.roll(self.reply_ids, 1))


class Features(NamedTuple):
    """The trunk's float32 output for each token. A reply token's has not yet seen that token."""

    prompt: Array  # [M, P]; P is 0 where the head does not look back at the prompt
    reply: Array  # [N, F]


class OutputLayer(NamedTuple):
    """logits = hidden @ kernel.T + bias"""

    kernel: Array  # [V, H]
    bias: Array  # [V]


class Policy(Protocol):
    """Pure functions over one parameter tree.

    An implementation is a frozen dataclass, so it can be a static argument of `jit`. Nothing that
    `roles` leaves trainable may feed `trunk`: that is what lets its features be cached.
    """

    @property
    def max_prompt_tokens(self) -> int: ...

    @property
    def max_reply_tokens(self) -> int: ...

    @property
    def usual_max_tokens(self) -> int:
        """Where sampling cuts a reply, unless told otherwise."""

    @property
    def dtype(self) -> str:
        """The type of matrix products' operands. Their results are always float32."""

    def roles(self, params: Params) -> Any:
        """The freeze mask: `params` with a `Role` in place of each array."""

    def trunk(self, params: Params, batch: Batch) -> Features: ...

    def trunk_and_states(self, params: Params, batch: Batch) -> tuple[Features, Array]:
        """`trunk`, and each reply token's state [N, S] at the depth that suits the judge."""

    def head(self, params: Params, features: Features, batch: Batch) -> Array:
        """The hidden state [N, H] that predicts each reply token."""

    def output_layer(self, params: Params) -> OutputLayer: ...

    def critic_features(self, reply_features: Array) -> Array:
        """[N, F] to the [N, C] that the critic sees."""

    def prefill(self, params: Params, prompt_ids: Array, prompts: Ragged, max_tokens: int) -> Any:
        """The state from which to decode up to `max_tokens`. Every leaf has B rows."""

    def decode_step(self, params: Params, state: Any, previous_ids: Array) -> tuple[Any, Array]:
        """The next state, and the hidden state [B, H] that predicts the next token.

        The first call is given each prompt's last token. Rows are independent, so the sampler may
        drop or reorder the rows of `state` between calls.
        """


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A policy with its weights and tokenizer."""

    policy: Policy
    params: Params
    tokenizer: Tokenizer
    name: str  # Identifies these weights in logs, wherever the folder is moved.

    @property
    def is_large(self) -> bool:
        """Whether decoding is dear enough, in time and memory, to do less of it at once."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.params)) > 100_000_000
