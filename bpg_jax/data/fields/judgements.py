"""The feedback in a standard row: flat fields for the simple case, `judgements` for several."""

import hashlib
import math
import sys
from collections.abc import Iterator
from typing import Any

from bpg_jax.data.containers.text import Row
from bpg_jax.data.fields.messages import to_text
from bpg_jax.data.fields.numbers import RatingParser, folded, to_name, to_number
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.notes import shown
from bpg_jax.data.records import (
    FEEDBACK_FIELDS,
    LABEL_FIELDS,
    LOSS,
    TIE,
    WIN,
    Feedback,
    Message,
    Prompt,
)
from bpg_jax.data.scales import bounds, scale_name
from bpg_jax.errors import UserError

_BEYOND_PLAIN = frozenset(FEEDBACK_FIELDS) - {"rating", "rater"}
_THUMB_LABELS = ("true", "false", "0", "1", "0.0", "1.0")  # Others are more often topics.
_OUTCOMES = {"win": WIN, "tie": TIE, "loss": LOSS}
_MACHINES = ("model", "program", "llm", "ai")


def feedback_of(row: Row, parse: RatingParser) -> tuple[Feedback, ...]:
    """Ratings that `row` spells as words become numbers in it."""
    given, rater = row.get("rating"), row.get("rater")
    is_plain = not isinstance(given, (list, dict)) and not isinstance(rater, list)
    if is_plain and _BEYOND_PLAIN.isdisjoint(row):  # Most rows of most files.
        if (value := parse(given)) != given:
            row["rating"] = value
        return () if value is None else (Feedback(value, None, "rating", to_name(rater)),)
    found = list(_flat(row, parse))
    if (listed := row.get("judgements")) is not None:
        if not isinstance(listed, list) or not all(isinstance(x, dict) for x in listed):
            raise UserError(
                f"`judgements` is {shown(listed)}. Give a list of objects such as "
                '{"rating": 4, "rater": "ana"}, or rename the field if it means something else.'
            )
        inherited = {name: row[name] for name in LABEL_FIELDS if name in row}
        for own in listed:
            whole = inherited | own
            found += _flat(whole, parse)
            own |= {name: whole[name] for name in ("rating", "ratings") if name in own}
    return tuple(found)


def placed(
    feedback: tuple[Feedback, ...], prompt: Prompt, reply: Message | None, conversation: str | None
) -> tuple[Feedback, ...]:
    """Names each conversation and correction. A correction that changes nothing is none."""
    said, kept = reply.content if reply else "", []
    for entry in feedback:
        if entry.kind == "conversation":
            kept.append(entry._replace(group=conversation or prompt_key(prompt)))
        elif entry.correction is None:
            kept.append(entry)
        elif entry.correction.strip() != said.strip():
            parts = ascii((conversation, prompt_key(prompt), said, entry.correction)).encode()
            kept.append(entry._replace(group=hashlib.blake2b(parts, digest_size=8).hexdigest()))
    return tuple(kept)


def _flat(row: Row, parse: RatingParser) -> Iterator[Feedback]:
    labels, place = _labels(row), _place(row)
    if place is not None:
        yield labels._replace(
            value=place, group=to_name(row["comparison_id"]), kind="comparison", scale=None
        )
    yield from _ratings(row, labels, parse, row.get("comparison_id") if place is None else None)
    if (whole := row.get("conversation_rating")) is not None:
        for criterion, given in whole.items() if isinstance(whole, dict) else [(None, whole)]:
            if (value := parse.apart(given)) is not None:
                name = to_name(criterion) or labels.criterion
                yield _on_scale(labels._replace(value=value, kind="conversation", criterion=name))
    if row.get("correction") is not None:
        text = to_text(row["correction"], "correction")
        if text.strip():
            yield labels._replace(value=LOSS, kind="correction", scale=None, correction=text)


def _labels(row: Row) -> Feedback:
    rater, rubric, labeller = row.get("rater"), to_name(row.get("rubric")), row.get("labelled_by")
    return Feedback(
        math.nan,
        rater=None if isinstance(rater, list) else to_name(rater),
        scale=scale_name(row.get("scale")),
        criterion=to_name(row.get("criterion")),
        by_model=labeller is not None and str(labeller).strip().lower() in _MACHINES,
        wave=to_name(row.get("wave")),
        rubric=rubric and sys.intern(rubric),  # A long text, and the same on every row.
        blind=row.get("blinded_by") == "bpg",
    )


def _place(row: Row) -> float | None:
    """The reply's place in the comparison that the row names."""
    if to_name(row.get("comparison_id")) is None:
        return None
    if (outcome := to_name(row.get("outcome"))) is not None:
        if outcome.lower() not in _OUTCOMES:
            raise UserError(f"the outcome is {shown(outcome)}. Write win, loss or tie.")
        return _OUTCOMES[outcome.lower()]
    if to_name(row.get("rank")) is None:
        return None
    rank = to_number(row["rank"], decimal_comma=True)
    if rank is None or not math.isfinite(rank):
        raise UserError(f"the rank is {shown(row['rank'])}. Give a number, lowest for the best.")
    return rank


def _ratings(row: Row, labels: Feedback, parse: RatingParser, sides: Any) -> Iterator[Feedback]:
    """`sides` names comparisons in which the rating is 1 for a win, 0.5 or 0."""
    name = "rating" if row.get("ratings") in (None, []) else "ratings"
    if (given := row.get(name)) is None:
        given = row.get("label")
        if given is None or folded(str(given)) not in _THUMB_LABELS:
            return
    # Ratings that say nothing of their scale must all be on one, which `parse` sees to.
    read = parse.apart if sides or labels.scale or labels.criterion else parse
    if isinstance(given, dict):
        for criterion, part in given.items():
            row_of_one = {"rating": part} | {x: row[x] for x in ("rater", "raters") if x in row}
            yield from _ratings(row_of_one, labels._replace(criterion=f"{criterion}"), parse, sides)
        return
    values = [read(value) for value in given] if isinstance(given, list) else [read(given)]
    if (numbers := values if isinstance(given, list) else values[0]) != given:
        row[name] = numbers
    names = row.get("rater" if row.get("raters") in (None, []) else "raters")
    raters = _one_each(names, len(values), "raters")
    groups = _one_each(sides, len(values), "comparison ids")
    for value, rater, group in zip(values, raters, groups, strict=True):
        if value is not None and group:
            yield Feedback(LOSS - value, group, "comparison", rater, None, *labels[5:])
        elif value is not None:
            yield _on_scale(Feedback(value, None, "rating", rater, *labels[4:]))


def _one_each(names: Any, count: int, what: str) -> list[str | None]:
    if not isinstance(names, list):
        return [to_name(names)] * count
    if len(names) != count:
        raise UserError(
            f"there are {len(names)} {what} for {count} ratings. Give one for each rating."
        )
    return list(map(to_name, names))


def _on_scale(entry: Feedback) -> Feedback:
    if (ends := bounds(entry.scale)) and not ends[0] <= entry.value <= ends[1]:
        raise UserError(
            f"the rating {entry.value:g} is not on its scale, {entry.scale}. Correct one of them."
        )
    return entry
