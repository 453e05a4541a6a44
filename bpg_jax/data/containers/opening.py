"""Whatever was given as data, as tables that can be read more than once."""

import contextlib
import functools
import gzip
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from bpg_jax import files
from bpg_jax.data.containers import memory, parquet, workbooks
from bpg_jax.data.containers.delimited import delimited_rows, dialect_of
from bpg_jax.data.containers.json_files import json_rows
from bpg_jax.data.containers.limits import Allowance, unpacking
from bpg_jax.data.containers.text import Rows, as_text, encoding_of
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.notes import Notes
from bpg_jax.errors import UserError

# A file, several files, dictionaries or a DataFrame.
Data = files.PathLike | Iterable[Any]

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
UNREAD = (".xls", ".ods", ".numbers", ".zip", ".zst", ".bz2", ".xz")
_SIGNATURES = {b"PAR1": ".parquet", b"PK\x03\x04": ".xlsx", b"\x1f\x8b": ".gz"}


class Table(NamedTuple):
    name: str
    rows: Callable[[Notes], Rows]  # From the start, each time that it is called.
    decimal_comma: bool = False
    encoding: str | None = None


def paths_of(data: Data | None) -> list[files.PathLike]:
    """The files in `data`: none, if it is records."""
    items = [data] if isinstance(data, str | os.PathLike) else data
    is_paths = isinstance(items, list | tuple) and all(
        isinstance(x, str | os.PathLike) for x in items
    )
    return list(items) if is_paths else []  # type: ignore[arg-type]


def name_of(data: Data) -> str:
    return " and ".join(map(str, paths_of(data))) or memory.NAME


def open_tables(data: Data, layout: Layout, stack: contextlib.ExitStack) -> list[Table]:
    if not (items := paths_of(data) or memory.listed(data)):
        raise UserError("There is nothing to read. Give a file, or at least one record.")
    if not (paths := paths_of(items)):
        return [Table(memory.NAME, lambda _: memory.memory_rows(items))]
    for number, path in enumerate(paths):
        if any(files.is_same(path, earlier) for earlier in paths[:number]):
            raise UserError(f"{path} is given twice, so its rows would count twice. Give it once.")
    return [_open(path, layout, stack) for path in paths]


def _open(path: files.PathLike, layout: Layout, stack: contextlib.ExitStack) -> Table:
    """The name's ending gives the container; anything unknown is taken for JSON."""
    name, target = str(path), files.as_path("/dev/stdin" if path == "-" else path)
    if target.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file in it.")
    if not target.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    stream: Any = stack.enter_context(target.open("rb"))  # type: ignore[arg-type]
    if not stream.seekable():
        stream = stack.enter_context(_copy(stream))
    stem, suffix = os.path.splitext(target.name.lower())
    if (suffix := suffix or _suffix_for(stream, name, layout)) == ".gz":
        stream = stack.enter_context(_unzipped(stream, name))
        suffix = os.path.splitext(stem)[1] or _suffix_for(stream, name, layout)
    if suffix in UNREAD:
        raise UserError(f"{path}: {suffix} files are not read. Unpack it, or save it as CSV.")
    size = stream.seek(0, io.SEEK_END)
    if suffix in workbooks.SUFFIXES:
        return Table(name, functools.partial(workbooks.workbook_rows, stream, name, size, layout))
    if suffix in parquet.SUFFIXES:
        return Table(name, lambda _: parquet.parquet_rows(stream, name, size))
    encoding = layout.columns.encoding or encoding_of(stream)
    if suffix not in DELIMITED:
        return Table(name, lambda _: json_rows(stream, name, encoding, layout), encoding=encoding)
    dialect = dialect_of(stream, name, encoding, layout)
    rows = functools.partial(delimited_rows, stream, name, dialect, layout)
    # Spreadsheets choose the semicolon where the comma marks decimals.
    return Table(name, rows, dialect.separator == ";", encoding)


def _suffix_for(stream: IO[bytes], name: str, layout: Layout) -> str:
    """A pipe's name does not say what it holds."""
    stream.seek(0)
    start = stream.read(4)
    if known := [suffix for mark, suffix in _SIGNATURES.items() if start.startswith(mark)]:
        return known[0]
    with as_text(stream, name, layout.columns.encoding) as text:
        return ".json" if text.read(4096).lstrip().startswith(("{", "[")) else ".csv"


@contextlib.contextmanager
def _copy(pipe: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(pipe, copy)
        yield copy


@contextlib.contextmanager
def _unzipped(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    allowance = Allowance(name, stream.seek(0, io.SEEK_END))
    stream.seek(0)
    with tempfile.TemporaryFile() as copy, gzip.GzipFile(fileobj=stream) as source:
        while True:
            with unpacking(name, "gzip"):
                block = source.read(2**20)
            if not block:
                break
            allowance.spend(copy.write(block))
        yield copy
