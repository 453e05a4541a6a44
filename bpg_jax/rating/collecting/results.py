"""A round's answers as records, and how each rater is doing."""

import hashlib
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bpg_jax.data.raters import RaterReport, assess
from bpg_jax.data.ratings import single_ratings
from bpg_jax.data.records import Group, Record
from bpg_jax.rating.blind import Answer, Item, rated_row
from bpg_jax.rating.collecting.round import Round
from bpg_jax.rating.collecting.store import Given

Row = dict[str, Any]


class Standing(NamedTuple):
    name: str
    done: int
    left: int
    skipped: int
    turns: int  # Rated in chats.
    seconds: float | None  # The median between two answers.
    report: RaterReport | None


def rows_by_source(
    current: Round,
    answers: Sequence[Given],
    sources: Mapping[str, list[Record]],
    ties: Sequence[Item],
) -> dict[str | None, list[Row]]:
    """A row for each answer about each record. Chats are under None.

    `ties` are the replies that two models share, which nobody is asked to choose between.
    """
    homes = {id(record): name for name, records in sources.items() for record in records}
    rows: dict[str | None, list[Row]] = {name: [] for name in (*sources, None)}
    chats = {turn["sample_id"]: turn for turns in list(current.turns.values()) for turn in turns}
    for given in answers:
        if given.task in chats and given.value is not None:
            correction = {"correction": given.correction} if given.correction else {}
            rows[None].append(
                chats[given.task] | {"rating": given.value, "rater": given.rater} | correction
            )
        for item, rating, extra in _ratings(current, given):
            for record in item.records:
                rows[homes[id(record)]].append(
                    rated_row(record, [Answer(rating, given.rater)]) | extra
                )
    for item in ties if answers else ():
        for record in item.records:
            rows[homes[id(record)]].append(
                rated_row(record, [Answer(0.5, None)]) | {"comparison_id": item.key}
            )
    return rows


def _ratings(current: Round, given: Given) -> Iterator[tuple[Item, float, Row]]:
    if given.task not in current.tasks or given.value is None:
        return
    correction, sides = (
        {"correction": given.correction} if given.correction else {},
        current.sides(given.task),
    )
    if len(sides) == 1:
        yield sides[0], given.value, correction
        return
    name = {"comparison_id": hashlib.sha256(f"{given.rater}{given.task}".encode()).hexdigest()[:16]}
    # A correction is better than the better of the two.
    yield sides[0], given.value, name | (correction if given.value >= 0.5 else {})
    yield sides[1], 1 - given.value, name | (correction if given.value < 0.5 else {})


def rater_reports(current: Round, answers: Sequence[Given]) -> dict[str, RaterReport]:
    numbers: dict[str, int] = {}

    def numbered() -> Iterator[tuple[int, Record]]:
        for given in answers:
            for item, rating, extra in _ratings(current, given):
                groups = (
                    (Group("comparison", extra["comparison_id"]),)
                    if "comparison_id" in extra
                    else ()
                )
                record = Record(prompt=(), ratings=(rating,), raters=(given.rater,), groups=groups)
                yield numbers.setdefault(item.key, len(numbers)), record

    return {report.name: report for report in assess(single_ratings(numbered()))}


def standing(current: Round, rater: str, report: RaterReport | None) -> Standing:
    own = list(current.by_rater[rater].values())
    times = sorted(given.time for given in own)
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    return Standing(
        name=rater,
        done=current.done_by(rater),
        left=len(current.waiting(rater)),
        skipped=sum(given.value is None for given in own),
        turns=len(own) - current.done_by(rater),
        seconds=statistics.median(gaps) if gaps else None,
        report=report,
    )
