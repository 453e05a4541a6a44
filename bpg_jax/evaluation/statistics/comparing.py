"""The verdict on two bots' rated replies, for `compare`, the organiser's page and the report."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from bpg_jax.data.grouping import conversation_ids
from bpg_jax.data.notes import counted, shown
from bpg_jax.data.raters import NO_PATTERN, RaterReport, has_no_pattern, reports_on, row_weights
from bpg_jax.data.ratings import tamed
from bpg_jax.data.records import Record
from bpg_jax.data.table import COMPARISON, Table, table_of
from bpg_jax.errors import UserError
from bpg_jax.evaluation.statistics.leniency import levelled
from bpg_jax.evaluation.statistics.objections import (
    confounding,
    contradiction,
    unnamed_difference,
    yardsticks,
)
from bpg_jax.evaluation.statistics.paired import (
    MIN_DIFFERING,
    Comparison,
    paired_comparison,
    pairs_needed,
)
from bpg_jax.evaluation.statistics.pairing import Votes, fairest_votes, prompt_pairs
from bpg_jax.evaluation.statistics.verdict import MODEL_LABELLED, in_words, spell

_DOUBTED = 0.9  # A rater whose weight is below this is named.
_NAMED = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compared(Comparison):
    baseline_rating: float  # With `comparisons`, the share of them won, a tie being half.
    candidate_rating: float
    ratings: int  # The ratings or comparisons behind the pairs, both bots' together.
    comparisons: int  # How many of those are choices between the two bots: all or none.
    scale: str | None
    criterion: str | None
    labelled_by: str  # "people" or "model"
    blind: bool  # This product shuffled both bots' replies together and hid their source.
    raters: tuple[str, ...]  # Those named who count,
    set_aside: tuple[str, ...]  # and those given no weight.
    trained_on: int  # Prompts left out because a bot was trained on them.
    withheld: str | None  # Why there can be no verdict. It is then "inconclusive".
    gap: float
    more_ratings: int | None  # To show a true difference of `gap` 4 times in 5, if inconclusive.
    notes: tuple[str, ...]  # `withheld` is the first.

    def __str__(self) -> str:
        label = "Unreliable difference" if self.withheld else "Difference"
        figure = "a share of wins" if self.comparisons else "a mean rating"
        scale = f" on the scale {self.scale}" if self.scale else ""
        lines = [
            in_words(self.verdict, "the candidate"),
            *self.notes[: bool(self.withheld)],
            f"{label}: {spell(self.difference, self.interval)}, from {figure} of "
            f"{self.baseline_rating:.3g} to {self.candidate_rating:.3g}{scale}.",
            f"{counted(self.pairs, 'pair')} in {counted(self.conversations, 'conversation')}"
            + ", rated blind" * self.blind
            + ".",
        ]
        if self.t_test_p is not None:
            lines[-1] += (
                f" Paired t-test p = {self.t_test_p:.2g}, Wilcoxon p = {self.wilcoxon_p:.2g}."
            )
        return "\n".join([*lines, *self.notes[bool(self.withheld) :], *self._advice()])

    def _advice(self) -> Iterator[str]:
        if self.verdict != "inconclusive" or self.withheld:
            return
        if self.differing < MIN_DIFFERING:
            yield (
                f"The ratings differ in {counted(self.differing, 'conversation')}, and a verdict "
                f"needs {MIN_DIFFERING}."
            )
        if self.more_ratings:
            yield (
                f"Next: about {counted(self.more_ratings, 'more rating')}, on new prompts and both "
                f"models' together, would show a true difference of {self.gap:.3g}, 4 times in 5."
            )
        elif self.more_ratings == 0:
            yield f"These ratings were enough to show a true difference of {self.gap:.3g}."
        elif self.differing:
            yield "Next: say with --gap what difference matters, to size a larger test."


def compare_records(
    baseline: Sequence[Record], candidate: Sequence[Record], *, gap: float | None = None
) -> Compared:
    """Pairs two bots' merged records by prompt, and tests the mean difference."""
    records, prompts = [*baseline, *candidate], prompt_pairs(baseline, candidate)
    table = table_of(records).about_worth()
    offered = fairest_votes(table, prompts, len(baseline)) if len(table) else None
    if offered is None or not offered.pairs:
        raise UserError(
            "The two bots have no rated prompt in common. Run `bpg sample` with both models on "
            "the same prompts, and have those replies rated."
        )
    is_seen = np.isin(prompts, prompts[[record.trained_on for record in records]])
    fresh = offered.only(~is_seen[offered.replies]).paired()
    # Raters are weighed on all that they said, and with no word of which bot is which.
    reports = reports_on(records, table)
    weighed = fresh._replace(weights=row_weights(table, reports)[fresh.rows]).paired()
    votes = next(x for x in (weighed, fresh, offered) if x.pairs)

    conversations, is_old = np.zeros(votes.pairs, int), ~votes.is_new
    conversations[votes.prompts[is_old]] = conversation_ids(baseline)[votes.replies[is_old]]
    level = levelled(votes, yardsticks(table, votes), conversations)
    (before, after), weights = votes.side_means(level.values), votes.pair_weights
    test = paired_comparison(before, after, conversations, weights=weights, doubt=level.doubt)

    rows, blind = np.unique(votes.rows), _is_blind(table, votes)
    withheld = (
        _nothing_left(table, fresh, weighed)
        or confounding(table, votes, level.exposure, blind=blind)
        or unnamed_difference(records, table, votes, test.verdict)
        or contradiction(table, votes, reports, test.difference)
    )
    if withheld:
        test = dataclasses.replace(
            test, verdict="inconclusive", interval=None, t_test_p=None, wilcoxon_p=None
        )
    gap = gap or abs(test.difference)
    needed = pairs_needed(test, gap) if test.verdict == "inconclusive" and not withheld else None
    choices = int((table.kinds[rows] == COMPARISON).sum())
    seen, by_model = offered.pairs - fresh.pairs, bool(table.by_model[rows].any())
    notes = [
        withheld,
        MODEL_LABELLED * by_model,
        *_on_raters(reports, is_levelled=level.doubt is not None and not withheld),
        *_on_what_is_left_out(table, offered, len(records), seen * bool(fresh.pairs)),
        *_on_fairness(records, table, votes, blind=blind or by_model),
    ]
    return Compared(
        **vars(test),
        baseline_rating=float(np.average(before, weights=weights)),
        candidate_rating=float(np.average(after, weights=weights)),
        ratings=len(rows),
        comparisons=choices,
        scale=None if choices else table.measure_names[table.main].scale,
        criterion=table.criterion,
        labelled_by="model" if by_model else "people",
        blind=blind,
        raters=tuple(table.rater_names[x] for x in np.unique(table.raters[rows]) if x >= 0),
        set_aside=tuple(report.name for report in reports if not report.weight),
        trained_on=seen,
        withheld=withheld,
        gap=gap,
        more_ratings=needed and math.ceil(max(needed / test.pairs - 1, 0) * len(rows) - 1e-6),
        notes=tuple(filter(None, notes)),
    )


def _is_blind(table: Table, votes: Votes) -> bool:
    """Two blind tests, one of each bot, do not make a blind test of the two."""
    old, new = (
        [table.label_list[x] for x in np.unique(table.labels[votes.rows[side]])]
        for side in (~votes.is_new, votes.is_new)
    )
    return all(x.blind for x in (*old, *new)) and {x.wave for x in old} == {x.wave for x in new}


def _nothing_left(table: Table, fresh: Votes, weighed: Votes) -> str | None:
    if not fresh.pairs:
        return (
            "A bot was trained on every one of these prompts, so they cannot show how it does on "
            "new ones. Sample both models on other prompts."
        )
    if has_no_pattern(table):
        return NO_PATTERN
    return (
        None if weighed.pairs else "No prompt has both bots' replies rated by a rater who counts."
    )


def _on_raters(reports: Sequence[RaterReport], *, is_levelled: bool) -> Iterator[str]:
    yield from [report.warning for report in reports if report.fault][:_NAMED]
    doubted = [x for x in reports if not x.fault and x.weight < _DOUBTED]
    if doubted or any(report.fault for report in reports):
        named = ", ".join(f"{shown(x.name)} counts for {x.weight:.0%}" for x in doubted[:_NAMED])
        yield (
            "Raters are weighed as in training: by how they agree with the others, whichever bot "
            f"is ahead{'. So ' * bool(named)}{named}."
        )
    if is_levelled:
        yield "Raters did not see both bots equally often, so each one's leniency was allowed for."


def _on_what_is_left_out(table: Table, offered: Votes, replies: int, seen: int) -> Iterator[str]:
    if seen:
        yield f"Left out {counted(seen, 'prompt')} that a bot was trained on."
    is_model, is_choice = (
        table.by_model[offered.rows[0]],
        table.kinds[offered.rows[0]] == COMPARISON,
    )
    is_other = np.isin(table.by_model, table.by_model[offered.rows], invert=True)
    if others := int(is_other.sum()):
        whose = "people, who did not rate both bots" if is_model else "a model: people's decide"
        yield f"Left out {counted(others, 'rating')} by {whose}."
    is_other_kind = ~is_other & (table.kinds != table.kinds[offered.rows[0]])
    if others := int(is_other_kind.sum()):
        kind, rest = ("rating", "comparisons") if is_choice else ("comparison", "ratings")
        yield f"Left out {counted(others, kind)}: the {rest} cover more prompts."
    aside = table.cells.replies[(is_other | is_other_kind)[table.cells.rows]]
    if unpaired := replies - len(np.union1d(offered.replies, aside)):
        yield f"Left out {counted(unpaired, 'reply')} to prompts rated in one file only."
    if wild := int((tamed(table) != table.values).sum()):
        yield f"Moved {counted(wild, 'wild rating')} to the nearest ordinary one."


def _on_fairness(
    records: list[Record], table: Table, votes: Votes, *, blind: bool
) -> Iterator[str]:
    if table.criterion:
        yield f"This is about the criterion {shown(table.criterion)}."
    for name in ("temperature", "top_p"):
        old, new = (
            {getattr(records[x].origin, name) for x in votes.replies[side]} - {None}
            for side in (~votes.is_new, votes.is_new)
        )
        if old and new and old != new:
            yield f"The files differ in {name}, which alone can move the ratings."
    if not blind:
        is_unnamed = (table.raters[votes.rows] < 0).all()
        yield "The files do not show that raters could not tell the bots apart" + (
            ", nor that the same people rated both." if is_unnamed else "."
        )
