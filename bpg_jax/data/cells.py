"""Which replies each judgement is about, and how much each counts in it."""

from typing import NamedTuple

import numpy as np


class Cells(NamedTuple):
    """A sparse matrix: how much each reply's worth counts in each row."""

    rows: np.ndarray
    replies: np.ndarray
    shares: np.ndarray


def means(parts: np.ndarray, groups: np.ndarray) -> Cells:
    """A part in no group (0) is a row, and a group's parts share one. Its first part names it."""
    leaders, is_turn = parts.copy(), groups[parts] != 0
    turns = parts[is_turn]
    _, firsts, members = np.unique(groups[turns], return_index=True, return_inverse=True)
    leaders[is_turn] = turns[firsts][members]
    return Cells(leaders, parts, 1 / np.bincount(leaders)[leaders])


def contrasts(
    sides: np.ndarray, places: np.ndarray, groups: np.ndarray
) -> tuple[Cells, np.ndarray, np.ndarray]:
    """Each place's replies less the next place's, and the first part on either side of each row."""
    sides = sides[np.lexsort((places[sides], groups[sides]))]
    opens = np.diff(groups[sides], prepend=0) != 0
    steps = opens | (np.diff(places[sides], prepend=0) != 0)
    comparisons = np.cumsum(opens) - 1
    is_tie = np.bincount(comparisons, steps)[comparisons] == 1
    steps |= is_tie & np.roll(opens, 1)  # A tie sets its first reply against the rest.
    levels, heads = np.cumsum(steps) - 1, sides[steps]
    has_above = ~opens[steps]
    has_below = np.append(has_above[1:], False)[: len(heads)]
    shares, ahead, behind = 1 / np.bincount(levels)[levels], has_below[levels], has_above[levels]
    cells = Cells(
        np.concatenate([heads[levels[ahead]], heads[levels[behind] - 1]]),
        np.concatenate([sides[ahead], sides[behind]]),
        np.concatenate([shares[ahead], -shares[behind]]),
    )
    return cells, heads[has_below], heads[has_above]
