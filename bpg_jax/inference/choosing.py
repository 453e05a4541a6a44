"""From hidden states to tokens, in a few passes over the vocabulary."""

import functools
from typing import Any, NamedTuple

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


class Odds(NamedTuple):
    """Next-token distributions, in N blocks. They may be JAX's arrays or NumPy's."""

    logits: Any  # [W, N, _BLOCK]
    peaks: Any  # [W, 1]
    masses: Any  # [W, N]: of each block, where the likeliest token has 1

    @classmethod
    def of(cls, logits: Array) -> "Odds":
        padded = jnp.pad(logits, [(0, 0), (0, -logits.shape[1] % _BLOCK)], constant_values=-jnp.inf)
        blocks = padded.reshape(len(logits), -1, _BLOCK)
        peaks = blocks.max(axis=2).max(axis=1, keepdims=True)
        return cls(blocks, peaks, jnp.exp(blocks - peaks[:, None]).sum(axis=2))


@functools.partial(jax.jit, static_argnums=0)
def choose(rule: Rule, output: OutputLayer, hidden: Array, dice: Dice) -> tuple[Array, Array]:
    """Each row's next token, and its log-prob under the distribution that it is drawn from."""
    found = _weigh(rule, output, hidden, dice.temperature, dice.top_p)
    chosen = (found, jnp.zeros(len(found))) if rule.greedy else draw(found, dice.uniforms)
    return devices.laid_out(chosen, by_rows=False)


def choose_by_lanes(
    rule: Rule, output: OutputLayer, hidden: Array, dice: Dice, lanes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same, where `lanes` gives each row's place in `hidden`.

    The little that is done for each row is done in NumPy, which has nothing to compile.
    """
    found = jax.device_get(_weigh(rule, output, hidden, dice.temperature, dice.top_p))
    return (
        (found[lanes], np.zeros(len(lanes))) if rule.greedy else draw(found, dice.uniforms, lanes)
    )


@functools.partial(jax.jit, static_argnums=0)
def _weigh(rule: Rule, output: OutputLayer, hidden: Array, temperature: float, top_p: float) -> Any:
    """The likeliest tokens if the rule is greedy, and otherwise the `Odds`."""
    logits = dense(hidden, output.kernel, rule.dtype) + output.bias
    if rule.greedy:
        return logits.argmax(axis=1).astype(jnp.int32)
    logits /= temperature
    return Odds.of(nucleus(logits, top_p) if rule.nucleus else logits)


def draw(odds: Odds, uniforms: Any, lanes: np.ndarray | slice = slice(None)) -> tuple[Any, Any]:
    """A token for each row, and its log-prob, by inverting the cumulative distribution.

    That takes one random number a row, where the Gumbel trick takes one a vocabulary entry. The
    search finds a block and then a token within it, which keeps the running sums short.
    """
    xp, masses = odds.masses.__array_namespace__(), odds.masses[lanes]
    total = masses.sum(axis=1)
    block, remainder = _search(masses, uniforms * total)
    within = odds.logits[np.arange(len(odds.logits))[lanes], block] - odds.peaks[lanes]
    place = _search(xp.exp(within), remainder)[0]
    token = (block * _BLOCK + place).astype(np.int32)
    return token, within[np.arange(len(place)), place] - xp.log(total)


def _search(masses: Any, target: Any) -> tuple[Any, Any]:
    """The last entry with any mass that starts at or before `target`, and how far before."""
    xp = masses.__array_namespace__()
    starts = xp.pad(masses[:, :-1], [(0, 0), (1, 0)]).cumsum(axis=1)
    is_possible = (masses > 0) & (starts <= target[:, None])
    index = xp.where(is_possible, xp.arange(masses.shape[1]), 0).max(axis=1)
    return index, target - starts[np.arange(len(masses)), index]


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
