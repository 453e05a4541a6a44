"""Files to records. Whatever is left out is counted in a warning."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, name_of
from bpg_jax.data.containers.text import Row
from bpg_jax.data.feedback import merge_repeats, rated_replies, with_corrections
from bpg_jax.data.fields.joining import UNMATCHED
from bpg_jax.data.fields.missing import guess, missing
from bpg_jax.data.fields.names import RATED
from bpg_jax.data.fields.rows import OTHER_LABELS, to_record
from bpg_jax.data.formats.adapter import as_turns
from bpg_jax.data.notes import Notes
from bpg_jax.data.records import Message, Record
from bpg_jax.data.source import Source
from bpg_jax.data.usage import Usage
from bpg_jax.errors import UserError
from bpg_jax.terminal import log

Need = Literal["anything", "prompts", "replies", "ratings", "feedback"]
_ONLY_WHOLE = "with a rating only of the whole conversation"
_DAMAGED = (
    "where a spreadsheet took a text that began with -, + or = for a formula, and left an error "
    "such as #NAME? in its place. Restore the text from the original"
)
_FORMULA_ERRORS = frozenset(
    (
        *("#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#N/A", "#NULL!", "#NUM!", "#SPILL!", "#ERROR!"),
        *("#NOM?", "#¿NOMBRE?", "#NOME?", "#NAAM?", "#NAZWA?", "#ИМЯ?", "#WERT!", "#VALEUR!"),
        *("Err:501", "Err:508", "Err:509", "Err:510"),
    )
)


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
    notes, usage = Notes(), Usage()
    yield from scan(data, columns, need, notes, usage)
    named = vars(columns).values()
    if taken := [f"{x!r} as the {name}" for x, name in usage.read_as.items() if x not in named]:
        log.info("Read %s.", ", ".join(taken))
    for warning in notes.warnings():
        log.warning("%s", warning)


def scan(
    data: Data, columns: Columns, need: Need, notes: Notes, usage: Usage | None = None
) -> Iterator[Record]:
    """Streams the records that have what is needed, and tallies the rest in `notes`."""
    source = Source(data, columns, notes, wants_prompts=need == "prompts")
    context, usage = source.context, usage or Usage()
    needs_reply, needs_rating = need not in ("anything", "prompts"), need in ("ratings", "feedback")
    kept, unrated = 0, 0
    for place, row in source.rows():
        if "prompt" not in row or (needs_reply and "completion" not in row):
            raise UserError(f"{place} {_lacks(row, source, need)}")
        if row["prompt"] is None and row.get("completion") is None and needs_reply:
            notes.skip("with neither a prompt nor a reply", place)
            continue
        try:
            if row["prompt"] is None:
                raise UserError("the prompt is empty. Fill it in, or remove the row.")
            record = to_record(row, place, context.scores.parse, notes)
        except UserError as error:
            raise context.explain(place, error) from None
        if columns.system:
            record = _with_system(record, columns.system, notes)
        usage.add(record)
        if _is_damaged(record):
            notes.damaged(_DAMAGED, place)
        elif needs_reply and record.completion is None:
            notes.skip("with no reply", place)
        elif needs_rating and not _is_rated(record, need):
            is_whole = record.conversation_rating is not None
            notes.skip(_ONLY_WHOLE if is_whole else "with no rating", place)
            unrated += 1
        else:
            kept += 1
            if source.scales.are_several and not source.apart:
                source.scales.add(source.name, record.feedback)
            yield record
    usage.finish(source, notes)
    context.scores.finish(is_strict=needs_rating)
    if needs_rating or usage.is_audit:
        source.scales.finish()
    layout, optional = source.layout, () if needs_reply else ("completion", "rating")
    unfound = [name for name in layout.named if name not in (*layout.found, *optional)]
    if unfound and source.naming.header:
        raise UserError(f"{name_of(data)} {missing(unfound, source.naming.example, layout)}")
    if needs_rating and (other := notes.first(OTHER_LABELS)) and kept:
        raise UserError(f"{other}: {OTHER_LABELS}. Other rows' 0 and 1 may be on its scale.")
    if not kept:
        raise UserError(_why_empty(name_of(data), source, notes, unrated=bool(unrated)))


def _lacks(row: Row, source: Source, need: Need) -> str:
    """Names every column that is missing, so that one more run is enough."""
    layout, own = source.layout, source.naming.latest
    needs_reply = need not in ("anything", "prompts")
    wanted = [name for name in ("prompt", "completion")[: 1 + needs_reply] if name not in row]
    if needs_reply and row.keys().isdisjoint(RATED) and not layout.columns.ratings_file:
        is_likely = "rating" in guess([*wanted, "rating"], own, layout)
        wanted += ["rating"] * (is_likely or need != "replies")
    wanted += [x for x in layout.named if x not in (*layout.found, *wanted, "completion", "rating")]
    return missing(wanted, own, layout)


def _is_damaged(record: Record) -> bool:
    texts = [message.content for message in record.prompt]
    return record.completion in _FORMULA_ERRORS or not _FORMULA_ERRORS.isdisjoint(texts)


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
    if layout.found & {"rating", "ratings", "winner"} or source.naming.has_ratings:
        why = " ".join(notes.remarks) or "`bpg rate` collects some."
        return f"{name} holds no ratings: all are empty or unknown. {why}"
    return (
        f"{name} {missing(['rating'], source.naming.example, layout)}\n"
        "If the replies are not rated yet, `bpg rate` collects ratings."
    )
