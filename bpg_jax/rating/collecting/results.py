"""A round's answers as records, and how each rater is doing."""

import dataclasses
import hashlib
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bpg_jax.data.raters import RaterReport, assess
from bpg_jax.data.records import LOSS, Feedback, Record
from bpg_jax.data.table import build_table
from bpg_jax.rating.blind import item_key
from bpg_jax.rating.collecting.round import Round
from bpg_jax.rating.collecting.wave import Given, Question, Wave

Row = dict[str, Any]

_OUTCOMES = {1.0: "win", 0.5: "tie", 0.0: "loss"}


class Standing(NamedTuple):
    name: str
    answered: int
    left: int
    skipped: int
    turns: int  # Rated in chats.
    seconds: float | None  # The median between two answers.
    is_aside: bool
    report: RaterReport | None


def answers_of(current: Round, *, ever: bool = False) -> list[Given]:
    """Those that count or, with `ever`, also those that were undone or set aside."""
    with current.lock:
        tables = [current.by_rater, current.undone] if ever else [current.by_rater]
        raters = current.raters if ever else current.active
        return [x for table in tables for rater in raters for x in table[rater].values()]


def wave_rows(
    current: Round, wave: Wave, sources: Mapping[str, Sequence[Record]], *, ever: bool = False
) -> dict[str, list[Row]]:
    """For each source of the wave's replies, a row for each answer about each of its records.

    A skip is a row with no feedback, which `without_skips` leaves out.
    """
    homes: dict[str, list[tuple[str, Record]]] = {}
    for name, records in sources.items():
        for record in records:
            homes.setdefault(item_key(record), []).append((name, record))
    rows: dict[str, list[Row]] = {name: [] for name in sources}
    terms = dataclasses.replace(current.terms, is_blind=wave.is_blind, wave=wave.number)
    unscaled = dataclasses.replace(terms, scale=None)

    def add(key: str, rater: str | None, said: Row) -> None:
        for name, record in homes[key]:
            rows[name].append(
                (terms if "rating" in said else unscaled).row(record.fields, rater, **said)
            )

    answers = [x for x in answers_of(current, ever=ever) if x.key in wave.questions]
    for given in answers:
        for key, said in _said(wave.questions[given.key], given):
            add(key, given.rater, said)
    # Half of the choices go with half of the ties, or the difference would look smaller.
    share = 1 if ever else len({x.key for x in answers}) / max(len(wave.questions), 1)
    for key in wave.ties[: round(share * len(wave.ties))]:
        add(key, None, {"comparison_id": key, "outcome": "tie"})
    return rows


def chat_rows(current: Round, *, ever: bool = False) -> list[Row]:
    with current.lock:
        turns = [turn["record"] for own in current.turns.values() for turn in own]
    replies = {turn["sample_id"]: turn for turn in turns}
    return [
        current.terms.row(replies[given.key], given.rater, **_rating(given))
        for given in answers_of(current, ever=ever)
        if given.key in replies
    ]


def without_skips(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row.keys().isdisjoint(("rating", "outcome", "correction"))]


def _rating(given: Given) -> Row:
    """A correction is kept even where the rating was skipped."""
    rating = {} if given.value is None else {"rating": given.value}
    return rating | ({"correction": given.correction} if given.correction.strip() else {})


def _said(question: Question, given: Given) -> Iterator[tuple[str, Row]]:
    said = _rating(given)
    if len(question.sides) == 1 or given.value is None:
        yield from ((side.key, said) for side in question.sides)
        return
    name = hashlib.sha256(f"{given.rater}{given.key}".encode()).hexdigest()[:16]
    del said["rating"]
    better = question.sides[given.value < 0.5]  # A correction is better than even that one.
    for side, share in zip(question.sides, (given.value, 1 - given.value), strict=True):
        outcome = {"comparison_id": name, "outcome": _OUTCOMES[share]}
        yield side.key, outcome | (said if side is better else {})


def standings(current: Round) -> list[Standing]:
    reports = _reports(current)
    with current.lock:
        return [_standing(current, rater, reports.get(rater)) for rater in current.raters]


def _standing(current: Round, rater: str, report: RaterReport | None) -> Standing:
    own = list(current.by_rater[rater].values())
    gaps = [b - a for a, b in itertools.pairwise(sorted(given.time for given in own))]
    rated = [given for given in own if given.value is not None]
    answered = sum(current.wave_of(given.key) is not None for given in rated)
    return Standing(
        name=rater,
        answered=answered,
        left=sum(len(wave.queues[rater]) for wave in current.waves),
        skipped=len(own) - len(rated),
        turns=len(rated) - answered,
        seconds=statistics.median(gaps) if gaps else None,
        is_aside=rater in current.set_aside,
        report=report,
    )


def _reports(current: Round) -> dict[str, RaterReport]:
    """Agreement, which needs no word of which bot wrote what."""
    numbers: dict[str, int] = {}

    def numbered() -> Iterator[tuple[int, Record]]:
        for given in answers_of(current):
            if given.value is None or not (wave := current.wave_of(given.key)):
                continue
            sides = wave.questions[given.key].sides
            parts = [Feedback(given.value, rater=given.rater)]
            if len(sides) == 2:
                group = repr((given.rater, given.key))
                places = (LOSS - given.value, LOSS - (1 - given.value))
                parts = [Feedback(x, group, "comparison", given.rater) for x in places]
            for side, part in zip(sides, parts, strict=True):
                yield (
                    numbers.setdefault(side.key, len(numbers)),
                    Record(prompt=(), feedback=(part,)),
                )

    return {report.name: report for report in assess(build_table(numbered()))}
