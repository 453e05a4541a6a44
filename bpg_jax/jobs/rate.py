"""`rate`: blind rating in the terminal, through a sheet, or by a model."""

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
from bpg_jax.data.records import Record
from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.jobs.guard import guarded
from bpg_jax.options import overridden
from bpg_jax.rating.blind import (
    Answer,
    Item,
    Scale,
    Terms,
    item_key,
    rated_row,
    read_rubric,
    rubric_files,
    shuffled_items,
)
from bpg_jax.rating.interview import Answers, interview, saved
from bpg_jax.rating.programs import Asking, RatingFunction, name_of_program, terms_of_program
from bpg_jax.rating.sheet import SUFFIXES, read_sheet, write_sheet
from bpg_jax.rating.sources import part_paths, read_sources, refuse_losing
from bpg_jax.terminal import log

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


@guarded
def rate(
    data: Data,
    out: PathLike,
    scale: Scale = _ZERO_TO_TWO,
    *,
    sheets: PathLike | Sequence[PathLike] = (),
    sheet_encoding: str | None = None,
    rater: str | None = None,
    rubric: PathLike | None = None,
    criterion: str | None = None,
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
    inputs = [*paths, *filled, *columns.joined_files, *rubric_files(rubric)]
    _refuse_repeats([*paths, *filled])
    # With a sheet to read, --worksheet is about that, unless only --data is a workbook.
    on_sheet = dataclasses.replace(columns, encoding=sheet_encoding)
    if any(str(path).lower().endswith(".xlsx") for path in filled):
        columns = dataclasses.replace(columns, worksheet=None)
    sources = read_sources(data, columns)
    items = shuffled_items((r for records in sources.values() for r in records), seed)
    terms = Terms(scale, read_rubric(rubric))
    terms = terms_of_program(program, None, terms.rubric) if program else terms
    terms = dataclasses.replace(terms, criterion=criterion, is_blind=len(sources) > 1)
    if program and (filled or files.as_path(out).suffix.lower() in SUFFIXES):
        raise UserError("A model as rater needs no sheet. Give it an --out that ends in .jsonl.")
    if files.as_path(out).suffix.lower() in SUFFIXES:
        if filled:
            raise UserError("With --sheet, --out gets the rated records. End its name in .jsonl.")
        write_sheet(files.new_file(out, overwrite=overwrite), items, scale, terms.rubric)
        return Rated(str(out), len(items))
    if files.as_path(out).suffix.lower() not in (".jsonl", ".json", ".ndjson"):
        raise UserError(
            f"{out} is neither records nor a sheet. End --out in .jsonl to rate in the terminal, "
            "or in .xlsx, .csv or .tsv for a sheet."
        )

    parts = {path: sources[name] for name, path in part_paths(out, sources).items()}
    everything = [record for records in sources.values() for record in records]
    outputs = {str(out): everything, **parts}
    target, unreadable = files.as_path(out), 0
    if any(record.feedback for record in everything):
        log.info(f"Some replies already have ratings. {out} will hold only the new ones.")

    def claim(may_replace: bool) -> None:
        for path in outputs:
            files.new_file(path, overwrite=may_replace, inputs=inputs)

    if filled:
        claim(overwrite)
        answers = _from_sheets(filled, items, scale, terms.rubric, on_sheet, rater)
        _write(outputs, answers, terms)
    elif program:
        name = rater or name_of_program(program)
        asking = Asking(program, [item.records[0] for item in items], target)
        claim(overwrite or asking.may_replace(list(outputs), name))
        with asking.ratings(terms.scale) as ratings:
            given = zip(items, ratings, strict=True)
            answers = {x.key: [Answer(r, name)] for x, r in given if r is not None}
            _write(outputs, answers, terms)
        unreadable = len(items) - len(answers)
    else:
        claim(overwrite or target.exists())
        for path in outputs if overwrite else ():
            files.as_path(path).unlink(missing_ok=True)
        earlier, terms = saved(target, items, terms)
        remedy = f"Restore {out}, or move that file away."
        refuse_losing(parts, _rows(everything, earlier, terms), out, remedy)
        interview(items, earlier, target, terms, rater)
        answers, _ = saved(target, items, terms)
        _write(parts, answers, terms)
    written = tuple(path for path in parts if files.as_path(path).exists())
    return Rated(str(out), len(items), len(answers), written, unreadable)


def _refuse_repeats(paths: Sequence[PathLike]) -> None:
    seen = set()
    for path in paths:
        if (real := os.path.realpath(files.as_path(path))) in seen:
            raise UserError(f"{path} would be used twice. Give each --data and --sheet once.")
        seen.add(real)


def _from_sheets(
    paths: list[PathLike],
    items: list[Item],
    scale: Scale,
    rubric: str,
    columns: Columns,
    rater: str | None,
) -> Answers:
    answers: Answers = {}
    for path, name in zip(paths, _sheet_names(paths), strict=True):
        for key, answer in read_sheet(path, items, scale, rubric, columns):
            answers.setdefault(key, []).append(answer._replace(rater=answer.rater or rater or name))
    if blank := len(items) - len(answers):
        log.warning(f"Left out {counted(blank, 'reply')} that no sheet gives a rating.")
    return answers


def _sheet_names(paths: list[PathLike]) -> list[str | None]:
    """What tells several sheets' raters apart, without the folders that all of them lie in."""
    whole = [os.path.abspath(files.as_path(path)) for path in paths]
    return [os.path.relpath(x, os.path.commonpath(whole)) if whole[1:] else None for x in whole]


def _rows(records: list[Record], answers: Answers, terms: Terms) -> list[dict[str, Any]]:
    return [rated_row(r, answers[key], terms) for r in records if (key := item_key(r)) in answers]


def _write(outputs: dict[str, list[Record]], answers: Answers, terms: Terms) -> None:
    """A file none of whose replies was rated is not left with another run's ratings."""
    for path, records in outputs.items():
        if rows := _rows(records, answers, terms):
            write_records(path, rows)
        else:
            files.remove(files.as_path(path))
