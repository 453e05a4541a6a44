"""`rate`: a blind round, in the terminal or through a sheet."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from typing import Any

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, paths_of
from bpg_jax.data.fields.numbers import to_name
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_records
from bpg_jax.data.records import Record
from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.options import overridden
from bpg_jax.rating.blind import (
    Answer,
    Item,
    Scale,
    item_key,
    rated_row,
    shuffled_items,
)
from bpg_jax.rating.interview import interview
from bpg_jax.rating.programs import RatingFunction, ask_each, name_of_program
from bpg_jax.rating.sheet import SUFFIXES, read_sheet, write_sheet
from bpg_jax.rating.sources import part_paths, read_sources
from bpg_jax.terminal import log

Answers = dict[str, list[Answer]]  # By item key.

_ZERO_TO_TWO = Scale()


@dataclasses.dataclass(frozen=True)
class Rated:
    out: str
    items: int  # Distinct replies to rate.
    rated: int | None = None  # Items with a rating so far; None for a blank sheet.
    parts: tuple[str, ...] = ()  # Each model's share of `out`, for `compare`.
    unreadable: int = 0  # A program's answers that held no rating.

    def __str__(self) -> str:
        if self.rated is None:
            return (
                f"Wrote {counted(self.items, 'reply')} to {self.out}, shuffled and unnamed. Once "
                "its `rating` column is filled in, run the same command with "
                f"--sheet={shlex.quote(self.out)} --out=rated.jsonl."
            )
        lines = [f"{self.rated:,} of {counted(self.items, 'reply')} rated."]
        if self.unreadable:
            lines.append(f"{counted(self.unreadable, 'answer')} could not be read as a rating.")
        if self.rated:
            lines.append(f"The ratings are in {self.out}, ready for `bpg train`.")
        if len(self.parts) > 1:
            first, second = map(shlex.quote, self.parts[:2])
            lines.append(f"Next: bpg compare --baseline={first} --candidate={second}")
        return "\n".join(lines)


def rate(
    data: Data,
    out: PathLike,
    scale: Scale = _ZERO_TO_TWO,
    *,
    sheets: PathLike | Sequence[PathLike] = (),
    sheet_encoding: str = "utf-8-sig",
    rater: str | None = None,
    program: RatingFunction | None = None,
    seed: int = 0,
    columns: Columns = Columns(),
    overwrite: bool = False,
    **flags: Any,
) -> Rated:
    """Has the replies in `data` rated by someone who cannot see which model wrote which.

    An `out` that ends in .xlsx, .csv or .tsv becomes a sheet to fill in. Any other gets the rated
    records: from the filled-in `sheets` or a `program` if given, and else from questions in the
    terminal, resuming where `rater` left off. With several files or models, each one's records
    also go beside `out`.
    """
    scale, columns = overridden(flags, scale, columns)
    paths, filled, rater = paths_of(data), paths_of(sheets), to_name(rater)
    inputs = [*paths, *filled, *columns.joined_files]
    _refuse_repeats(paths, filled, [out])
    files.refuse_inputs(out, inputs)
    # With a sheet to read, --worksheet is about that, unless only --data is a workbook.
    on_sheet = dataclasses.replace(columns, encoding=sheet_encoding)
    if any(str(path).lower().endswith(".xlsx") for path in filled):
        columns = dataclasses.replace(columns, worksheet=None)
    sources = read_sources(data, columns)
    items = shuffled_items((r for records in sources.values() for r in records), seed)
    if program and (filled or files.as_path(out).suffix.lower() in SUFFIXES):
        raise UserError("A model as rater needs no sheet. Give it an --out that ends in .jsonl.")
    if files.as_path(out).suffix.lower() in SUFFIXES:
        if filled:
            raise UserError("With --sheet, --out gets the rated records. End its name in .jsonl.")
        write_sheet(files.new_file(out, overwrite=overwrite), items, scale)
        return Rated(str(out), len(items))
    if files.as_path(out).suffix.lower() not in (".jsonl", ".json", ".ndjson"):
        raise UserError(
            f"{out} is neither records nor a sheet. End --out in .jsonl to rate in the terminal, "
            "or in .xlsx, .csv or .tsv for a sheet."
        )

    parts = {path: sources[name] for name, path in part_paths(out, sources).items()}
    _refuse_repeats(paths, filled, list(parts))
    resuming = not filled and not program and not overwrite and files.as_path(out).exists()
    for path in (out, *parts):
        files.new_file(path, overwrite=overwrite or resuming, inputs=inputs)
    if any(record.ratings for item in items for record in item.records):
        log.info(f"Some replies already have ratings. {out} will hold only this round's.")
    everything, unreadable = [record for records in sources.values() for record in records], 0
    if filled:
        answers = _from_sheets(filled, items, scale, on_sheet, rater)
        _write(out, everything, answers)
    elif program:
        name = rater or name_of_program(program)
        with ask_each(program, [item.records[0] for item in items], files.as_path(out)) as ratings:
            given = zip(items, ratings, strict=True)
            answers = {x.key: [Answer(r, name, by_model=True)] for x, r in given if r is not None}
            _write(out, everything, answers)
        unreadable = len(items) - len(answers)
    else:
        for path in (out, *parts) if overwrite else ():
            files.as_path(path).unlink(missing_ok=True)
        answers = _from_terminal(files.as_path(out), items, scale, rater)
    written = [path for path, records in parts.items() if _write(path, records, answers)]
    return Rated(str(out), len(items), len(answers), tuple(written), unreadable)


def _refuse_repeats(*lists: Sequence[PathLike]) -> None:
    seen = set()
    for path in (path for paths in lists for path in paths):
        if (real := os.path.realpath(files.as_path(path))) in seen:
            raise UserError(
                f"{path} would be used twice. Give each --data and --sheet once, and give --out "
                "a name of its own."
            )
        seen.add(real)


def _from_sheets(
    paths: list[PathLike],
    items: list[Item],
    scale: Scale,
    columns: Columns,
    rater: str | None,
) -> Answers:
    answers: Answers = {}
    for path in paths:
        default = rater or (str(path) if len(paths) > 1 else None)
        for key, answer in read_sheet(path, items, scale, columns):
            answers.setdefault(key, []).append(answer._replace(rater=answer.rater or default))
    if blank := len(items) - len(answers):
        log.warning(f"Left out {counted(blank, 'reply')} that no sheet gives a rating.")
    return answers


def _from_terminal(out: files.Path, items: list[Item], scale: Scale, rater: str | None) -> Answers:
    earlier = _saved(out, items, scale)
    done = {key for key, answers in earlier.items() if rater in [a.rater for a in answers]}
    if earlier and not (content := out.read_bytes()).endswith(b"\n"):  # As some editors leave it.
        with files.replacing(out) as scratch:
            scratch.write_bytes(content + b"\n")
    log.info(
        f"{counted(len(items) - len(done), 'reply')} to rate. Each answer is saved at once; "
        "to resume, run the command again without --overwrite."
    )
    interview(items, done, out, scale, rater)
    return _saved(out, items, scale)


def _saved(out: files.Path, items: list[Item], scale: Scale) -> Answers:
    """The answers in `out`: each rater's last, for each item."""
    if not out.exists() or not out.read_bytes().strip():
        return {}
    keys = {item.key for item in items}
    given: dict[str, dict[str | None, float]] = {}
    for record in read_records(out):
        if (key := item_key(record)) not in keys or len(record.ratings) != 1:
            raise UserError(
                f"{record.place} is not an answer from this round, so the file cannot be resumed. "
                "Choose another --out, or pass --overwrite."
            )
        scale.check(record.ratings, record.place)
        given.setdefault(key, {})[next(iter(record.raters), None)] = record.ratings[0]
    return {key: [Answer(r, name) for name, r in named.items()] for key, named in given.items()}


def _write(path: PathLike, records: list[Record], answers: Answers) -> bool:
    """Writes those of `records` that were rated, if any were."""
    rows = [rated_row(r, answers[key]) for r in records if (key := item_key(r)) in answers]
    if rows:
        write_records(path, rows)
    return bool(rows)
