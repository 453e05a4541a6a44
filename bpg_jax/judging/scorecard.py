"""How a judge does on rated replies that it never saw, beside two rivals that need no model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from scipy.sparse.linalg import lsqr

from bpg_jax.data.grouping import assign_folds, conversation_ids
from bpg_jax.data.notes import counted
from bpg_jax.data.ratings import mean_ratings
from bpg_jax.data.records import Record
from bpg_jax.data.table import table_of
from bpg_jax.data.words import words
from bpg_jax.judging.measurements import WORD_SLOTS, word_rarity, word_slots
from bpg_jax.judging.tastes import standard

_PENALTIES = (0.1, 0.3, 1, 3, 10, 30)
_FOLDS, _RESAMPLES, _FEWEST_CONVERSATIONS = 5, 400, 10


class WordModel(NamedTuple):
    """Ridge regression on a reply's TF-IDF, with its penalty chosen by cross-validation."""

    rarity: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, records: Sequence[Record]) -> "WordModel | None":
        """None if no reply has one rating for its whole worth."""
        if table_of(records).undecided:
            return None
        _, records, ratings = _rated(records)
        rarity, targets = word_rarity(records), standard(ratings)
        used, bags = _bags(records, rarity)
        folds = assign_folds(conversation_ids(records), _FOLDS, 0)

        def solved(rows: np.ndarray, penalty: float) -> np.ndarray:
            return lsqr(bags[rows], targets[rows], damp=penalty**0.5, atol=1e-4, btol=1e-4)[0]

        def error(penalty: float) -> float:
            tests = (folds == fold for fold in np.unique(folds))
            return sum(np.square(bags[x] @ solved(~x, penalty) - targets[x]).sum() for x in tests)

        weights = np.zeros(WORD_SLOTS, np.float32)
        weights[used] = solved(folds >= 0, min(_PENALTIES, key=error))
        return cls(rarity, weights)

    def predict(self, records: Sequence[Record]) -> np.ndarray:
        used, bags = _bags(records, self.rarity)
        return bags @ self.weights[used]


class Interval(NamedTuple):
    value: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scorecard:
    """Spearman correlations with replies' mean ratings, with 95% intervals over conversations."""

    replies: int
    correlations: dict[str, Interval]  # Of the judge, and of each rival.
    leads: dict[str, Interval]  # The judge's, over each rival.

    def __str__(self) -> str:
        lines = [f"Rank correlation with the ratings of {counted(self.replies, 'reply')}:"]
        for name, (value, low, high) in self.correlations.items():
            lines.append(f"  {name:<7}{value:6.2f}  (95% interval {low:.2f} to {high:.2f})")
            if lead := self.leads.get(name):
                verdict = "ahead" if lead.low > 0 else "behind" if lead.high < 0 else None
                lines[-1] += f"; the judge is {verdict}" if verdict else "; no clear difference"
        return "\n".join(lines)


def scorecard(
    records: Sequence[Record], predicted: np.ndarray, rival: WordModel
) -> Scorecard | None:
    """None if too few of the records are rated. Length is scored in its better direction."""
    if not records or table_of(records).undecided:
        return None
    rows, records, ratings = _rated(records)
    conversations = conversation_ids(records)
    if len(set(conversations)) < _FEWEST_CONVERSATIONS or not standard(ratings).any():
        return None
    lengths = np.array([len(words(record.reply.text)) for record in records])
    lengths = lengths * (np.sign(_spearman(lengths, ratings)) or 1)
    scores = {"judge": predicted[rows], "length": lengths, "TF-IDF": rival.predict(records)}
    found = _resampled(scores, ratings, conversations)
    return Scorecard(
        replies=len(records),
        correlations={name: _interval(x) for name, x in found.items()},
        leads={name: _interval(found["judge"] - x) for name, x in found.items() if name != "judge"},
    )


def _resampled(
    scores: Mapping[str, np.ndarray], ratings: np.ndarray, conversations: np.ndarray
) -> dict[str, np.ndarray]:
    """Each score's correlation on the data, and then on each resample of whole conversations."""
    count, chance = conversations.max() + 1, np.random.default_rng(0)
    found: dict[str, list[float]] = {name: [] for name in scores}
    for draw in range(1 + _RESAMPLES):
        times = (
            chance.multinomial(count, np.full(count, 1 / count)) if draw else np.ones(count, int)
        )
        rows = np.repeat(np.arange(len(ratings)), times[conversations])
        for name, values in scores.items():
            found[name].append(_spearman(values[rows], ratings[rows]))
    return {name: np.array(values) for name, values in found.items()}


def _interval(values: np.ndarray) -> Interval:
    return Interval(float(values[0]), *np.quantile(values[1:], [0.025, 0.975]).tolist())


def _spearman(one: np.ndarray, other: np.ndarray) -> float:
    return float(standard(stats.rankdata(one)) @ standard(stats.rankdata(other)) / len(one))


def _rated(records: Sequence[Record]) -> tuple[np.ndarray, list[Record], np.ndarray]:
    ratings = mean_ratings(records, centre_raters=True)
    rows = np.flatnonzero(~np.isnan(ratings))
    return rows, [records[row] for row in rows.tolist()], ratings[rows]


def _bags(records: Sequence[Record], rarity: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """The word slots that are used, and a row of length 1 over them for each reply."""
    slots = [word_slots(record.reply.text) for record in records]
    used, columns = np.unique(np.concatenate(slots), return_inverse=True)
    ends = np.cumsum([0, *map(len, slots)])
    bags = sparse.csr_array((rarity[used][columns], columns, ends), (len(slots), len(used)), float)
    bags.sum_duplicates()
    norms = np.sqrt(bags.power(2).sum(axis=1))
    return used, sparse.csr_array(bags / np.maximum(norms, 1e-9)[:, None])
