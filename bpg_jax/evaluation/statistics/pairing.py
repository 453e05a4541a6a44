"""Which feedback on two bots' replies can be set side by side, prompt for prompt."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.ratings import on_main_scale
from bpg_jax.data.records import Record
from bpg_jax.data.table import COMPARISON, RATING, Table


class Votes(NamedTuple):
    """Each rating of a reply or, as 1, 0.5 or 0, its share of a choice between the two bots."""

    values: np.ndarray
    replies: np.ndarray  # Counting through the baseline's records and on through the candidate's.
    is_new: np.ndarray  # Whether the reply is the candidate's.
    prompts: np.ndarray
    rows: np.ndarray  # In the table.
    weights: np.ndarray  # The rater's, from 0 to 1.

    def only(self, kept: np.ndarray) -> "Votes":
        return Votes(*(part[kept] for part in self))

    def paired(self) -> "Votes":
        """Those that count, on prompts that have both bots' votes. Prompts are numbered anew."""
        votes = self.only(self.weights > 0)
        share = np.bincount(votes.prompts, votes.is_new)[votes.prompts]
        votes = votes.only((share > 0) & (share < np.bincount(votes.prompts)[votes.prompts]))
        return votes._replace(prompts=np.unique(votes.prompts, return_inverse=True)[1])

    @property
    def pairs(self) -> int:
        return len(np.unique(self.prompts))

    @property
    def sides(self) -> np.ndarray:
        """A number for each bot on each prompt."""
        return 2 * self.prompts + self.is_new

    def side_means(self, values: np.ndarray) -> np.ndarray:
        """[2, pairs]: the baseline's, then the candidate's."""
        totals = np.bincount(self.sides, self.weights * values)
        return (totals / np.bincount(self.sides, self.weights)).reshape(-1, 2).T

    @property
    def pair_weights(self) -> np.ndarray:
        """Every prompt counts alike, unless only doubtful raters saw one of its replies."""
        return np.bincount(self.sides, self.weights).reshape(-1, 2).min(axis=1).clip(max=1)


def prompt_pairs(old: Sequence[Record], new: Sequence[Record]) -> np.ndarray:
    """A number for each record of `old` and then `new`, equal where they answer one prompt.

    Conversations' names tell equal prompts apart, unless the two files name them differently.
    """

    def numbered(named: bool) -> np.ndarray:
        numbers: dict[object, int] = {}
        keys = ((x.conversation if named else None, x.prompt) for x in (*old, *new))
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)

    def shared(numbers: np.ndarray) -> int:
        return len(np.intersect1d(numbers[: len(old)], numbers[len(old) :]))

    return max(map(numbered, (True, False)), key=shared)


def fairest_votes(table: Table, prompts: np.ndarray, first_new: int) -> Votes:
    """People's if they judged both bots, else a model's; ratings or choices, whichever pair more.

    Only where neither judged both are people's ratings set beside a model's.
    """
    rows, replies, shares = table.cells
    is_new, is_choice = replies >= first_new, table.kinds[rows] == COMPARISON
    is_across = np.abs(np.bincount(rows, shares * is_new))[rows] > 1e-9
    values = on_main_scale(table)[rows]
    values = np.where(is_choice, (1 + np.sign(shares) * values) / 2, values)
    every = Votes(values, replies, is_new, prompts[replies], rows, np.ones(len(rows)))
    by_model, kinds = table.by_model[rows], (table.kinds[rows] == RATING, is_choice & is_across)
    for who in (~by_model, by_model, True):
        votes = max((every.only(who & kind).paired() for kind in kinds), key=lambda x: x.pairs)
        if votes.pairs:
            break
    return votes
