"""The replies to rate, by the bot that wrote them, and the files that their ratings go to."""

import os
import re
from collections.abc import Iterable
from typing import Any

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, paths_of
from bpg_jax.data.feedback import merge_repeats
from bpg_jax.data.fields.numbers import to_name
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_records, read_replies
from bpg_jax.data.records import Record
from bpg_jax.errors import UserError
from bpg_jax.rating.blind import item_key

_MOST_MODELS = 10  # A log that mixes more is not a comparison, and gets no file for each.


def read_sources(data: Data, columns: Columns) -> dict[str, list[Record]]:
    """The replies by file, or by model if one file holds several. Names are fit for file names."""
    paths = paths_of(data)
    parts: list[Data] = [*paths] or [data]
    groups = [merge_repeats(read_replies(part, columns)) for part in parts]
    names = [files.as_path(path).stem for path in paths] or ["records"]
    if len(groups) == 1:
        by_model: dict[str, list[Record]] = {}
        for record in groups[0]:
            by_model.setdefault(record.origin.model or "unnamed", []).append(record)
        if len(by_model) <= _MOST_MODELS:
            names, groups = list(by_model), list(by_model.values())
    names = [re.sub(r"[^\w-]+", "-", name)[:40] for name in names]
    if len(set(map(str.casefold, names))) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return dict(zip(names, groups, strict=True))


def part_paths(out: files.PathLike, names: Iterable[str]) -> dict[str, str]:
    """Where each source's share goes, if there are several."""
    paths = {name: f"{os.path.splitext(out)[0]}.{name}.jsonl" for name in names}
    return paths if len(paths) > 1 else {}


def read_written(data: Data) -> list[Record]:
    """Rated rows, each with the prompt that its rater saw: no history is rebuilt from others."""
    return read_records(data, Columns(turn_column=""))


def refuse_losing(
    paths: Iterable[files.PathLike], rows: list[dict[str, Any]], source: files.PathLike, remedy: str
) -> None:
    """Files that are rewritten from `source` may hold no answer that is missing from its `rows`."""
    known = _answers(read_written(rows) if rows else [])
    for path in paths:
        if not files.as_path(path).exists() or not files.as_path(path).read_bytes().strip():
            continue
        if missing := _answers(read_written(path)) - known:
            raise UserError(
                f"{path} holds {counted(len(missing), 'answer')} that {source} lacks, so it is "
                f"left as it is. {remedy}"
            )


def _answers(records: Iterable[Record]) -> set[tuple[str, str | None]]:
    return {
        (item_key(record), to_name(rater))
        for record in records
        for rater in record.fields.get("raters") or [record.fields.get("rater")]
    }
