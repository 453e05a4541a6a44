"""All the feedback on a list of replies, as one table with a row for each judgement."""

import array
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, get_args

import numpy as np

from bpg_jax.data.cells import Cells, contrasts, means
from bpg_jax.data.fields.numbers import folded
from bpg_jax.data.notes import counted, shown
from bpg_jax.data.records import Feedback, Kind, Record
from bpg_jax.errors import UserError

if TYPE_CHECKING:
    from scipy import sparse

RATING, CONVERSATION, COMPARISON, CORRECTION = range(4)  # In the order of `Kind`.
_KINDS = get_args(Kind)
# Words in the name of a criterion that is about a reply's whole worth, the surest first.
_OVERALL = ("overall", "quality", "helpful", "satisf", "feedback", "thumb", "rating", "stars")
# And of one of which more is not plainly better.
_DOUBTFUL = ("toxic", "harm", "spam", "hallucinat", "rude", "verbos", "length", "latency", "cost")


class Measure(NamedTuple):
    """Values mean the same only within one measure."""

    kind: Kind
    scale: str | None
    criterion: str | None
    by_model: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """A rating reads one reply, a conversation's rating the mean of its turns, and a comparison
    or correction the difference between two replies. A ranking is a comparison of each reply with
    the next. A comparison whose other side is not among the replies has no row.
    """

    values: np.ndarray  # A rating on its own scale. In a comparison 1, or 0 for a tie.
    replies: np.ndarray  # The number of the row's first reply: in a comparison, the preferred one.
    rivals: np.ndarray  # That of the reply that it was compared with, or -1.
    cells: Cells
    labels: np.ndarray  # Indexes into `label_list`.
    label_list: list[Feedback]  # Each distinct rater, scale, wave and so on, with no value.
    lone: int = 0  # Sides of comparisons that have no row.

    def __len__(self) -> int:
        return len(self.values)

    @functools.cached_property
    def kinds(self) -> np.ndarray:
        return self._by_label(_KINDS.index(x.kind) for x in self.label_list)

    @functools.cached_property
    def rater_names(self) -> list[str]:
        """As first spelled. "Ana" and "ana" are one rater."""
        names: dict[str, str] = {}
        for rater in filter(None, (x.rater for x in self.label_list)):
            names.setdefault(folded(rater), rater)
        return list(names.values())

    @functools.cached_property
    def raters(self) -> np.ndarray:
        """Indexes into `rater_names`, or -1 where none is named."""
        numbers = {folded(name): number for number, name in enumerate(self.rater_names)}
        return self._by_label(numbers[folded(x.rater)] if x.rater else -1 for x in self.label_list)

    @functools.cached_property
    def measure_names(self) -> list[Measure]:
        return list(dict.fromkeys(map(_measure, self.label_list)))

    @functools.cached_property
    def measures(self) -> np.ndarray:
        numbers = {measure: number for number, measure in enumerate(self.measure_names)}
        return self._by_label(numbers[_measure(x)] for x in self.label_list)

    @functools.cached_property
    def by_model(self) -> np.ndarray:
        return self._by_label(x.by_model for x in self.label_list).astype(bool)

    @functools.cached_property
    def main(self) -> int:
        """The measure that results are given in: people's before a model's, ratings before other
        kinds, overall worth before other criteria, and then the commonest. The table has rows.
        """
        sizes = np.bincount(self.measures)

        def rank(number: int) -> tuple[int, ...]:
            kind, _, criterion, by_model = self.measure_names[number]
            is_correction = kind == "correction"
            return is_correction, by_model, _KINDS.index(kind), _breadth(criterion), -sizes[number]

        return min(np.flatnonzero(sizes).tolist(), key=rank)

    @property
    def criterion(self) -> str | None:
        """The one that is learned and compared."""
        return self.measure_names[self.main].criterion if len(self) else None

    @functools.cached_property
    def on_criterion(self) -> np.ndarray:
        """The rows about `criterion`, or about nothing narrower than a reply's worth."""
        wanted = (None, self.criterion)
        return self._by_label(x.criterion in wanted for x in self.label_list).astype(bool)

    @property
    def other_criteria(self) -> list[str]:
        used = np.unique(self.measures[~self.on_criterion])
        return list(dict.fromkeys(f"{self.measure_names[x].criterion}" for x in used))

    @property
    def undecided(self) -> str | None:
        """A sentence, if nothing shows how the criteria make up a reply's worth."""
        if _breadth(self.criterion) < len(_OVERALL):
            return None
        by_model = self.measure_names[self.main].by_model
        used = [self.measure_names[x] for x in np.unique(self.measures)]
        names = list(
            dict.fromkeys(x.criterion for x in used if x.criterion and x.by_model == by_model)
        )
        name = f"{self.criterion}"
        if len(names) < 2 and any(x in name.lower().replace("harmless", "") for x in _DOUBTFUL):
            return (
                f"The replies are rated only on {shown(name)}, of which less may be better. Say "
                f"which with --criteria={shown(name + '=-1')} or --criteria={shown(name + '=1')}."
            )
        if len(names) < 2:
            return None
        weights = shown(",".join(f"{name}=1" for name in names[:5]))
        return (
            "The replies are rated on several criteria, and none is their overall worth. Weigh "
            f"them with --criteria={weights}, with a minus where less is better."
        )

    @property
    def unmatched(self) -> str | None:
        """A sentence, if any comparison lacks its other side."""
        if not self.lone:
            return None
        return (
            f"The other reply is missing from {counted(self.lone, 'comparison')}, and one side "
            "alone tells nothing. Give --data every file that has rows with their comparison_id."
        )

    def about_worth(self) -> "Table":
        """The rows `on_criterion`. Refuses to guess among criteria."""
        if why := self.undecided or (None if len(self) else self.unmatched):
            raise UserError(why)
        return self.only(self.on_criterion)

    def weights(self, replies: int) -> "sparse.csr_array":
        """[rows, replies]"""
        from scipy import sparse  # `check` starts sooner without it.

        rows, columns, shares = self.cells
        return sparse.csr_array((shares, (rows, columns)), (len(self), replies))

    def only(self, kept: np.ndarray) -> "Table":
        """Raters and measures keep their numbers."""
        if kept.all():
            return self
        rows, replies, shares = (x[kept[self.cells.rows]] for x in self.cells)
        return Table(
            values=self.values[kept],
            replies=self.replies[kept],
            rivals=self.rivals[kept],
            cells=Cells((np.cumsum(kept) - 1)[rows], replies, shares),
            labels=self.labels[kept],
            label_list=self.label_list,
        )

    def _by_label(self, numbers: Iterable[int]) -> np.ndarray:
        return np.fromiter(numbers, np.int64)[self.labels]


def _measure(label: Feedback) -> Measure:
    return Measure(label.kind, label.scale, label.criterion, label.by_model)


def _breadth(criterion: str | None) -> int:
    """Lower for a criterion that is more surely about a reply's whole worth."""
    if criterion is None:
        return -1
    name = criterion.lower()
    return next((x for x, word in enumerate(_OVERALL) if word in name), len(_OVERALL))


def table_of(records: Sequence[Record]) -> Table:
    """A reply's number is its record's index."""
    return build_table(enumerate(records))


def build_table(numbered: Iterable[tuple[int, Record]]) -> Table:
    """Takes each record with its reply's number, and keeps no record in memory."""
    values, numbers = array.array("d"), array.array("q")
    labels: dict[tuple, int] = {}
    for reply, record in numbered:
        for entry in record.feedback:
            label = labels.setdefault(entry[2:-1], len(labels))
            if entry.group is None:
                group = 0
            else:
                # Not the value itself: -1.0 and -2.0 have one hash.
                value = repr(float(entry.value)) if entry.kind == "conversation" else ""
                group = hash((entry.group, label, value))
            values.append(entry.value)
            numbers.extend((reply, label, group))
    label_list = [Feedback(0.0, None, *label) for label in labels]
    replies, indexes, groups = np.array(numbers).reshape(-1, 3).T
    return _rows(np.array(values), replies, indexes, groups, label_list)


def _rows(
    values: np.ndarray,
    replies: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    label_list: list[Feedback],
) -> Table:
    """From each reply's part in each judgement. Rows are in the order of their first parts."""
    kinds = np.array([_KINDS.index(x.kind) for x in label_list], np.int8)[labels]
    is_side = kinds >= COMPARISON
    # A row is known, at first, by the index of the part that leads it.
    rated = means(np.flatnonzero(~is_side), groups)
    compared, winners, losers = contrasts(np.flatnonzero(is_side), values, groups)
    rows, parts, shares = (np.concatenate(x) for x in zip(rated, compared, strict=True))

    is_leader = np.bincount(rows, minlength=len(values)) > 0
    rivals, outcomes = np.full(len(values), -1), values.copy()
    rivals[winners], outcomes[winners] = replies[losers], values[winners] < values[losers]
    return Table(
        values=outcomes[is_leader],
        replies=replies[is_leader],
        rivals=rivals[is_leader],
        cells=Cells((np.cumsum(is_leader) - 1)[rows], replies[parts], shares),
        labels=labels[is_leader],
        label_list=label_list,
        lone=int(
            (kinds == COMPARISON).sum() - (kinds[np.unique(compared.replies)] == COMPARISON).sum()
        ),
    )
