"""Records to a file of JSON lines."""

import dataclasses
import gzip
import json
from collections.abc import Iterable, Mapping
from typing import Any

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers import parquet, workbooks
from bpg_jax.data.containers.opening import DELIMITED, UNREAD, Data, paths_of
from bpg_jax.errors import UserError

_OTHER_FORMATS = (*DELIMITED, *UNREAD, *parquet.SUFFIXES, *workbooks.SUFFIXES, ".html", ".pdf")


@dataclasses.dataclass(frozen=True)
class Written:
    """The result of a job that makes records. It can be given to another as its data."""

    out: str | None
    records: list[dict[str, Any]] = dataclasses.field(
        default_factory=list, kw_only=True, repr=False, compare=False
    )

    @property
    def home(self) -> str:
        return self.out or "`.records`"


def records_file(
    out: files.PathLike | None, data: Data, columns: Columns, *, overwrite: bool
) -> files.Path | None:
    """Checks, before any work is done, that `out` may be written and is named for what it is."""
    if out is None:
        return None
    target = files.new_file(
        out, overwrite=overwrite, inputs=[*paths_of(data), *columns.joined_files]
    )
    if target.name.lower().removesuffix(".gz").endswith(_OTHER_FORMATS):
        raise UserError(f"{out} would hold JSON lines, not what its name says. End it in .jsonl.")
    return target


def write_records(path: files.PathLike | None, rows: Iterable[Mapping[str, Any]]) -> None:
    """Replaces `path`, if there is one, only once every row is written."""
    if path is None:
        return
    with files.replacing(path) as scratch, scratch.open("wb") as stream:
        if str(path).lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", fileobj=stream, mtime=0) as packed:
                packed.writelines(map(json_line, rows))
        else:
            stream.writelines(map(json_line, rows))


def json_line(row: Mapping[str, Any]) -> bytes:
    # Half a character in a passed-through field comes out as the JSON escape it came in as.
    return (json.dumps(dict(row), ensure_ascii=False) + "\n").encode(errors="backslashreplace")
