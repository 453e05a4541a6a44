"""JSON as rows: a record on each line, an array of them, or an array under one key of an object."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from bpg_jax.data.containers.limits import MAX_DOCUMENT, MAX_LINE
from bpg_jax.data.containers.text import (
    Row,
    Rows,
    as_text,
    invalid_json,
    lines,
    nested,
    parse_json,
    shallow,
)
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.notes import shown
from bpg_jax.errors import UserError

_NOT_SPACE = re.compile(r"\S")
# An object with one of these is a record, or another program's, whatever lists it holds.
_OWN_FIELDS = frozenset(("choices", "annotations", "request", "response", "body", "steps"))


def json_rows(stream: IO[bytes], name: str, encoding: str, layout: Layout) -> Rows:
    key = layout.columns.records_key
    with as_text(stream, name, encoding) as text:
        values = (_document if _is_document(text) else _json_lines)(text, name)
        first = list(itertools.islice(values, 2))
        if len(first) == 1 and not key:
            key = _wrapping_key(*first[0], layout)
        for place, value in itertools.chain(first, values):
            if key and isinstance(inner := nested(value, key), list):
                for number, item in enumerate(inner, 1):
                    yield _row(f"{place}, {key} {number}", item)
            elif key and name not in (layout.columns.ratings_file, layout.columns.requests_file):
                raise UserError(f"{place} has no list under {key!r}. Check --records_key.")
            else:
                yield _row(place, value)


def _row(place: str, value: Any) -> tuple[str, Row]:
    if not isinstance(value, dict):
        raise UserError(
            f'{place} is not a JSON object. Write {{"prompt": ..., "completion": ...}}.'
        )
    return place, value


def _is_document(text: io.TextIOWrapper) -> bool:
    """Whether the first value is an array, or goes on past its line."""
    top = (line.strip() for line in iter(lambda: text.readline(MAX_LINE + 1), ""))
    first = next(filter(None, top), "")
    text.seek(0)
    return first.startswith("[") or (first.startswith("{") and not first.endswith("}"))


def _json_lines(text: io.TextIOWrapper, name: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines(text, name), 1):
        if line := line.strip():
            place = f"{name}, line {number}"
            yield place, parse_json(line, place)


def _document(stream: io.TextIOWrapper, name: str) -> Iterator[tuple[str, Any]]:
    """The values in the file, such as `jq` prints, with each array taken apart."""
    text, decoder, end, numbers = stream.read(MAX_DOCUMENT + 1), json.JSONDecoder(), 0, 0
    if len(text) > MAX_DOCUMENT:
        raise UserError(
            f"{name} is JSON of over {MAX_DOCUMENT:,} characters that is not one record to a line. "
            "Turn it into JSON lines, for instance with `jq -c '.[]'`."
        )
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (RecursionError, ValueError) as error:
            raise invalid_json(error, "\n", name) from None
        shallow(value, text[start.start() : end], name)
        for item in value if isinstance(value, list) else [value]:
            numbers += 1
            yield f"{name}, item {numbers}", item


def _wrapping_key(place: str, value: Any, layout: Layout) -> str | None:
    """Where the records are, if the file's one value is not itself a record."""
    if not isinstance(value, dict) or not _OWN_FIELDS.isdisjoint(value):
        return None
    if layout.recognised(value) & {"prompt", "completion", "instruction", "chosen", "rating"}:
        return None
    firsts = {key: nested(item, "0") for key, item in value.items() if isinstance(item, list)}
    keys = [k for k, x in firsts.items() if isinstance(x, dict) and not x.keys() & {"role", "from"}]
    if any(isinstance(x, dict) for key, x in firsts.items() if key not in keys):
        return None  # It holds messages, so it is a conversation.
    if len(keys) > 1:
        raise UserError(
            f"{place} has lists of objects under {', '.join(map(shown, keys[:10]))}. Name the one "
            "that holds the records with --records_key."
        )
    return next(iter(keys), None)
