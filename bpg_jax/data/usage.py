"""What a whole read shows and no single row does: unused columns, and files on different scales."""

import math
from collections.abc import Iterable

from bpg_jax.data.containers.limits import MAX_COLUMNS
from bpg_jax.data.fields.layout import spelling
from bpg_jax.data.fields.rows import READ_FIELDS
from bpg_jax.data.notes import Notes, shown
from bpg_jax.data.records import Record

_IN_THE_PROMPT = "If the bot saw it, make it part of the prompt"
# Fields that usually change what a record means, and what to do about each.
_TELLING = {
    **dict.fromkeys(("input", "instruction", "context", "history", "documents"), _IN_THE_PROMPT),
    **dict.fromkeys(("images", "image", "attachments", "functions"), _IN_THE_PROMPT),
    **dict.fromkeys(
        ("systemprompt", "systemmessage", "instructions"),
        "If the bot saw it as its system message, name it with --system_column",
    ),
    **dict.fromkeys(
        ("weight", "weights", "sampleweight", "lossweight", "count"),
        "Every row counts alike, so remove those that should not count",
    ),
    **dict.fromkeys(
        ("status", "state", "error", "deleted", "isdeleted", "skipped", "wascancelled", "tainted"),
        "If it marks rows that are not to be trusted, remove those",
    ),
    **dict.fromkeys(
        ("toolcalls", "reasoning", "reasoningcontent", "thinking"),
        "If it is part of the reply, put it in the reply's message",
    ),
}
_UNSET: tuple[object, ...] = (None, "", False, [], {}, "False", "false", "0")
_READ_EARLIER = ("assignmentstatus", "annotator")  # By adapters, which pass them on.


class Usage:
    """After `finish`, `used` and `unused` hold the file's own names for its columns."""

    def __init__(self) -> None:
        self.used: list[str] = []
        self.unused: list[str] = []
        self._seen: set[str] = set()
        self._watched: set[str] = set()  # Telling fields that have been empty so far.
        self._filled: dict[str, str] = {}  # The others, with the place where they first were not.

    def add(self, record: Record) -> None:
        row = record.fields
        if not self._seen.issuperset(row) and len(self._seen) < MAX_COLUMNS:
            self._watched |= {x for x in row.keys() - self._seen if spelling(x) in _TELLING}
            self._seen.update(row)
        for name in self._watched and [x for x in self._watched if row.get(x) not in _UNSET]:
            self._watched.remove(name)
            self._filled[name] = record.place

    def finish(self, header: Iterable[str], notes: Notes, *, also_read: Iterable[str]) -> None:
        read = {*READ_FIELDS, *also_read}
        left = {spelling(x.removeprefix("original_")) for x in self._seen - read}
        left = left.difference(_READ_EARLIER, map(spelling, read))
        for name in header:
            (self.unused if spelling(name) in left else self.used).append(name)
        for name, place in self._filled.items():
            remedy = _TELLING[spelling(name)]
            notes.remark(f"The field {shown(name)} was not used (first: {place}). {remedy}.")


class Scales:
    """Files that are read together must share one scale of ratings."""

    def __init__(self) -> None:
        self._ranges: dict[str, tuple[float, float]] = {}

    def add(self, name: str, ratings: tuple[float, ...]) -> None:
        low, high = self._ranges.get(name, (math.inf, -math.inf))
        if ratings and not low <= min(ratings) <= max(ratings) <= high:
            self._ranges[name] = min(low, *ratings), max(high, *ratings)

    def finish(self, notes: Notes) -> None:
        if len({ends for ends in self._ranges.values() if ends[0] < ends[1]}) > 1:
            spans = (f"{low:g} to {high:g} in {name}" for name, (low, high) in self._ranges.items())
            notes.remark(
                f"The ratings run from {', and from '.join(spans)}. They are taken as one scale: "
                "if they are not, convert them."
            )
