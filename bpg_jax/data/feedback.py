"""Feedback that is not a rating of one reply, as ratings that belong to a group."""

import dataclasses
from collections.abc import Iterator

from bpg_jax.data.fields.numbers import to_name
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.records import Group, Record

CORRECTED = "correction"  # The `sample_id` of a reply that a rater wrote.


def as_ratings(record: Record) -> Iterator[Record]:
    """A correction is a comparison, which the rater's own reply wins."""
    record = with_conversation_rating(record)
    if record.correction is None or record.correction.strip() == (record.completion or "").strip():
        yield record
        return
    group = Group("comparison", repr((record.place, record.completion, record.correction)))
    yield _with(record, 0.0, group)
    better = Record(
        prompt=record.prompt,
        completion=record.correction,
        conversation=record.conversation,
        sample_id=CORRECTED,
        place=f"{record.place}, correction",
        fields={"rater": record.fields.get("rater")},
    )
    yield _with(better, 1.0, group)


def with_conversation_rating(record: Record) -> Record:
    """Each turn of a conversation gets its rating, and the group that shares it."""
    if (rating := record.conversation_rating) is None:
        return record
    name = (record.conversation or prompt_key(record.prompt), rating, record.fields.get("rater"))
    return _with(record, rating, Group("conversation", repr(name)))


def _with(record: Record, rating: float, group: Group) -> Record:
    unnamed = (None,) * len(record.ratings)
    raters = (*(record.raters or unnamed), to_name(record.fields.get("rater")))
    return dataclasses.replace(
        record,
        ratings=(*record.ratings, rating),
        raters=raters if any(raters) else (),
        groups=(*(record.groups or unnamed), group),
    )
