"""How each rater agrees with the others, and who is reversed, constant or random.

A rating is set against the others' ratings of the same reply. A rater who shares too few replies is
set against what the others gave to replies with the same words.
"""

import dataclasses
import math
import statistics
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.fields.numbers import folded
from bpg_jax.data.notes import counted, shown
from bpg_jax.data.ratings import COMPARISON, Ratings, adjusted, single_ratings
from bpg_jax.data.records import Record

ENOUGH = 15  # Ratings, to say anything about a rater.
_FALSE_ALARM = 0.005  # The chance of naming anyone, if all are sound.
_SLOTS, _MOST_TEXTS, _WORD_PRIOR = 2**16, 20_000, 10
_FAULTS = {
    "reversed": "seems to have the scale reversed",
    "constant": "gives every reply the same rating",
    "random": "seems to rate at random",
}


@dataclasses.dataclass(frozen=True)
class RaterReport:
    name: str
    ratings: int
    mean: float
    shared: int  # Of those, how many are of replies that someone else rated too.
    agreement: float | None  # The correlation with the others.
    fault: str | None  # "reversed", "constant" or "random"

    @property
    def warning(self) -> str:
        figure = "" if self.agreement is None else f", agreement {self.agreement:.2f}"
        return (
            f"The rater {shown(self.name)} {_FAULTS[self.fault or '']} "
            f"({counted(self.ratings, 'rating')}{figure}). Training gives them no weight, unless "
            "you pass --noweigh_raters."
        )


class Wording:
    """The hashed words of the first replies that named raters rated."""

    def __init__(self) -> None:
        self.slots: dict[int, list[int]] = {}

    def add(self, reply: int, record: Record) -> None:
        if record.raters and len(self.slots) < _MOST_TEXTS:
            words = set((record.completion or "")[:2000].lower().split())
            self.slots[reply] = sorted(zlib.crc32(word.encode()) % _SLOTS for word in words)


class _Agreement(NamedTuple):
    correlation: np.ndarray  # For each rater.
    error: np.ndarray  # Of its Fisher transform; infinite where too little is known.
    shared: np.ndarray


def assess(ratings: Ratings, wording: Wording | None = None) -> list[RaterReport]:
    """One report for each named rater, in the order of their first ratings."""
    values = adjusted(ratings, centre_raters=False)
    named = ratings.is_distinct & (ratings.raters >= 0)
    if not named.any():
        return []
    # One side of a comparison says it all. Either may be taken, but not always the winner's.
    leaders = ratings.leaders
    lasts = np.zeros(len(values), int)
    lasts[leaders] = np.arange(len(values))
    takes_last = (ratings.kinds == COMPARISON) & (
        np.random.default_rng(0).random(len(values)) < 0.5
    )[leaders]
    counts_once = np.where(takes_last, lasts[leaders], leaders) == np.arange(len(values))
    who, count = ratings.raters[named], len(ratings.names)
    sizes, given = np.bincount(who, minlength=count), ratings.values[named]
    means = np.bincount(who, given, count) / np.maximum(sizes, 1)
    faults: list[str | None] = [None] * count
    levels, uses = np.unique(given, return_counts=True)
    is_flat = np.bincount(who, np.abs(given - means[who]) > 1e-9, count) == 0
    for rater in np.flatnonzero(is_flat & (sizes >= ENOUGH)):
        # How likely that is, going by how often the others give the same rating.
        same = uses[np.abs(levels - means[rater]).argmin()] - sizes[rater]
        usual = (same + 1) / (len(given) - sizes[rater] + 1)
        faults[rater] = "constant" if usual ** sizes[rater] < _FALSE_ALARM / count else None

    # A reversed rater drags down everyone's agreement, so it is measured again without them.
    for _ in range(2):
        is_sound = np.array([fault is None for fault in faults])
        found = _agreement(ratings, values, counts_once, named, is_sound, wording)
        faults = [
            old if old == "constant" else new
            for old, new in zip(faults, _faults(found), strict=True)
        ]
    is_known = np.isfinite(found.error) & ~is_flat
    return [
        RaterReport(
            name,
            int(sizes[i]),
            float(means[i]),
            int(found.shared[i]),
            float(found.correlation[i]) if is_known[i] else None,
            faults[i],
        )
        for i, name in enumerate(ratings.names)
    ]


def _agreement(
    ratings: Ratings,
    values: np.ndarray,
    counted_rows: np.ndarray,
    named: np.ndarray,
    is_sound: np.ndarray,
    wording: Wording | None,
) -> _Agreement:
    who, replies, count = ratings.raters[named], ratings.replies[named], len(is_sound)
    counts_once, values = counted_rows[named], values[named]
    values = (
        values
        - (np.bincount(who, values, count) / np.maximum(np.bincount(who, minlength=count), 1))[who]
    )
    totals, others = (
        _of_others(replies, who, x * is_sound[who]) for x in (values, np.ones(len(who)))
    )
    expected, is_set = totals / np.maximum(others, 1), counts_once & (others > 0)
    shared = np.bincount(who, is_set, count)
    if wording and (alone := shared[who] < 2 * ENOUGH).any():
        by_words, has_words = _by_words(replies, who, values * is_sound[who], wording)
        alone &= np.bincount(who, has_words & counts_once, count)[who] > 4 * shared[who]
        expected, is_set = (
            np.where(alone, by_words, expected),
            np.where(alone, has_words & counts_once, is_set),
        )
    sizes = np.bincount(who, is_set, count)

    def centred(x: np.ndarray) -> np.ndarray:
        return is_set * (x - (np.bincount(who, x * is_set, count) / np.maximum(sizes, 1))[who])

    x, y = centred(values), centred(expected)
    spread = np.sqrt(np.bincount(who, x * x, count) * np.bincount(who, y * y, count))
    is_known = (sizes >= ENOUGH) & (spread > 1e-12)
    correlation = np.bincount(who, x * y, count) / np.where(is_known, spread, np.inf)
    return _Agreement(
        correlation, np.where(is_known, 1 / np.sqrt(np.maximum(sizes - 3, 1)), np.inf), shared
    )


def _of_others(keys: np.ndarray, who: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum of the other raters' values that have its key."""
    own = np.unique(keys * (who.max(initial=0) + 1) + who, return_inverse=True)[1]
    return np.bincount(keys, values)[keys] - np.bincount(own, values)[own]


def _by_words(
    replies: np.ndarray, who: np.ndarray, values: np.ndarray, wording: Wording
) -> tuple[np.ndarray, np.ndarray]:
    """The sum, over a reply's words, of the others' mean rating of replies with that word."""
    rows = np.flatnonzero(np.isin(replies, list(wording.slots)))[:_MOST_TEXTS]
    lists = [wording.slots[reply] for reply in replies[rows]]
    slots = np.array([slot for words in lists for slot in words], int)
    rows = np.repeat(rows, [len(words) for words in lists])
    totals, uses = (_of_others(slots, who[rows], x) for x in (values[rows], np.ones(len(rows))))
    effects = np.bincount(rows, totals / (uses + _WORD_PRIOR), len(who))
    return effects, np.bincount(rows, minlength=len(who)) > 0


def _faults(found: _Agreement) -> list[str | None]:
    """Of two who disagree, either may be the wrong one. So it takes two others who agree."""
    fisher, known = np.arctanh(np.clip(found.correlation, -0.999, 0.999)), np.isfinite(found.error)
    faults: list[str | None] = [None] * len(fisher)
    if known.sum() < 3:
        return faults
    bar = statistics.NormalDist().inv_cdf(1 - _FALSE_ALARM / known.sum())
    typical = float(np.median(fisher[known]))
    typical_error = 1.25 * float(np.median(found.error[known])) / math.sqrt(known.sum())
    for rater in np.flatnonzero(known):
        own, error = fisher[rater], found.error[rater]
        is_apart = typical - own > bar * math.hypot(error, typical_error)
        if is_apart and own < -2.5 * error:
            faults[rater] = "reversed"
        elif is_apart and own < min(2.5 * error, typical / 3):
            faults[rater] = "random"
    return faults


def without_faulty_raters(records: Sequence[Record]) -> tuple[list[Record], list[str]]:
    """The same records, some perhaps left with no rating, and a warning about each such rater."""
    wording = Wording()
    for reply, record in enumerate(records):
        wording.add(reply, record)
    faulty = [x for x in assess(single_ratings(enumerate(records)), wording) if x.fault]
    names = {folded(report.name) for report in faulty}

    def cleaned(record: Record) -> Record:
        kept = [i for i, name in enumerate(record.raters) if folded(name or "") not in names]
        if len(kept) == len(record.raters):
            return record
        parts = {name: getattr(record, name) for name in ("ratings", "raters", "groups")}
        changes = {
            name: tuple(part[i] for i in kept) if part else () for name, part in parts.items()
        }
        return dataclasses.replace(record, **changes)  # type: ignore[arg-type]

    return [cleaned(record) for record in records], [report.warning for report in faulty]
