"""Files to records. Whatever is left out is counted in a warning."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Literal

from bpg_jax.data.columns import Columns
from bpg_jax.data.formats.joining import UNMATCHED
from bpg_jax.data.formats.rows import to_record
from bpg_jax.data.formats.sources import Source
from bpg_jax.data.notes import Notes
from bpg_jax.data.records import RATING_FIELDS, Record
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.terminal import log

Need = Literal["anything", "prompts", "replies", "ratings"]


def iter_records(path: PathLike, columns: Columns = Columns()) -> Iterator[Record]:
    """Records in the file's order, nothing merged. A conversation gives one for each reply."""
    return _with_warnings(path, columns, "anything")


def read_records(path: PathLike, columns: Columns = Columns()) -> list[Record]:
    return list(iter_records(path, columns))


def read_prompts(path: PathLike, columns: Columns = Columns()) -> list[Record]:
    """As `read_records`; a conversation that awaits a reply also gives that prompt."""
    return list(_with_warnings(path, columns, "prompts"))


def read_replies(path: PathLike, columns: Columns = Columns()) -> list[Record]:
    """Records that all have a completion."""
    return list(_with_warnings(path, columns, "replies"))


def read_rated(path: PathLike, columns: Columns = Columns()) -> list[Record]:
    """The rated replies. One that is rated on several rows becomes one record."""
    return merge_repeats(_with_warnings(path, columns, "ratings"))


def _with_warnings(path: PathLike, columns: Columns, need: Need) -> Iterator[Record]:
    notes = Notes()
    yield from scan(path, columns, need, notes)
    for warning in notes.warnings():
        log.warning("%s", warning)


def scan(path: PathLike, columns: Columns, need: Need, notes: Notes) -> Iterator[Record]:
    """Streams the records that have what is needed, and tallies the rest in `notes`."""
    source = Source(path, columns, notes)
    layout, needs_reply = source.layout, need in ("replies", "ratings")
    kept = unrated = 0
    for place, row in source.replies(open_prompts=need == "prompts"):
        for name in ("prompt", "completion") if needs_reply else ("prompt",):
            if name not in row:
                raise UserError(f"{place} {layout.missing(name, row if kept else source.header)}")
        if row["prompt"] is None:
            raise UserError(f"{place}: the prompt is empty. Fill it in, or remove the row.")
        try:
            record = to_record(row, place, source.parse_rating, notes)
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        if needs_reply and record.completion is None:
            notes.skip("with no reply", place)
        elif need == "ratings" and not record.ratings:
            notes.skip("with no rating", place)
            unrated += 1
        else:
            kept += 1
            yield record
    for name in layout.named if source.header else ():
        if name not in layout.found and (needs_reply or name not in ("completion", "rating")):
            raise UserError(f"{path} {layout.missing(name, source.header)}")
    if unrated and not kept:
        if columns.ratings_file or UNMATCHED in notes.skipped:
            raise UserError(
                f"No reply in {path} has the id of a rating in {columns.ratings_file or 'it'}. "
                "Name the column that holds the reply's id with --id_column."
            )
        if layout.found & {"rating", "ratings"}:
            raise UserError(f"{path} holds no ratings: all are empty. `bpg rate` collects some.")
        raise UserError(
            f"{path} {layout.missing('rating', source.header)} If the replies are not rated yet, "
            "`bpg rate` collects ratings."
        )
    if not kept:
        why = " ".join(notes.warnings()) or "It is empty, or has only a header. Check the path."
        raise UserError(f"{path} holds no records. {why}")


def merge_repeats(records: Iterable[Record]) -> list[Record]:
    """One record for each reply, with all its ratings, in the order of first appearance."""
    repeats: dict[tuple[object, ...], list[Record]] = {}
    for record in records:
        repeats.setdefault(record.identity, []).append(record)
    return [rows[0] if len(rows) == 1 else _merged(rows) for rows in repeats.values()]


def _merged(rows: list[Record]) -> Record:
    base = next((row for row in rows if row.logprobs is not None), rows[0])
    ratings = [rating for row in rows for rating in row.ratings]
    raters = [rater for row in rows for rater in row.raters or [None] * len(row.ratings)]
    fields = {name: value for name, value in base.fields.items() if name not in RATING_FIELDS}
    fields["ratings"] = ratings
    if any(raters):
        fields["raters"] = raters
    return dataclasses.replace(
        base, ratings=tuple(ratings), raters=tuple(fields.get("raters", ())), fields=fields
    )
