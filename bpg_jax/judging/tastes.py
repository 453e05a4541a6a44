"""What goes with a higher or a lower rating, in terms that a person can check."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bpg_jax.data.records import Record
from bpg_jax.data.scales import deviation
from bpg_jax.data.words import words
from bpg_jax.judging.description import Description
from bpg_jax.judging.measurements import MEASUREMENTS

_TRAITS = {
    "length": "being longer",
    "finished": "being finished",
    "mean log-prob": "being what the model would say",
    "repeated pairs": "repeating itself",
    "covers the turn": "taking up the last turn's words",
}
_COMMON_WORDS, _FEWEST_USES = 400, 10
_CLEAR = 3.0  # Standard errors.


class Evidence(NamedTuple):
    worth: np.ndarray  # Of each reply, as foretold from other conversations, in `unit`s.
    unit: float
    weights: sparse.csr_array  # [observations, replies]
    actual: np.ndarray  # [observations]

    def bears_out(self, effect: float, having: np.ndarray) -> bool:
        """Whether the feedback itself clearly leans the same way."""
        lean = standard(self.weights @ having) @ standard(self.actual) / np.sqrt(len(self.actual))
        return bool(lean * np.sign(effect) >= _CLEAR)


def word_effects(records: Sequence[Record], evidence: Evidence) -> dict[str, float]:
    """A ridge regression on common words, so that a word gets no credit for its neighbours."""
    used = [dict.fromkeys(words(record.completion or "")) for record in records]
    counts = collections.Counter(word for reply in used for word in reply)
    common = [word for word, n in counts.most_common(_COMMON_WORDS) if n >= _FEWEST_USES]
    if not common:
        return {}
    columns = {word: column for column, word in enumerate(common)}
    cells = [(row, columns[x]) for row, reply in enumerate(used) for x in reply if x in columns]
    uses = sparse.csc_array((np.ones(len(cells)), np.transpose(cells)), (len(used), len(common)))
    totals = uses.sum(axis=0)
    gram = (uses.T @ uses).toarray() - np.outer(totals, totals) / len(used)
    moment = uses.T @ (evidence.worth - evidence.worth.mean())
    effects = np.linalg.solve(gram + _FEWEST_USES * np.eye(len(common)), moment)
    return {
        word: float(evidence.unit * effects[column])
        for word, column in columns.items()
        if evidence.bears_out(effects[column], uses[:, [column]].toarray().ravel())
    }


def trait_effects(replies: Description, evidence: Evidence) -> dict[str, float]:
    effects = {}
    for name, label in _TRAITS.items():
        values = replies.parts["measurements"][:, MEASUREMENTS.index(name)]
        if (more := values > values.mean()).any() and not more.all():
            effect = float(evidence.worth[more].mean() - evidence.worth[~more].mean())
            if evidence.bears_out(effect, more.astype(float)):
                effects[label] = evidence.unit * effect
    return effects


def standard(values: np.ndarray) -> np.ndarray:
    spread = deviation(values)
    return (values - values.mean()) / spread if spread else np.zeros(len(values))
