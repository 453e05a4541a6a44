"""Gathers the feedback on each reply: from repeated rows, corrections and earlier runs."""

import collections
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Sequence

from bpg_jax.data.fields.numbers import folded
from bpg_jax.data.records import FEEDBACK_FIELDS, WIN, Feedback, Record
from bpg_jax.data.writing import feedback_fields

CORRECTED = "correction"  # The `sample_id` of a reply that a rater wrote.

Judgement = list[tuple[int, Feedback]]  # Its part on each reply, with that record's index.


def merge_repeats(records: Iterable[Record]) -> list[Record]:
    """One record for each reply, with all its feedback, in the order of first appearance."""
    repeats: dict[tuple[object, ...], list[Record]] = {}
    for record in records:
        repeats.setdefault(record.identity, []).append(record)
    return [rows[0] if len(rows) == 1 else _merged(rows) for rows in repeats.values()]


def _merged(rows: list[Record]) -> Record:
    base = next((row for row in rows if row.logprobs is not None), rows[0])
    return with_feedback(base, [entry for row in rows for entry in row.feedback])


def with_feedback(record: Record, feedback: Sequence[Feedback]) -> Record:
    """The record with this feedback in place of its own, in its `fields` too."""
    if tuple(feedback) == record.feedback:
        return record
    fields = {name: value for name, value in record.fields.items() if name not in FEEDBACK_FIELDS}
    fields |= feedback_fields(feedback)
    return dataclasses.replace(record, feedback=tuple(feedback), fields=fields)


def rated_replies(records: Iterable[Record]) -> list[Record]:
    """Merged records with only what was said of the bot's own replies: ratings and comparisons."""
    return [
        with_feedback(record, [x for x in record.feedback if x.kind in ("rating", "comparison")])
        for record in merge_repeats(records)
    ]


def with_corrections(records: Iterable[Record]) -> list[Record]:
    """The records, each followed by the replies that raters wrote in its place."""
    return merge_repeats(x for record in records for x in (record, *_corrected(record)))


def _corrected(record: Record) -> Iterator[Record]:
    for entry in record.feedback:
        if entry.correction is not None:
            yield Record(
                prompt=record.prompt,
                completion=entry.correction,
                feedback=(entry._replace(value=WIN, correction=None),),
                conversation=record.conversation,
                sample_id=CORRECTED,
                place=f"{record.place}, correction",
            )


def union(earlier: Sequence[Record], new: Sequence[Record]) -> list[Record]:
    """All the feedback of both. What `new` only repeats counts once.

    A repeat is the same rater's same word on the same replies, unless it names another wave. Each
    earlier judgement answers for one repeat, so a second vote for a reply still counts.
    """
    waves: dict[object, list[str | None]] = collections.defaultdict(list)
    for judgement in _judgements(earlier):
        waves[_content(judgement, earlier)].append(judgement[0][1].wave)
    taken = {x.group for record in earlier for x in record.feedback if x.kind == "comparison"}
    fresh: list[list[Feedback]] = [[] for _ in new]
    for judgement in _judgements(new):
        known, (_, first) = waves[_content(judgement, new)], judgement[0]
        same = [x for x in known if x == first.wave] or [x for x in known if not (x and first.wave)]
        if same:
            known.remove(same[0])
            continue
        group = first.group
        while first.kind == "comparison" and group in taken:  # Two files may both count from 1.
            group = f"{group}'"
        for index, entry in judgement:
            fresh[index].append(entry._replace(group=group))
    added = [with_feedback(x, own) for x, own in zip(new, fresh, strict=True) if own]
    return merge_repeats([*earlier, *added])


def _judgements(records: Sequence[Record]) -> Iterable[Judgement]:
    found: dict[object, Judgement] = {}
    for index, record in enumerate(records):
        for entry in record.feedback:
            shared = entry._replace(correction=None)[entry.kind != "conversation" :]
            found.setdefault(shared if entry.group else len(found), []).append((index, entry))
    return found.values()


def _content(judgement: Judgement, records: Sequence[Record]) -> object:
    """What stays the same when a file is moved, reordered or exported again."""
    first = judgement[0][1]
    said = frozenset((records[index].identity, entry.value) for index, entry in judgement)
    return (first.kind, folded(first.rater or ""), first.criterion, first.by_model, said)


def fingerprint(record: Record) -> str:
    """A hash of the record's feedback, whatever its order and the names of its comparisons."""
    said = sorted(ascii((float(entry.value), *entry[2:])) for entry in record.feedback)
    return hashlib.blake2b("\n".join(said).encode(), digest_size=8).hexdigest()
