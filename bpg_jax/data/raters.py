"""How much each rater's word counts, and who is reversed, constant or random.

A rater is taken to be sound, random or reversed, so that their correlation with the others is
about +r, 0 or -r, where r is what is usual on this panel. Their weight is the chance that they are
sound less the chance that they are reversed, which is what their word is worth on average.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bpg_jax.data.agreement import Correlations, Panel, Wording
from bpg_jax.data.feedback import with_feedback
from bpg_jax.data.fields.numbers import folded
from bpg_jax.data.notes import counted, shown
from bpg_jax.data.ratings import by_measure, same_replies
from bpg_jax.data.records import Record
from bpg_jax.data.table import COMPARISON, CORRECTION, Table, table_of
from bpg_jax.errors import UserError

ENOUGH = 15  # Ratings, to say anything about a rater.
NO_PATTERN = (
    "Each rater always gives one rating, so the ratings show no pattern in the replies. Have each "
    "rater see both good and bad replies, or check --rater_column."
)
_SIGNS = np.array([1, 0, -1])  # Sound, random, reversed.
_PRIOR = np.array([0.9, 0.05, 0.05])
_SURE = 0.95  # The chance of a fault at which a rater is named.
_FALSE_ALARM = 0.005  # The chance of calling anyone constant, if all are sound.
# What is usual before any rating is seen, as Fisher's z, and how many judgements that is worth.
_ON_REPLIES, _ON_WORDS, _USUAL_WORTH = 0.5, 0.1, 20
_VARIETY = 0.2  # How far sound raters lie from what is usual, as a share of it.
_PASSES = 16
_FAULTS = {
    "reversed": "seems to have the scale reversed",
    "constant": "gives every reply the same rating",
    "random": "seems to rate at random",
}


@dataclasses.dataclass(frozen=True)
class RaterReport:
    name: str
    ratings: int  # Comparisons included.
    mean: float | None  # Of their ratings on the main scale.
    shared: int  # Of `ratings`, how many are of replies that someone else rated too.
    agreement: float | None  # The correlation with the others.
    fault: str | None  # "reversed", "constant" or "random"
    weight: float = 1.0  # From 0 to 1.

    @property
    def warning(self) -> str:
        figure = "" if self.agreement is None else f", agreement {self.agreement:.2f}"
        return (
            f"The rater {shown(self.name)} {_FAULTS[self.fault or '']} "
            f"({counted(self.ratings, 'rating')}{figure}), and is given no weight."
        )


def assess(
    table: Table, wording: Wording | None = None, replies: np.ndarray | None = None
) -> list[RaterReport]:
    """A report for each of `table.rater_names`, from the rows `on_criterion`.

    `replies` maps the table's replies to those that count as one.
    """
    if not table.rater_names:
        return []
    table = table.only(table.on_criterion & (table.kinds != CORRECTION))
    if not len(table):
        return [RaterReport(name, 0, None, 0, None, None) for name in table.rater_names]
    panel, is_constant = Panel(table, wording, replies), _constant(table)
    chances = _chances(panel, is_constant)
    sizes = np.bincount(table.raters + 1, minlength=panel.count + 1)[1:]
    is_faulty = is_constant | ((chances[:, 0] <= 1 - _SURE) & (sizes >= ENOUGH))
    faults = np.where(chances[:, 2] > chances[:, 1], "reversed", "random")
    faults = np.where(is_constant, "constant", faults)
    weights = np.where(is_faulty, 0, np.clip(_trust(chances), 0, 1))
    direct, worded = panel.on_replies(weights), panel.on_words(weights)
    agreement = np.where(direct.sizes >= ENOUGH, direct.values, worded.values)
    is_known = np.maximum(direct.sizes, worded.sizes) >= ENOUGH
    is_main = (table.measures == table.main) & (table.kinds < COMPARISON)
    totals, counts = (
        np.bincount(table.raters + 1, x * is_main, panel.count + 1)[1:] for x in (table.values, 1)
    )
    return [
        RaterReport(
            name,
            int(sizes[i]),
            float(totals[i] / counts[i]) if counts[i] else None,
            int(panel.shared[i]),
            float(agreement[i]) if is_known[i] else None,
            str(faults[i]) if is_faulty[i] else None,
            float(weights[i]),
        )
        for i, name in enumerate(table.rater_names)
    ]


def _trust(chances: np.ndarray) -> np.ndarray:
    """1 for a rater of whom nothing bad is known, 0 for a random one, -1 for a reversed one."""
    return np.clip(chances @ _SIGNS / (_PRIOR @ _SIGNS), -1, 1)


def _chances(panel: Panel, is_constant: np.ndarray) -> np.ndarray:
    """[raters, 3]: that each is sound, random or reversed.

    A reversed rater drags down everyone's agreement. So trust is revised a few raters at a time,
    the most surprising first, and the rest are measured again.
    """
    trust, prior = 1.0 * ~is_constant, np.tile(_PRIOR, (panel.count, 1))
    for _ in range(_PASSES):
        direct, worded = panel.on_replies(trust), panel.on_words(trust)
        evidence = _log_likelihoods(direct, trust, _ON_REPLIES) * panel.has_witnesses[:, None]
        if np.count_nonzero(worded.sizes) > 2:
            evidence += _log_likelihoods(worded, trust, _ON_WORDS)
        chances = prior * np.exp(evidence - evidence.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        change = np.where(is_constant, 0, _trust(chances) - trust)
        if np.abs(change).max() < 0.05:
            break
        # Where several would be turned right round, the one with most against them goes first.
        surprise = np.abs(change) + 1e-6 * np.ptp(evidence, axis=1) * (np.abs(change) >= 0.05)
        first = np.argsort(-surprise, kind="stable")[: 1 + panel.count // 8]
        trust[first] += change[first]
    # With as many on one side as on the other, or nobody sound, nothing shows who is at fault.
    is_known = evidence.any(axis=1)
    is_split = (trust[is_known] < -0.5).sum() >= (trust[is_known] > 0.5).sum()
    return prior if is_split else chances


def _log_likelihoods(found: Correlations, trust: np.ndarray, expected: float) -> np.ndarray:
    """[raters, 3], and 0 for a rater with no correlation."""
    fisher, sizes = np.arctanh(np.clip(found.values, -0.95, 0.95)), np.maximum(found.sizes - 3, 0)
    # By size, whatever its sign and less what chance gives: the signs are what is in doubt.
    strength = np.sqrt(np.maximum(fisher**2 - 1 / np.maximum(sizes, 1), 0))
    counts = sizes * np.abs(trust) / 2  # Each judgement is met from both sides.
    usual = (counts @ strength + _USUAL_WORTH * expected) / (counts.sum() + _USUAL_WORTH)
    spreads = _VARIETY * usual * np.array([1, 0.2, 1])
    variances = 1 / np.maximum(sizes, 1)[:, None] + spreads**2
    logs = -((fisher[:, None] - usual * _SIGNS) ** 2 / variances + np.log(variances)) / 2
    return logs * (sizes > 0)[:, None]


def _flat_runs(table: Table) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each measure of ratings: its values, and each rater's count and one rating, or NaN."""
    found, count = [], len(table.rater_names) + 1
    for rows in by_measure(table).values():
        if table.kinds[rows[0]] < COMPARISON:
            who, values, one = table.raters[rows] + 1, table.values[rows], np.zeros(count)
            one[who] = values
            one[np.bincount(who, values != one[who], count) > 0] = np.nan
            found.append((values, np.bincount(who, minlength=count), one))
    return found


def _constant(table: Table) -> np.ndarray:
    """Who never varies, where the others' ratings make that too unlikely to be chance."""
    count = len(table.rater_names)
    log_chances, varies = np.zeros(count + 1), np.zeros(count + 1, bool)
    for values, sizes, one in _flat_runs(table):
        ordered = np.sort(values)
        same = np.searchsorted(ordered, one, "right") - np.searchsorted(ordered, one) - sizes
        usual = (np.maximum(same, 0) + 1) / (len(values) - sizes + 1)
        log_chances += sizes * np.log(usual) * (sizes >= ENOUGH)
        varies |= np.isnan(one)
    varies |= np.bincount(table.raters + 1, table.kinds == COMPARISON, count + 1) > 0
    return (~varies & (log_chances < np.log(_FALSE_ALARM / count)))[1:]


def has_no_pattern(table: Table) -> bool:
    """Whether the ratings vary, but only from rater to rater, each of whom gave several."""
    table = table.only(table.on_criterion)
    if not len(table) or (table.kinds >= COMPARISON).any() or not np.ptp(table.values):
        return False
    is_flat = not any(np.isnan(one).any() for _, _, one in _flat_runs(table))
    return is_flat and len(table) >= 5 * len(np.unique(table.raters))


def reports_on(records: Sequence[Record], table: Table | None = None) -> list[RaterReport]:
    """`table`, if at hand, is `table_of(records)` or some of its rows."""
    table = table_of(records) if table is None else table
    return assess(table, Wording.of(records), same_replies(records)) if table.rater_names else []


def row_weights(table: Table, reports: Sequence[RaterReport]) -> np.ndarray:
    """An unnamed rater counts in full, and so does a correction, which has no scale to reverse."""
    weights = np.array([*(report.weight for report in reports), 1.0])[table.raters]
    return np.where(table.kinds == CORRECTION, 1.0, weights)


def rater_weights(records: Sequence[Record], table: Table | None = None) -> np.ndarray:
    """From 0 to 1, for each row of the table."""
    table = table_of(records) if table is None else table
    return row_weights(table, reports_on(records, table))


def without_faulty_raters(records: Sequence[Record]) -> tuple[list[Record], list[str]]:
    """The same records, and a warning about each such rater.

    A record is left with no feedback if none remains on the criterion that is learned.
    """
    table = table_of(records)
    if has_no_pattern(table):
        raise UserError(NO_PATTERN)
    faulty = [report for report in reports_on(records, table) if report.fault]
    names, criteria = {folded(report.name) for report in faulty}, (None, table.criterion)

    def cleaned(record: Record) -> Record:
        kept = [
            x
            for x in record.feedback
            if x.kind == "correction" or folded(x.rater or "") not in names
        ]
        is_about_worth = any(x.criterion in criteria for x in kept)
        return with_feedback(record, kept if is_about_worth else ())

    return list(map(cleaned, records)), [
        *filter(None, [table.unmatched]),
        *(x.warning for x in faulty),
    ]
