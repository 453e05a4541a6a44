"""Lines of text, and the values that a line or a cell spells, within the limits."""

import ast
import contextlib
import io
import itertools
import json
import re
import warnings
from collections.abc import Iterator
from typing import IO, Any

from bpg_jax.data.containers.limits import MAX_DEPTH, MAX_LINE
from bpg_jax.errors import UserError

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # Each row with its place: "ratings.csv, row 7".

_MAX_LITERAL = 1_000_000  # Characters. Python's parser takes a hundred times that in memory.
# A string, to be left alone, or the gap where NumPy prints no comma between two dictionaries.
_STRING_OR_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)|(?<=\})\s+(?=\{)""")


def nested(value: Any, path: str) -> Any:
    """`value["a"][0]` for the path "a.0", or None where there is no such thing."""
    for key in path.split("."):
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and key.isdecimal() and int(key[:10]) < len(value):
            value = value[int(key[:10])]
        else:
            return None
    return value


@contextlib.contextmanager
def as_text(stream: IO[bytes], name: str, encoding: str) -> Iterator[io.TextIOWrapper]:
    """From the start. Any line ending reads as "\\n"."""
    stream.seek(0)
    try:
        text = io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise UserError(f"--encoding={encoding} is not known. Try cp1252 or utf-16.") from None
    try:
        yield text
    except UnicodeError:
        raise UserError(
            f"{name} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or name "
            "its encoding: Excel's CSV is often --encoding=cp1252, and its Unicode text "
            "--encoding=utf-16."
        ) from None
    finally:
        if not stream.closed:
            text.detach()  # Or else it would close the stream, which may be read again.


def lines(text: io.TextIOWrapper, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise UserError(
                f"{name}, line {number} is longer than {MAX_LINE:,} characters. "
                "Put one record on each line."
            )
        yield line


def parse_json(text: str, place: str) -> Any:
    with valid_json(text, place):
        return shallow(json.loads(text), text, place)


@contextlib.contextmanager
def valid_json(text: str, place: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except RecursionError:
        raise _too_deep(place) from None
    except ValueError as error:
        cause = str(error) if "\n" in text else str(error).replace("line 1 column", "column")
        raise UserError(
            f"{place} is not valid JSON ({cause}). Mend or remove it. Records are JSON objects, "
            "one to a line or all in one array; a table's name must end in .csv, .tsv or .xlsx."
        ) from None


def shallow(value: Any, text: str, place: str) -> Any:
    """`value`, which `text` spells, unless it is nested too deep."""
    if text.count("{") + text.count("[") <= MAX_DEPTH:
        return value
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [item for item in level if isinstance(item, (dict, list))]):
            return value
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = list(itertools.chain.from_iterable(children))
    raise _too_deep(place)


def _too_deep(place: str) -> UserError:
    return UserError(f"{place} is nested more than {MAX_DEPTH} levels deep. Flatten or remove it.")


def parse_list(cell: str, place: str) -> Any:
    """A list in a table's cell: JSON, or as pandas prints Python's lists and NumPy's arrays."""
    try:
        return parse_json(cell, place)
    except UserError:
        if len(cell) > _MAX_LITERAL:
            raise
    try:
        with warnings.catch_warnings(action="ignore"):  # About escapes that Python does not know.
            value = ast.literal_eval(_STRING_OR_GAP.sub(lambda m: m[1] or ", ", cell.strip()))
        return parse_json(json.dumps(value), place)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        raise UserError(
            f"{place} is not a list in JSON or as Python prints one. Mend it, or write the table "
            "with pandas' to_json(orient='records', lines=True)."
        ) from None
