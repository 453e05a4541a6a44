"""The replies that the bot learns from, whatever their source."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.batching import Packer, Room
from bpg_jax.inference.features import Trunk, trunks_of
from bpg_jax.models.policy import Model
from bpg_jax.training.optimiser import Rates


@dataclasses.dataclass(frozen=True, slots=True)
class Entry:
    """A reply may be learned from through its reward, or by imitation, or be kept as it was."""

    prompt: np.ndarray
    reply: np.ndarray
    trunk: Trunk | None = None  # None where each update must compute it.
    behaviour: np.ndarray | None = None  # log q of each token. None for one that is imitated.
    reward: float = 0.0  # Less its baseline, in standard deviations.
    imitation: float = 0.0  # The weight of its likelihood.
    power: float = 1.0  # That its ratios are raised to: 0 makes them all 1.
    temperature: float = 1.0  # At which it was drawn, and so is scored.
    keeping: float = 0.0  # The weight of a pull back up to q, in place of a reward.

    @property
    def is_rewarded(self) -> bool:
        return self.behaviour is not None and not self.keeping


class Update(NamedTuple):
    """One move of the optimiser, on the sum of some batches' losses."""

    batches: Sequence[Sequence[Entry]]
    room: Room
    rates: Rates
    weight: float  # Of each reply.


def entries_of(model: Model, tokens: Packer, cache_gb: float, imitation: float = 0) -> list[Entry]:
    trunks: Sequence[Trunk | None] = trunks_of(model, tokens, cache_gb) or []
    prompts, replies = (side.split(side.ids) for side in (tokens.prompts, tokens.replies))
    rows = zip(prompts, replies, trunks or [None] * len(tokens), strict=True)
    return [Entry(*row, imitation=imitation) for row in rows]


def packer_of(entries: Sequence[Entry], room: Room) -> Packer:
    return room.packer([entry.prompt for entry in entries], [entry.reply for entry in entries])


def in_groups(batches: list[np.ndarray], size: int) -> list[list[np.ndarray]]:
    """The batches of each update. A size of 0 makes one update of them all."""
    size = size or len(batches)
    return [batches[first : first + size] for first in range(0, len(batches), size)]


def settling(updates: Sequence[Update]) -> list[Update]:
    """Over the second half of them, the weights' step size falls in a line toward 0."""
    shares = np.minimum(2 * np.arange(len(updates), 0, -1) / len(updates), 1).tolist()
    return [
        update._replace(rates=update.rates._replace(weight=share * update.rates.weight))
        for update, share in zip(updates, shares, strict=True)
    ]
