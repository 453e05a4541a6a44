"""Where a transformer's tokens lie: prompts joined to replies, and repeated openings kept once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bpg_jax.core.ragged import Ragged, rearrange
from bpg_jax.models.policy import Batch
from bpg_jax.models.transformer.attention import Kernel, Softmax, attend
from bpg_jax.models.transformer.blocks import KEEP_PRODUCTS

_CHUNKS = 16
_SMALLEST_CHUNK = 64  # Tokens. A smaller product spends its time reading the weights.
_PADDED = 192  # Tokens in a row.


class Joined(NamedTuple):
    """Each prompt followed by its reply, as one sequence.

    A prompt gives up its last token, which is the input at its reply's first position.
    """

    layout: Ragged
    source: Array  # [M + N]: each joined slot's place among the prompt and reply slots, or -1
    target: Array  # [M + N]: the inverse
    prompt_slots: int

    @classmethod
    def of(cls, batch: Batch) -> "Joined":
        prompts, replies = batch.prompts, batch.replies
        context = jnp.maximum(prompts.lengths - 1, 0)
        slots = prompts.capacity + replies.capacity
        layout = Ragged(context + replies.lengths, slots, prompts.longest + replies.longest)
        used = jnp.concatenate([prompts.positions < context[prompts.rows], replies.used])
        of_prompts = layout.starts[prompts.rows] + prompts.positions
        of_replies = (layout.starts + context)[replies.rows] + replies.positions
        target = jnp.where(used, jnp.concatenate([of_prompts, of_replies]), -1)
        return cls(layout, _inverse(target, slots), target, prompts.capacity)

    def join(self, prompt: Array, reply: Array) -> Array:
        return rearrange(jnp.concatenate([prompt, reply]), self.source, self.target)

    def split(self, joined: Array) -> tuple[Array, Array]:
        both = rearrange(joined, self.target, self.source)
        return both[: self.prompt_slots], both[self.prompt_slots :]


class Rows(NamedTuple):
    """Tokens as they come: flat, [N], through dense products, and padded for attention alone."""

    ids: Array
    layout: Ragged

    @property
    def positions(self) -> Array:
        return self.layout.positions

    @property
    def nodes(self) -> Array:
        """[B, T]: each token's index."""
        return self.layout.pad(jnp.arange(self.layout.capacity))

    def map(self, function: Callable[..., Any], *arrays: Array) -> Any:
        return function(*arrays)

    def attend(self, queries: Array, keys: Array, values: Array, kernel: Kernel) -> Array:
        pad = self.layout.pad
        return self.layout.unpad(attend(pad(queries), pad(keys), pad(values), kernel))

    def flat(self, by_node: Array) -> Array:
        return by_node

    def by_node(self, by_token: Array) -> Array:
        return by_token

    def by_token(self, by_node: Array) -> Array:
        return by_node


class Trie(NamedTuple):
    """A batch with one node for all the tokens that have the same tokens before them.

    A causal model gives those the same output, and logs are full of them: a system prompt, several
    replies to one prompt, the earlier turns of a conversation. Nodes fill the front of a fixed
    array of C chunks of K, and `map` skips the empty chunks, so no new shape is compiled.
    Skipping is a branch, at which an accelerator would wait for its host, so this is for CPUs.
    """

    size: Array  # The number of nodes.
    ids: Array  # [C, K]
    positions: Array  # [C, K]
    rows: Array  # [C, K]: the first row that holds each node
    nodes: Array  # [B, T]: each token's node; node 0 past a row's end
    layout: Ragged

    @classmethod
    def of(cls, ids: Array, layout: Ragged) -> "Trie":
        def first_alike(firsts: Array, column: Array) -> tuple[Array, Array]:
            firsts = ((firsts[:, None] == firsts) & (column[:, None] == column)).argmax(axis=1)
            return firsts, firsts

        padded, (height, width) = jnp.where(layout.mask, layout.pad(ids), -1), layout.mask.shape
        firsts = jax.lax.scan(first_alike, jnp.zeros(height, int), padded.T)[1].T
        new = layout.mask & (firsts == jnp.arange(height)[:, None])
        numbers = jnp.cumsum(new).reshape(new.shape) - 1
        chunks = min(max(layout.capacity // _SMALLEST_CHUNK, 1), _CHUNKS)
        size = layout.capacity + -layout.capacity % chunks
        cells = _inverse(jnp.where(new, numbers, -1).ravel(), size).clip(0).reshape(chunks, -1)
        nodes = jnp.where(layout.mask, jnp.take_along_axis(numbers, firsts, axis=0), 0)
        return cls(new.sum(), padded.ravel()[cells], cells % width, cells // width, nodes, layout)

    def map(self, function: Callable[..., Any], *arrays: Array) -> Any:
        """`function` of each chunk of `arrays`, or zeros for a chunk that holds no node."""

        # Else a gradient would keep a copy of the weights for each chunk.
        @functools.partial(jax.checkpoint, policy=KEEP_PRODUCTS)
        def one(chunk: tuple[Array, tuple[Array, ...]]) -> Any:
            start, parts = chunk
            shapes = jax.eval_shape(function, *parts)
            return jax.lax.cond(
                start < self.size,
                lambda: function(*parts),
                lambda: jax.tree.map(jnp.zeros_like, shapes),
            )

        return jax.lax.map(one, (jnp.arange(0, self.ids.size, self.ids.shape[1]), arrays))

    def attend(self, queries: Array, keys: Array, values: Array, kernel: Kernel) -> Array:
        """Short rows are padded. Long ones go chunk by chunk, past those that they cannot see."""
        if (longest := self.layout.longest) <= _PADDED:
            padded = [self.flat(part)[self.nodes] for part in (queries, keys, values)]
            attended = attend(padded[0], padded[1], padded[2], kernel)
            return self.flat(attended)[self.rows * longest + self.positions]
        chunks, seen = jnp.arange(len(queries)), self._chunks_seen()
        keys, values = keys.swapaxes(1, 2), values.swapaxes(1, 2)

        # The loops are handed their chunks. Indexing would give each a gradient the size of all.
        def one_chunk(chunk: Array, asking: Array, *own: Array) -> Array:
            def read(other: Array, keys: Array, values: Array) -> Softmax:
                visible = self._sees(chunk, other, kernel)
                return Softmax.of(asking, keys, values, visible, kernel.dtype)

            @jax.checkpoint
            def step(softmax: Softmax, other: tuple[Array, Array, Array]) -> tuple[Softmax, None]:
                more = seen[chunk, other[0]] & (other[0] < chunk)
                return jax.lax.cond(more, lambda: softmax.plus(read(*other)), lambda: softmax), None

            softmax = jax.lax.scan(step, read(chunk, *own), (chunks, keys, values))[0]
            return softmax.mean(asking.shape)

        return self.map(one_chunk, chunks, queries, keys, values)

    def flat(self, by_node: Array) -> Array:
        """[C, K, ...] to the array that `nodes` indexes."""
        return by_node.reshape(-1, *by_node.shape[2:])

    def by_node(self, by_token: Array) -> Array:
        return by_token[self.layout.starts[self.rows] + self.positions]

    def by_token(self, by_node: Array) -> Array:
        return self.flat(by_node)[self.layout.unpad(self.nodes)]

    def _sees(self, chunk: Array, other: Array, kernel: Kernel) -> Array:
        """[K, K]: whether each node of `chunk` sees each node of `other`."""
        width = self.ids.shape[1]
        on_the_way = self.nodes[self.rows[chunk]][:, self.positions[other]]
        in_reach = kernel.sees(self.positions[chunk][:, None] - self.positions[other])
        return in_reach & (on_the_way == other * width + jnp.arange(width))

    def _chunks_seen(self) -> Array:
        """[C, C]: whether any of a chunk's rows passes through the other."""
        count, width = self.ids.shape
        passes = (self.nodes[:, :, None] // width == jnp.arange(count)).any(axis=1)
        return passes[self.rows].any(axis=1)


def _inverse(places: Array, size: int) -> Array:
    """The index in `places` of each number below `size`, or -1."""
    return jnp.full(size, -1).at[places].set(jnp.arange(len(places)), wrap_negative_indices=False)
