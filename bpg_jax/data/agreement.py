"""How far each rater's word goes with the others', on the same replies or on replies worded alike.

Nothing here knows which bot wrote a reply, so weights made from it can favour none.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.ratings import by_measure, tamed
from bpg_jax.data.records import Record
from bpg_jax.data.scales import deviation
from bpg_jax.data.table import COMPARISON, CORRECTION, RATING, Table
from bpg_jax.data.words import words

_SLOTS, _MOST_TEXTS, _WORD_PRIOR = 2**16, 20_000, 10
_LONGEST = 2000  # Characters of a reply that are read.
_FEWEST = 5  # Judgements, for a correlation.
_PLENTY = 60  # Shared judgements, beside which words add nothing.


class Wording:
    """The hashed words of the first replies that named raters rated."""

    def __init__(self) -> None:
        self.slots: dict[int, list[int]] = {}

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Wording":
        wording = cls()
        for reply, record in enumerate(records):
            wording.add(reply, record)
        return wording

    def add(self, reply: int, record: Record) -> None:
        if len(self.slots) < _MOST_TEXTS and any(x.rater for x in record.feedback):
            found = set(words((record.completion or "")[:_LONGEST]))
            self.slots[reply] = sorted(
                zlib.crc32(x.encode(errors="replace")) % _SLOTS for x in found
            )


class Correlations(NamedTuple):
    """For each rater."""

    values: np.ndarray  # 0 where unknown.
    sizes: np.ndarray  # The judgements behind each, discounted by the trust in the others.


class _Others:
    """Sums, for each row, over the other raters' rows that have its key."""

    def __init__(self, keys: np.ndarray, who: np.ndarray) -> None:
        self._keys = keys
        self.own = np.unique(keys * (who.max(initial=0) + 1) + who, return_inverse=True)[1]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        every, own = np.bincount(self._keys, values), np.bincount(self.own, values)
        return every[self._keys] - own[self.own]


class Panel:
    """The named raters' judgements, each in standard units about its rater's own mean."""

    def __init__(
        self, table: Table, wording: Wording | None = None, replies: np.ndarray | None = None
    ) -> None:
        """`replies` maps the table's replies to those that count as one."""
        self.count = len(table.rater_names)
        table = table.only((table.raters >= 0) & (table.kinds != CORRECTION))
        self._who, self._is_choice = table.raters, table.kinds == COMPARISON
        first, second = table.replies, table.rivals
        if replies is not None:
            first, second = replies[first], np.where(self._is_choice, replies[second], -1)
        self._signs = np.where(self._is_choice & (first > second), -1, 1)  # Either may come first.
        self._scores = self._signs * _standardised(table)
        low, high = np.minimum(first, second) + 1, np.maximum(first, second)
        pairs = (low * (high.max(initial=0) + 1) + high) * CORRECTION + table.kinds
        items = np.unique(pairs, return_inverse=True)[1]
        self._on_item = _Others(items, self._who)
        self._is_shared = self._on_item(np.ones(len(table))) > 0
        # Repeats of one judgement by one rater tell no more than the one.
        self._share = 1 / np.bincount(self._on_item.own)[self._on_item.own]
        self.shared = np.bincount(self._who, self._is_shared, self.count).astype(int)
        self.has_witnesses = _has_witnesses(items, self._who, self.count)
        self._words = self._word_cells(table, wording or Wording())
        self._on_word = _Others(self._words[1], self._who[self._words[0]])

    def on_replies(self, trust: np.ndarray) -> Correlations:
        """With the others' mean on the same replies. `trust` is -1 for a rater who is reversed."""
        weights = trust[self._who] * self._share
        support = self._on_item(np.abs(weights))
        expected = self._on_item(weights * self._scores) / np.maximum(support, 1)
        return self._correlated(expected, np.clip(support, 0, 1) * self._is_shared)

    def on_words(self, trust: np.ndarray) -> Correlations:
        """With the sum, over a reply's words, of the others' mean on replies with that word."""
        rows, _, signs = self._words
        weights = trust[self._who[rows]]
        totals = self._on_word(weights * signs * self._scores[rows])
        support = self._on_word(np.abs(weights))
        expected = np.bincount(rows, signs * totals / (support + _WORD_PRIOR), len(self._who))
        is_known = np.bincount(rows, support, len(self._who)) > 1e-9
        return self._correlated(expected, 1.0 * (is_known & ~self._is_shared))

    def _correlated(self, expected: np.ndarray, counts: np.ndarray) -> Correlations:
        counts, sides = counts * self._share, self._who * 2 + self._is_choice

        def total(x: np.ndarray) -> np.ndarray:
            return np.bincount(self._who, counts * x, self.count)

        def centred(x: np.ndarray) -> np.ndarray:
            """A choice is not: which reply comes first means nothing."""
            means = np.bincount(sides, counts * x) / np.maximum(np.bincount(sides, counts), 1e-9)
            return x - np.where(self._is_choice, 0, means[sides])

        x, y, sizes = centred(self._scores), centred(expected), total(np.ones(len(counts)))
        spread = np.sqrt(total(x * x) * total(y * y))
        is_known = (sizes >= _FEWEST) & (spread > 1e-9)
        return Correlations(total(x * y) / np.where(is_known, spread, np.inf), sizes * is_known)

    def _word_cells(self, table: Table, wording: Wording) -> tuple[np.ndarray, ...]:
        """A row, a word and a sign, for each word in each reply. A rival's words count against."""
        is_single = (table.kinds == RATING) | self._is_choice
        rows = np.flatnonzero(is_single & np.isin(table.replies, list(wording.slots)))
        cells: list[np.ndarray] = [np.zeros((3, 0), int)]
        if (self.shared[self._who[rows]] >= _PLENTY).all():
            rows = rows[:0]
        rows = rows[:_MOST_TEXTS]
        for replies, sign in ((table.replies, 1), (table.rivals, -1)):
            lists = [wording.slots.get(reply, ()) for reply in replies[rows].tolist()]
            own = np.repeat(rows, list(map(len, lists)))
            slots = np.array([slot for found in lists for slot in found], int)
            cells.append(np.stack([own, slots, sign * self._signs[own]]))
        return tuple(np.concatenate(cells, axis=1))


def _standardised(table: Table) -> np.ndarray:
    values = tamed(table)
    for rows in by_measure(table).values():
        if table.kinds[rows[0]] < COMPARISON:
            who, own = table.raters[rows], values[rows] / (deviation(values[rows]) or np.inf)
            values[rows] = own - np.bincount(who, own)[who] / np.bincount(who)[who]
    return values


def _has_witnesses(items: np.ndarray, who: np.ndarray, count: int) -> np.ndarray:
    """Whether shared replies link each rater to two others. Of just two, either may be wrong."""
    order = np.lexsort((who, items))
    one, other = who[order[:-1]], who[order[1:]]
    is_link = (np.diff(items[order]) == 0) & (one != other)
    one, other = np.divmod(np.unique(one[is_link] * count + other[is_link]), max(count, 1))
    one, other = np.concatenate([one, other]), np.concatenate([other, one])
    partners = np.bincount(one, minlength=count)
    return (partners > 1) | (np.bincount(one, partners[other] > 1, count) > 0)
