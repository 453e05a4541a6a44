"""Lines of text, and the values that a line or a cell spells, within the limits."""

import ast
import contextlib
import io
import itertools
import json
import math
import re
import warnings
from collections.abc import Iterator
from typing import IO, Any

import charset_normalizer

from bpg_jax.data.containers.limits import MAX_DEPTH, MAX_LINE
from bpg_jax.errors import UserError

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # Each row with its place: "ratings.csv, row 7".

_DECODER = json.JSONDecoder()
_SAMPLE = 2**16  # Bytes.
# Unicode, and the code pages in which Excel saves a CSV file.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp932", "gb18030", "cp949", "cp950"]
_ENCODINGS += [f"cp{page}" for page in range(1250, 1257)]
_MAX_LITERAL = 1_000_000  # Characters. Python's parser takes a hundred times that in memory.
# A string, to be left alone, or the gap where NumPy prints no comma between two dictionaries.
_STRING_OR_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)|(?<=\})\s+(?=\{)""")


def decoded(value: Any) -> Any:
    """The list or object that a cell spells in JSON. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(UserError):
            return parse_list(value, "")
    return value


def nested(value: Any, path: str) -> Any:
    """`value["a"][0]` for the path "a.0", or None where there is no such thing.

    The path may lead through a cell that holds JSON, and through a key with dots in it.
    """
    while path:
        value, (key, _, rest) = decoded(value), path.partition(".")
        if isinstance(value, dict):
            if key not in value:
                key = next((x for x in value if f"{path}.".startswith(f"{x}.")), key)
            value, path = value.get(key), path[len(key) + 1 :]
        elif isinstance(value, list) and key.isdecimal() and int(key[:10]) < len(value):
            value, path = value[int(key[:10])], rest
        else:
            return None
    return value


@contextlib.contextmanager
def as_text(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """From the start. Any line ending reads as "\\n"."""
    encoding = encoding or encoding_of(stream)
    stream.seek(0)
    try:
        text = io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise UserError(f"--encoding={encoding} is not known. Try cp1252 or utf-16.") from None
    try:
        yield text
    except UnicodeError:
        raise UserError(
            f"{name} is not all {encoding.removesuffix('-sig')} text. Save it as UTF-8, or name "
            "its encoding: Excel's CSV is often --encoding=cp1252, and its Unicode text "
            "--encoding=utf-16."
        ) from None
    finally:
        if not stream.closed:
            text.detach()  # Or else it would close the stream, which may be read again.


def encoding_of(stream: IO[bytes]) -> str:
    """Judged by the first stretch of the file that is not plain ASCII."""
    stream.seek(0)
    while (sample := bytearray(stream.read(_SAMPLE))).isascii() and len(sample) == _SAMPLE:
        pass
    while not sample[-1:].isascii() and len(sample) < MAX_LINE and (more := stream.read(4)):
        sample += more  # So that it ends with a whole character.
    matches = charset_normalizer.from_bytes(
        sample,
        steps=1,
        chunk_size=len(sample),
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,  # A reply may well mention a charset.
    )
    names = min(matches, key=_implausibility).could_be_from_charset if matches else ["utf_8"]
    return "utf-8-sig" if "utf_8" in names else "cp1252" if "cp1252" in names else names[0]


def _implausibility(match: charset_normalizer.CharsetMatch) -> tuple[bool, float, bool]:
    """However odd it looks, valid UTF-8 is UTF-8. Of equals, the commonest code page wins."""
    names = match.could_be_from_charset
    return "utf_8" not in names, match.chaos, "cp1252" not in names


def lines(text: io.TextIOWrapper, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise UserError(
                f"{name}, line {number} is longer than {MAX_LINE:,} characters. "
                "Put one record on each line."
            )
        yield line


def parse_json(text: str, place: str) -> Any:
    try:
        value = _DECODER.decode(text)
    except (RecursionError, ValueError) as error:
        raise invalid_json(error, text, place) from None
    return shallow(value, text, place)


def invalid_json(error: Exception, text: str, place: str) -> UserError:
    if isinstance(error, RecursionError):
        return _too_deep(place)
    cause = str(error) if "\n" in text else str(error).replace("line 1 column", "column")
    return UserError(
        f"{place} is not valid JSON ({cause}). Mend or remove it. Records are JSON objects, "
        "one to a line or all in one array; a table's name must end in .csv, .tsv or .xlsx."
    )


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
