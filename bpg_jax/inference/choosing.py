"""From hidden states to tokens, in a few passes over the vocabulary."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bpg_jax.core.products import dense
from bpg_jax.models.policy import OutputLayer
from bpg_jax.runtime import devices

_BLOCK = 256


class Rule(NamedTuple):
    """All that is compiled into a choice."""

    dtype: str
    greedy: bool
    nucleus: bool


class Dice(NamedTuple):
    uniforms: Array | np.ndarray  # [B]
    temperature: float
    top_p: float


@functools.partial(jax.jit, static_argnums=0)
def choose(
    rule: Rule, output: OutputLayer, hidden: Array, dice: Dice, lanes: np.ndarray | None = None
) -> tuple[Array, Array]:
    """Each row's next token, and its log-prob under the distribution that it is drawn from.

    `lanes` gives each row's place in `hidden`, where rows share.
    """
    logits = dense(hidden, output.kernel, rule.dtype) + output.bias
    if rule.greedy:
        chosen = _by_row(logits.argmax(axis=1), lanes), jnp.zeros(len(dice.uniforms))
    else:
        logits /= dice.temperature
        chosen = draw(nucleus(logits, dice.top_p) if rule.nucleus else logits, dice.uniforms, lanes)
    return devices.laid_out(chosen, by_rows=False)


def draw(
    logits: Array, uniforms: Array | np.ndarray, lanes: np.ndarray | None = None
) -> tuple[Array, Array]:
    """A token for each row, and its log-prob, by inverting the cumulative distribution.

    That takes one random number a row, where the Gumbel trick takes one a vocabulary entry. The
    search finds a block and then a token within it, which keeps the running sums short.
    """
    padded = jnp.pad(logits, [(0, 0), (0, -logits.shape[1] % _BLOCK)], constant_values=-jnp.inf)
    blocks, peaks = padded.reshape(len(logits), -1, _BLOCK), logits.max(axis=1, keepdims=True)
    masses = _by_row(jnp.exp(blocks - peaks[:, None]).sum(axis=2), lanes)
    total = masses.sum(axis=1)
    block, remainder = _search(masses, uniforms * total)
    within = blocks[_by_row(jnp.arange(len(logits)), lanes), block] - _by_row(peaks, lanes)
    place = _search(jnp.exp(within), remainder)[0]
    return block * _BLOCK + place, within[jnp.arange(len(place)), place] - jnp.log(total)


def _by_row(by_lane: Array, lanes: np.ndarray | None) -> Array:
    return by_lane if lanes is None else by_lane[lanes]


def _search(masses: Array, target: Array) -> tuple[Array, Array]:
    """The last entry with any mass that starts at or before `target`, and how far before."""
    entries = jnp.arange(masses.shape[1])
    # A product compiles in a tenth of the time that `cumsum` takes.
    starts = jnp.matmul(masses, entries[:, None] < entries, precision="highest")
    index = jnp.where((masses > 0) & (starts <= target[:, None]), entries, 0).max(axis=1)
    return index, target - starts[jnp.arange(len(masses)), index]


def nucleus(logits: Array, top_p: float) -> Array:
    """Keeps the fewest likeliest tokens that hold `top_p`, and any that tie with the last of them.

    Positive floats are ordered as their bits are, so the cut is found bit by bit, with no sort.
    """
    masses = jnp.exp(logits - logits.max(axis=1, keepdims=True))
    bits, needed = masses.view(jnp.int32), top_p * masses.sum(axis=1, keepdims=True)

    def raised(done: Array, cut: Array) -> Array:
        higher = cut | (1 << (29 - done))  # No mass is over 1, so the top two bits are 0.
        held = jnp.where(bits >= higher, masses, 0).sum(axis=1, keepdims=True)
        return jnp.where((held >= needed) & (held > 0), higher, cut)

    cut = jax.lax.fori_loop(0, 30, raised, jnp.zeros(needed.shape, jnp.int32))
    return jnp.where(bits >= cut, logits, -jnp.inf)
