"""Replies of known worth, with no model behind them."""

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Feedback, Message, Record
from bpg_jax.inference.readings import Readings
from bpg_jax.judging.fitting import fit_judge


class Replies:
    """Random replies, and their worth: token 0 earns a point and token 1 loses one."""

    def __init__(self, count, seed, copies=1):
        self.chance = chance = np.random.default_rng(seed)
        ids = [chance.choice(12, chance.integers(2, 7), replace=False) for _ in range(count)]
        rows = np.arange(count).repeat(copies)
        self.ids, self.prompts = [ids[row] for row in rows], list(rows[:, None] + count * seed)
        self.states = chance.normal(size=(count, 4, 4)).astype(np.float32)[rows]
        self.worth = self.has(0) - self.has(1)

    def has(self, token):
        return np.array([float(token in ids) for ids in self.ids])

    def noise(self, size=0.7):
        return self.chance.normal(0, size, len(self.ids))

    def parts(self, columns=(), conversations=None):
        """Each column has a Feedback, or None, for each reply."""
        names = range(len(self.ids)) if conversations is None else conversations
        records = [
            Record(
                prompt=(Message("user", f"hi {name}"),),
                completion=" ".join(f"w{token}" for token in ids),
                feedback=tuple(filter(None, feedback)),
                conversation=f"{name}",
            )
            for ids, name, *feedback in zip(self.ids, names, *columns, strict=True)
        ]
        readings = Readings([-np.ones(len(ids)) for ids in self.ids], self.states)
        return Examples(records, self.prompts, self.ids), readings

    def judge(self, *columns, conversations=None, **settings):
        return fit_judge(*self.parts(columns, conversations), **settings)

    def seen_by(self, judge):
        return judge.describe(*self.parts())

    def error_of(self, judge):
        return np.std(judge.worth(self.seen_by(judge)) - self.worth)


def ratings(values, where=True, **labels):
    kept = np.broadcast_to(where, len(values))
    return [Feedback(float(x), **labels) if k else None for x, k in zip(values, kept, strict=True)]


def comparisons(values, tie=0.0):
    """Between each even reply and the next."""
    leads = values - values.reshape(-1, 2)[:, ::-1].ravel()
    places = 1.5 - np.sign(leads) * (np.abs(leads) > tie) / 2
    return [Feedback(x, f"pair {row // 2}", "comparison") for row, x in enumerate(places)]
