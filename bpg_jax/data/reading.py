"""Files to records. Whatever is left out is counted in a warning."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, name_of
from bpg_jax.data.feedback import merge_repeats, rated_replies, with_corrections
from bpg_jax.data.fields.joining import UNMATCHED
from bpg_jax.data.fields.layout import ID_NAMES
from bpg_jax.data.fields.rows import OTHER_LABELS, to_record
from bpg_jax.data.formats.adapter import as_turns
from bpg_jax.data.notes import Notes
from bpg_jax.data.records import Message, Record
from bpg_jax.data.source import Source
from bpg_jax.data.usage import Scales, Usage
from bpg_jax.errors import UserError
from bpg_jax.terminal import log

Need = Literal["anything", "prompts", "replies", "ratings", "feedback"]
_ONLY_WHOLE = "with a rating only of the whole conversation"


def iter_records(data: Data, columns: Columns = Columns()) -> Iterator[Record]:
    """Records in the file's order, nothing merged. A conversation gives one for each reply."""
    return _with_warnings(data, columns, "anything")


def read_records(data: Data, columns: Columns = Columns()) -> list[Record]:
    return list(iter_records(data, columns))


def read_prompts(data: Data, columns: Columns = Columns()) -> list[Record]:
    """As `read_records`; a conversation that awaits a reply also gives that prompt."""
    return list(_with_warnings(data, columns, "prompts"))


def read_replies(data: Data, columns: Columns = Columns()) -> list[Record]:
    """Records that all have a completion."""
    return list(_with_warnings(data, columns, "replies"))


def read_rated(data: Data, columns: Columns = Columns()) -> list[Record]:
    """The rated replies. One that is rated on several rows becomes one record."""
    return rated_replies(_with_warnings(data, columns, "ratings"))


def read_feedback(data: Data, columns: Columns = Columns()) -> list[Record]:
    """As `read_rated`, with corrections and whole conversations' ratings too."""
    records = _with_warnings(data, columns, "feedback")
    return with_corrections(merge_repeats(records))


def _with_warnings(data: Data, columns: Columns, need: Need) -> Iterator[Record]:
    notes = Notes()
    yield from scan(data, columns, need, notes)
    for warning in notes.warnings():
        log.warning("%s", warning)


def scan(
    data: Data, columns: Columns, need: Need, notes: Notes, usage: Usage | None = None
) -> Iterator[Record]:
    """Streams the records that have what is needed, and tallies the rest in `notes`."""
    source = Source(data, columns, notes, wants_prompts=need == "prompts")
    layout, needs_reply, usage = (
        source.layout,
        need in ("replies", "ratings", "feedback"),
        usage or Usage(),
    )
    kept, unrated, scales = 0, 0, Scales()
    for place, row in source.rows():
        for name in ("prompt", "completion") if needs_reply else ("prompt",):
            if name not in row:
                raise UserError(f"{place} {layout.missing(name, row if kept else source.header)}")
        if row["prompt"] is None:
            raise UserError(f"{place}: the prompt is empty. Fill it in, or remove the row.")
        try:
            record = to_record(row, place, source.parse_rating, notes)
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        if columns.system:
            record = _with_system(record, columns.system, notes)
        usage.add(record)
        if needs_reply and record.completion is None:
            notes.skip("with no reply", place)
        elif need in ("ratings", "feedback") and not _is_rated(record, need):
            notes.skip(
                _ONLY_WHOLE if record.conversation_rating is not None else "with no rating", place
            )
            unrated += 1
        else:
            kept += 1
            scales.add(source.name, record.ratings)
            yield record
    criteria = (
        [name.partition(".")[0] for name in source.criteria.weights] if source.criteria else []
    )
    usage.finish(source.header, notes, also_read=[*ID_NAMES * source.joined, *criteria])
    scales.finish(notes)
    for name in layout.named if source.header else ():
        if name not in layout.found and (needs_reply or name not in ("completion", "rating")):
            raise UserError(f"{name_of(data)} {layout.missing(name, source.header)}")
    if need in ("ratings", "feedback") and (other := notes.first(OTHER_LABELS)) and kept:
        raise UserError(f"{other}: {OTHER_LABELS}. Other rows' 0 and 1 may be on its scale.")
    if not kept:
        raise UserError(_why_empty(name_of(data), source, notes, unrated=bool(unrated)))


def _is_rated(record: Record, need: Need) -> bool:
    kinds = {entry.kind for entry in record.feedback}
    return bool(kinds if need == "feedback" else kinds & {"rating", "comparison"})


def _with_system(record: Record, text: str, notes: Notes) -> Record:
    """It goes into the fields too, so that what is written out shows what the model saw."""
    if record.prompt and record.prompt[0].role == "system":
        if record.prompt[0].content != text:
            notes.change("the prompt's own system message was used, not --system", record.place)
        return record
    opening = Message("system", text, tools=record.prompt[0].tools if record.prompt else "")
    turns = [opening.as_dict(), *as_turns(record.fields["prompt"])]
    prompt = (opening, *(message._replace(tools="") for message in record.prompt))
    return dataclasses.replace(record, prompt=prompt, fields={**record.fields, "prompt": turns})


def _why_empty(name: str, source: Source, notes: Notes, *, unrated: bool) -> str:
    layout = source.layout
    if not unrated:
        why = " ".join(notes.warnings()) or "It is empty, or has only a header. Check the path."
        return f"{name} holds no records. {why}"
    if _ONLY_WHOLE in notes.skipped:
        return f"{name} rates only whole conversations. This command needs ratings of replies."
    if (apart := layout.columns.ratings_file) or UNMATCHED in notes.skipped:
        return (
            f"No reply in {name} has the id of a rating in {apart or 'it'}. "
            "Name the column that holds the reply's id with --id_column."
        )
    if layout.found & {"rating", "ratings", "winner"}:
        return f"{name} holds no ratings: all are empty. `bpg rate` collects some."
    return (
        f"{name} {layout.missing('rating', source.header)} If the replies are not rated yet, "
        "`bpg rate` collects ratings."
    )
