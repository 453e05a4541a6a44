"""Records to standard rows, and rows to a file of JSON lines."""

import dataclasses
import gzip
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers import parquet, workbooks
from bpg_jax.data.containers.opening import DELIMITED, UNREAD, Data, paths_of
from bpg_jax.data.records import Feedback, Message, Record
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


def to_rows(records: Iterable[Record]) -> Iterator[dict[str, Any]]:
    """Rows that `read_feedback` reads back to these records. Unknown fields are left behind."""
    for record in records:
        # A corrected reply is made anew from the reply that it corrects.
        own = [x for x in record.feedback if x.kind != "correction" or x.correction is not None]
        if record.feedback and not own:
            continue
        row = {
            "prompt": [message.as_dict() for message in record.prompt],
            "tools": json.loads(record.prompt[0].tools or "null") if record.prompt else None,
            "completion": [record.reply.as_dict()] if record.reply_extras else record.completion,
            "conversation_id": record.conversation,
            "sample_id": record.sample_id,
            "token_ids": record.token_ids,
            "logprobs": record.logprobs,
            "finish_reason": None if record.finished else "length",
            "trained_on": record.trained_on or None,
            **dataclasses.asdict(record.origin),
        }
        yield {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in row.items()
            if value not in (None, ())
        } | feedback_fields(own)


def shaped_like_prompt(reply: Message, record: Record) -> Any:
    """TRL pairs a text prompt with a text reply. Only a message has a place for reasoning."""
    is_plain = isinstance(record.fields.get("prompt"), str) and not reply.extras
    return reply.content if is_plain else [reply.as_dict()]


def feedback_fields(feedback: Sequence[Feedback]) -> dict[str, Any]:
    """The standard fields, in the plainest form that loses nothing."""
    parts = [_fields(entry) for entry in feedback]
    if len(parts) <= 1:
        return parts[0] if parts else {}
    if len({entry._replace(value=0, rater=None) for entry in feedback}) > 1 or feedback[0].group:
        return {"judgements": parts}
    labels = {name: value for name, value in parts[0].items() if name not in ("rating", "rater")}
    ratings, raters = [x.value for x in feedback], [x.rater for x in feedback]
    return {"ratings": ratings} | ({"raters": raters} if any(raters) else {}) | labels


def _fields(entry: Feedback) -> dict[str, Any]:
    said: dict[str, dict[str, Any]] = {
        "rating": {"rating": entry.value},
        "conversation": {"conversation_rating": entry.value},
        "comparison": {"comparison_id": entry.group, "rank": entry.value},
        "correction": {"correction": entry.correction},
    }
    labels = {
        "rater": entry.rater,
        "scale": entry.scale,
        "criterion": entry.criterion,
        "labelled_by": "model" if entry.by_model else None,
        "wave": entry.wave,
        "rubric": entry.rubric,
        "blinded_by": "bpg" if entry.blind else None,
    }
    return said[entry.kind] | {name: value for name, value in labels.items() if value is not None}
