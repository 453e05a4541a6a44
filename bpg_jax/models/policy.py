"""The Policy protocol: all that the trainer, the sampler and the evaluator know of a model."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from bpg_jax.core.ragged import Ragged
from bpg_jax.data.tokens.tokenizer import Tokenizer
from bpg_jax.runtime import devices

Params = Any  # Nested dictionaries of arrays: float32, though frozen ones may be bfloat16.

# How BPG treats a parameter. A "bias" shifts single tokens' logits and a "scale" sharpens them
# all. They have little room to memorise, so they take larger steps than a "weight", as does
# an "adapter", which has few numbers with which to move a whole matrix.
Role = Literal["frozen", "weight", "adapter", "bias", "scale"]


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


class Taps(NamedTuple):
    """What `trunk_and_states` would give for the token that a step of decoding predicts."""

    features: Array  # [B, F]
    states: Array  # [B, S]


class Lanes(NamedTuple):
    """The W distinct computations that a step of decoding needs for its B rows.

    Rows with the same prompt and the same tokens so far share a lane. An ended row needs none.
    """

    rows: np.ndarray  # [W]: a row in each lane
    of_rows: np.ndarray  # [B]: each row's lane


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

    @property
    def has_frozen_states(self) -> bool:
        """Whether the judge's states come from within the trunk, so that training leaves them."""

    @property
    def hidden_size(self) -> int: ...

    @property
    def takes_lanes(self) -> bool:
        """Whether decoding can share work among rows: `Lanes`, and their prompts' opening."""

    def roles(self, params: Params) -> Any:
        """The freeze mask: `params` with a `Role` in place of each array."""

    def trunk(self, params: Params, batch: Batch, *, learning: bool = False) -> Features:
        """`learning` says that it will be differentiated."""

    def trunk_and_states(self, params: Params, batch: Batch) -> tuple[Features, Array]:
        """`trunk`, and each reply token's state [N, S] at the depth that suits the judge."""

    def head(self, params: Params, features: Features, batch: Batch) -> Array:
        """The hidden state [N, H] that predicts each reply token."""

    def output_layer(self, params: Params) -> OutputLayer: ...

    def critic_features(self, reply_features: Array) -> Array:
        """[N, F] to the [N, C] that the critic sees."""

    def prefill(
        self, params: Params, prompt_ids: Array, prompts: Ragged, opening: int = 0
    ) -> tuple[Any, Array]:
        """What decoding needs of the prompts, and their features [M, P].

        The first `opening` tokens are the same in every prompt, and are no prompt's last.
        """

    def select(self, state: Any, rows: np.ndarray) -> Any:
        """The state of these rows of `prefill`'s result, or of a later state. Called outside `jit`.

        A prompt's row may be repeated. -1 gives a row that only fills the batch.
        """

    def with_room(self, state: Any, tokens: int) -> Any:
        """A selected state that can hold replies of this length. Called outside `jit`."""

    def decode_step(
        self, params: Params, state: Any, previous_ids: Any, step: Any, lanes: Lanes | None = None
    ) -> tuple[Any, Array, Taps]:
        """The next state, the hidden state that predicts the next token, and its taps.

        Those have a row for each lane, if there are `lanes`. The first call is given each prompt's
        last token. Outside `jit` it compiles its own parts. It may overwrite `state`.
        """


class Base(NamedTuple):
    """The model that a set of adapters changes."""

    name: str  # An absolute path, or a name on the Hugging Face hub,
    revision: str | None  # and then its commit.
    fingerprint: str


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A policy with its weights and tokenizer."""

    policy: Policy
    params: Params
    tokenizer: Tokenizer
    name: str  # Identifies these weights in logs, wherever the folder is moved.
    base: Base | None = None  # Of a model with adapters.
    exact: Callable[[], Params] | None = None  # Reads again the weights that loading rounded.

    def stored_params(self) -> Params:
        """Host arrays for a file, in which frozen weights are exactly those that were read."""
        flat = traverse_util.flatten_dict(devices.to_host(self.params))
        for key, array in traverse_util.flatten_dict(self.exact() if self.exact else {}).items():
            flat[key] = array if flat[key].dtype == jnp.bfloat16 else flat[key]
        return traverse_util.unflatten_dict(flat)

    @property
    def is_large(self) -> bool:
        """Whether a batch of its replies leaves memory that is worth giving back."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.params)) > 100_000_000
