"""Lines of text and JSON values, within limits of size and nesting."""

import contextlib
import io
import itertools
import json
from collections.abc import Iterator
from typing import Any

from bpg_jax import files
from bpg_jax.errors import UserError

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # Each row with its place: "ratings.csv, row 7".

MAX_LINE = 16_000_000  # Characters.
MAX_DOCUMENT = 256_000_000  # Characters in a file that is one JSON array.
MAX_DEPTH = 64


def nested(value: Any, path: str) -> Any:
    """`value["a"][0]` for the path "a.0", or None where there is no such thing."""
    for key in path.split("."):
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value


@contextlib.contextmanager
def open_text(path: files.PathLike, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Any line ending reads as "\\n"."""
    stream: Any = files.as_path(path).open("rb")
    with stream:
        try:
            text = io.TextIOWrapper(stream, encoding)
        except LookupError:
            raise UserError(f"--encoding={encoding} is not known. Try cp1252 or utf-16.") from None
        try:
            yield text
        except UnicodeError:
            raise UserError(
                f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or name "
                "its encoding: Excel's CSV is often --encoding=cp1252, and its Unicode text "
                "--encoding=utf-16."
            ) from None


def lines(stream: io.TextIOWrapper, path: files.PathLike) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise UserError(
                f"{path}, line {number} is longer than {MAX_LINE:,} characters. "
                "Put one record on each line."
            )
        yield line


def json_rows(path: files.PathLike, encoding: str) -> Rows:
    """The objects of a file of JSON lines, or of one JSON array."""
    with open_text(path, encoding) as stream:
        is_array = stream.read(4096).lstrip().startswith("[")
        stream.seek(0)
        for place, value in (_items if is_array else _json_lines)(stream, path):
            if not isinstance(value, dict):
                raise UserError(
                    f'{place} is not a JSON object. Write {{"prompt": ..., "completion": ...}}.'
                )
            yield place, value


def _json_lines(stream: io.TextIOWrapper, path: files.PathLike) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines(stream, path), 1):
        if line := line.strip():
            place = f"{path}, line {number}"
            yield place, parse_json(line, place)


def _items(stream: io.TextIOWrapper, path: files.PathLike) -> Iterator[tuple[str, Any]]:
    text = stream.read(MAX_DOCUMENT + 1)
    if len(text) > MAX_DOCUMENT:
        raise UserError(
            f"{path} is one JSON array of over {MAX_DOCUMENT:,} characters. "
            "Turn it into JSON lines, for instance with `jq -c '.[]'`."
        )
    for number, value in enumerate(parse_json(text, str(path)), 1):
        yield f"{path}, item {number}", value


def parse_json(text: str, place: str) -> Any:
    try:
        value = json.loads(text)
        if text.count("{") + text.count("[") <= MAX_DEPTH or not _too_deep(value):
            return value
    except RecursionError:
        pass
    except ValueError as error:
        cause = str(error) if "\n" in text else str(error).replace("line 1 column", "column")
        raise UserError(
            f"{place} is not valid JSON ({cause}). Mend or remove it. Records are JSON objects, "
            "one to a line or all in one array; a table's name must end in .csv, .tsv or .xlsx."
        ) from None
    raise UserError(f"{place} is nested more than {MAX_DEPTH} levels deep. Flatten or remove it.")


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [item for item in level if isinstance(item, (dict, list))]):
            return False
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = list(itertools.chain.from_iterable(children))
    return True
