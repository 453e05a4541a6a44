"""One batch of replies, from its prompts' state to its last token.

A prompt is read once for all its replies, which share its keys and values, and an opening of 32
tokens or more is kept once for all prompts. On CPUs, tokens that prompts have in common are also
read once a batch.

On one CPU device, replies to a prompt share their products until they differ, and a reply that has
ended takes none. The same small programs serve every layer, so depth adds nothing to compiling.
In training on an accelerator, one program runs all layers for eight tokens, with no word from the
host.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bpg_jax.data.batching import round_up
from bpg_jax.inference.choosing import Dice, Rule, choose, choose_by_lanes
from bpg_jax.inference.options import Decoding
from bpg_jax.models.policy import Lanes, Model, OutputLayer, Params, Policy
from bpg_jax.runtime import devices

WIDE = 256  # A model with a smaller hidden state takes longer to compile than to run.
_STRIDE = 8


class Pace(NamedTuple):
    """How closely shapes follow the work that is left. Each shape is compiled."""

    narrowest: int  # Rows.
    factor: int  # By which a batch narrows.
    snug: bool  # Whether rows share lanes, and the cache grows in small stages.
    stride: int  # Tokens in one program.

    @classmethod
    def of(cls, model: Model, *, repeated: bool) -> "Pace":
        """A CPU's time goes on each row's arithmetic. An accelerator's goes on waiting for its
        host, so there a caller that samples again and again gets several tokens from a program.
        """
        if not devices.is_cpu():
            return cls(128 * devices.count(), 4, snug=False, stride=_STRIDE if repeated else 1)
        if model.policy.hidden_size < WIDE:
            return cls(8, 4, snug=False, stride=1)
        return cls(8, 2, snug=model.policy.takes_lanes and devices.count() == 1, stride=1)

    def width(self, width: int, alive: int) -> int:
        while max(alive, self.narrowest) <= width // self.factor:
            width //= self.factor
        return width + -width % devices.count()

    def room(self, step: int, limit: int) -> int:
        """For a reply's keys and values. A step reads all of it, used or not."""
        if self.snug:
            return round_up(16 * (step // 16 + 1), bits=2)
        room = 128
        while room <= step:
            room *= 4
        return min(room, max(round_up(limit, bits=1), _STRIDE))


class Tokens(NamedTuple):
    """Tokens of several rows. The taps have no columns unless they were asked for."""

    rows: np.ndarray
    ids: np.ndarray
    logprobs: np.ndarray
    features: np.ndarray
    states: np.ndarray


def decode(
    model: Model,
    state: Any,
    owners: np.ndarray,
    cues: np.ndarray,
    decoding: Decoding,
    uniforms: np.ndarray,
    pace: Pace,
    *,
    keep_taps: bool,
) -> list[Tokens]:
    """Each row's reply, of as many tokens as it has `uniforms` at most.

    `owners` gives each row's prompt in `state`, which is `prefill`'s, and `cues` its last token.
    """
    steps = _steps(model, state, owners, cues, decoding, uniforms, pace, keep_taps)
    found = Tokens(*map(np.concatenate, zip(*steps, strict=True)))
    by_row = np.split(
        np.argsort(found.rows, kind="stable"), np.cumsum(np.bincount(found.rows))[:-1]
    )
    return [Tokens(*(part[places] for part in found)) for places in by_row]


def _steps(
    model: Model,
    state: Any,
    owners: np.ndarray,
    cues: np.ndarray,
    decoding: Decoding,
    uniforms: np.ndarray,
    pace: Pace,
    keep_taps: bool,
) -> Iterator[Tokens]:
    """The next token of every row that has not ended."""
    policy, params, limit = model.policy, devices.replicate(model.params), uniforms.shape[1]
    rule = Rule(policy.dtype, decoding.temperature == 0, decoding.top_p < 1)
    program, weights = Program(policy, rule, keep_taps), (params, policy.output_layer(params))
    seats = np.arange(pace.width(round_up(len(owners), bits=1), len(owners)))
    rows: np.ndarray = seats % len(owners)
    alive: np.ndarray = seats < len(owners)
    histories, previous = owners[rows], cues[rows]  # Rows with one history have the same tokens.
    state, room = policy.select(state, np.where(alive, histories, -1)), 0
    for step in range(0, limit, pace.stride):
        if (width := pace.width(len(rows), alive.sum())) < len(rows):
            keep = np.argsort(~alive, kind="stable")[:width]
            rows, alive = rows[keep], alive[keep]
            histories, previous = histories[keep], previous[keep]
            state = policy.select(state, np.where(alive, keep, -1))
        if step >= room:
            state = policy.with_room(state, room := pace.room(step, limit))
        ahead = np.arange(step, step + pace.stride) % limit
        dice = Dice(uniforms[rows, ahead[:, None]], decoding.temperature, decoding.top_p)
        lanes = lanes_of(histories, alive) if pace.snug else None
        state, drawn = _advance(program, weights, state, previous, step, dice, lanes)
        for previous, logprobs, *taps in drawn[: limit - step]:
            places = lanes.of_rows[alive] if lanes else alive
            yield Tokens(rows[alive], previous[alive], logprobs[alive], *(x[places] for x in taps))
            alive &= ~np.isin(previous, model.tokenizer.end_ids)
        if not alive.any():
            return
        if lanes:
            histories = lanes.of_rows.astype(np.int64) << 32 | previous


def lanes_of(histories: np.ndarray, alive: np.ndarray) -> Lanes:
    """A lane for each history that goes on, and spare ones up to a width that products suit."""
    going, of_rows = np.flatnonzero(alive), np.zeros(len(alive), np.int32)
    _, firsts, of_rows[going] = np.unique(histories[going], return_index=True, return_inverse=True)
    count = len(firsts)
    width = round_up(count + -count % 8, bits=3) if count > 4 else 4 if count > 1 else 1
    return Lanes(np.resize(going[firsts], width).astype(np.int32), of_rows)


class Program(NamedTuple):
    policy: Policy
    rule: Rule
    keep_taps: bool


def _advance(
    program: Program,
    weights: tuple[Params, OutputLayer],
    state: Any,
    previous: np.ndarray,
    step: int,
    dice: Dice,
    lanes: Lanes | None,
) -> tuple[Any, list[tuple[np.ndarray, ...]]]:
    """A step for each row of `dice.uniforms`, with its results on the host."""
    if len(dice.uniforms) > 1:
        state, drawn = several(program, weights, state, previous, step, dice)
        return state, list(zip(*devices.to_host(drawn), strict=True))
    dice = dice._replace(uniforms=dice.uniforms[0])
    state, drawn = _one(program, weights, state, previous, step, dice, lanes)
    return state, [devices.to_host(drawn)]


def _one(
    program: Program,
    weights: tuple[Params, OutputLayer],
    state: Any,
    previous: Any,
    step: Any,
    dice: Dice,
    lanes: Lanes | None = None,
) -> tuple[Any, tuple[Any, ...]]:
    state, hidden, taps = program.policy.decode_step(weights[0], state, previous, step, lanes)
    given = program.rule, weights[1], hidden, dice
    chosen = choose_by_lanes(*given, lanes.of_rows) if lanes else choose(*given)
    return state, (*chosen, *(x if program.keep_taps else np.empty((len(x), 0)) for x in taps))


@functools.partial(jax.jit, static_argnums=0, donate_argnames="state")
def several(
    program: Program,
    weights: tuple[Params, OutputLayer],
    state: Any,
    previous: np.ndarray,
    step: int,
    dice: Dice,
) -> tuple[Any, tuple[Array, ...]]:
    """All layers and several tokens in one program. A row that ends goes on, and is cut later."""

    def one(carry: Any, uniforms: Any) -> tuple[Any, tuple[Array, ...]]:
        state, previous, step = carry
        state, drawn = _one(
            program, weights, state, previous, step, dice._replace(uniforms=uniforms)
        )
        return (state, drawn[0], step + 1), drawn

    last, drawn = jax.lax.scan(one, (state, previous, step), dice.uniforms)
    return last[0], drawn
