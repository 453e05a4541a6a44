"""Why two bots' ratings can give no verdict, however far apart they are."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from bpg_jax.data.notes import shown
from bpg_jax.data.raters import ENOUGH, RaterReport
from bpg_jax.data.ratings import same_replies
from bpg_jax.data.records import Record
from bpg_jax.data.scales import unit_of
from bpg_jax.data.table import Table
from bpg_jax.evaluation.statistics.paired import MIN_DIFFERING, paired_comparison
from bpg_jax.evaluation.statistics.pairing import Votes
from bpg_jax.evaluation.statistics.verdict import Verdict

_MOST_EXPOSURE = 2 / 15  # As with 15 raters for each bot, none of whom saw the other.
_CLEARLY = 0.025  # One-sided.
_TOGETHER = "Have the same raters rate both, as `bpg collect` and `bpg rate` do."


def yardsticks(table: Table, votes: Votes) -> np.ndarray:
    """For each vote, a number that is equal where the rater, the measure and the rubric are."""
    parts = [table.raters[votes.rows], table.measures[votes.rows], _rubrics(table, votes)]
    return np.unique(parts, axis=1, return_inverse=True)[1].ravel()


def _rubrics(table: Table, votes: Votes) -> np.ndarray:
    """All 0 unless every vote has one: a file that names none may have had the other's."""
    numbers: dict[str | None, int] = {None: 0}
    named = np.array([numbers.setdefault(x.rubric, len(numbers)) for x in table.label_list])
    found = named[table.labels[votes.rows]]
    return found * found.all()


def confounding(table: Table, votes: Votes, exposure: float, *, blind: bool) -> str | None:
    """A sentence, if the bot cannot be told apart from the way in which it was rated."""

    def is_apart(numbers: np.ndarray) -> bool:
        return not np.intersect1d(numbers[votes.is_new], numbers[~votes.is_new]).size

    if is_apart(table.by_model[votes.rows]):
        return f"People rated one bot and a model the other, and they may differ. {_TOGETHER}"
    if is_apart(table.measures[votes.rows]):
        return (
            "The two bots were rated on different scales or criteria. If the scale was the same, "
            f"give it with --rating_scale. {_TOGETHER}"
        )
    if is_apart(_rubrics(table, votes)):
        return (
            f"The two bots were rated under different rubrics, which may be the cause. {_TOGETHER}"
        )
    # In a blind test, chance decided who saw which bot, so enough raters even out.
    is_disjoint = is_apart(yardsticks(table, votes))
    if exposure > _MOST_EXPOSURE or (is_disjoint and not blind):
        who = "No rater" if is_disjoint else "Too few raters"
        return f"{who} rated both bots, so the difference may be between the raters. {_TOGETHER}"
    return None


def unnamed_difference(
    records: Sequence[Record], table: Table, votes: Votes, verdict: Verdict
) -> str | None:
    """A sentence, if no rater is named and replies that both bots gave get the same verdict."""
    # One text for every prompt stands in for replies that were withheld, and shows nothing.
    is_placeholder = len({record.completion for record in records}) == 1
    if verdict == "inconclusive" or is_placeholder or (table.raters[votes.rows] >= 0).any():
        return None
    same = votes._replace(prompts=same_replies(records)[votes.replies]).paired()
    if not same.pairs or paired_comparison(*same.side_means(same.values)).verdict != verdict:
        return None
    return (
        f"The very same replies are rated {'higher' if verdict == 'better' else 'lower'} in the "
        f"candidate's file, so the difference may be between the raters. {_TOGETHER}"
    )


def contradiction(
    table: Table, votes: Votes, reports: Sequence[RaterReport], difference: float
) -> str | None:
    """A sentence, if raters who still count say opposite things and no majority settles it."""
    judged = [x for x in reports if x.weight and x.agreement is not None and x.shared >= ENOUGH]
    bar = stats.norm.ppf(_CLEARLY)
    at_odds = [x.name for x in judged if (x.agreement or 0) * math.sqrt(x.shared - 1) < bar]
    if len(at_odds) > 1 and 2 * len(at_odds) > len(judged):
        return _contradicts(at_odds[0], at_odds[1], "on the replies that they share")
    leanings = _leanings(votes, table.raters[votes.rows] + 1) * (1 if difference >= 0 else -1)
    backers, dissenters = np.flatnonzero(leanings > 0), np.flatnonzero(leanings < 0)
    if len(dissenters) >= len(backers) > 0:
        names = ["(unnamed)", *table.rater_names]
        return _contradicts(names[backers[0]], names[dissenters[0]], "about which bot is better")
    return None


def _contradicts(one: str, other: str, about: str) -> str:
    return (
        f"The raters {shown(one)} and {shown(other)} contradict each other {about}. One may have "
        "the scale reversed: ask them, or have another rater rate replies that they rated."
    )


def _leanings(votes: Votes, who: np.ndarray) -> np.ndarray:
    """For each rater: 1 if their own pairs clearly favour the candidate, -1 the baseline, or 0."""
    count = who.max() + 1
    own = votes._replace(prompts=votes.prompts * count + who).paired()
    if not own.pairs:
        return np.zeros(count)
    raters = np.zeros(own.pairs, int)
    owners = np.zeros(votes.rows.max() + 1, int)
    owners[votes.rows] = who
    raters[own.prompts] = owners[own.rows]
    before, after = own.side_means(own.values / unit_of(own.values))
    gains = np.round(after - before, 12)
    sizes, differing, totals = (np.bincount(raters, x, count) for x in (None, gains != 0, gains))
    means = totals / np.maximum(sizes, 1)
    squares = np.bincount(raters, (gains - means[raters]) ** 2, count)
    errors = np.sqrt(squares / np.maximum(sizes * (sizes - 1), 1))
    is_clear = np.abs(means) > stats.t.isf(_CLEARLY, np.maximum(sizes - 1, 1)) * errors
    return np.sign(means) * is_clear * (differing >= MIN_DIFFERING)
