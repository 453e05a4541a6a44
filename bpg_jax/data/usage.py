"""What a whole read shows and no single row does: which columns were used."""

from bpg_jax.data.containers.limits import MAX_COLUMNS
from bpg_jax.data.fields.missing import as_flag, guess
from bpg_jax.data.fields.names import ID_NAMES, SPOKEN, spelled, spelling
from bpg_jax.data.fields.rows import READ_FIELDS
from bpg_jax.data.notes import Notes, shown
from bpg_jax.data.records import Record
from bpg_jax.data.source import Source

_IN_THE_PROMPT = "If the bot saw it, make it part of the prompt, as --context_column does"
# Fields that usually change what a record means, and what to do about each.
_TELLING = {
    **dict.fromkeys(("input", "inputs", "instruction", "context", "history"), _IN_THE_PROMPT),
    "rejected": "If it is a worse reply, call the better one `chosen`",
    **dict.fromkeys(
        ("images", "image", "attachments", "functions"),
        "If the bot saw it, the replies may rest on what the model cannot see",
    ),
    **dict.fromkeys(
        ("systemprompt", "systemmessage", "instructions"),
        "If the bot saw it as its system message, name it with --system_column",
    ),
    **dict.fromkeys(
        ("weight", "weights", "sampleweight", "lossweight", "count"),
        "Every row counts alike, unless its weight is 0",
    ),
    **dict.fromkeys(
        ("status", "state", "error", "skipped", "wascancelled"),
        "If it marks rows that are not to be trusted, remove those",
    ),
    **dict.fromkeys(
        ("toolcalls", "reasoning", "reasoningcontent", "thinking"),
        "If it is part of the reply, put it in the reply's message",
    ),
}
_HARMLESS: tuple[object, ...] = (None, "", False, [], {}, "False", "false", "0", "[]", "{}")
_WELL = ("1", "1.0", "success", "completed", "complete", "ok", "done", "submitted", "approved")
# By adapters, which pass them on.
_READ_EARLIER = spelled(
    "assignment_status turn deleted is_deleted deleted_at _tainted parent_id parent_message_id"
)


class Usage:
    """After `finish`, `used` and `unused` hold the file's own names for its columns."""

    def __init__(self, *, is_audit: bool = False) -> None:
        self.is_audit = is_audit  # Then what would stop `train` stops the read too.
        self.used: list[str] = []
        self.unused: list[str] = []
        self.read_as: dict[str, str] = {}
        self.rating_flag: str | None = None  # Names the unused column that is most like a rating.
        self._seen: set[str] = set()
        self._watched: set[str] = set()  # Telling fields that have been harmless so far.
        self._filled: dict[str, str] = {}  # The others, with the place where they first were not.

    def add(self, record: Record) -> None:
        row = record.fields
        if not self._seen.issuperset(row) and len(self._seen) < MAX_COLUMNS:
            self._watched |= {x for x in row.keys() - self._seen if spelling(x) in _TELLING}
            self._seen.update(row)
        for name in self._watched and [x for x in self._watched if _tells(row.get(x))]:
            self._watched.remove(name)
            self._filled[name] = record.place

    def finish(self, source: Source, notes: Notes) -> None:
        naming, weights = source.naming, source.criteria.weights if source.criteria else ()
        read = {*READ_FIELDS, *(x for key in source.apart.keys for x in (*key, *ID_NAMES))}
        read.update(name.partition(".")[0] for name in (*weights, *naming.read_as) if "." in name)
        left = {spelling(x.removeprefix("original_")) for x in self._seen - read}
        left = left.difference(_READ_EARLIER, map(spelling, (*read, *weights)))
        for name in (x for x in naming.header if x != SPOKEN):
            is_left = not left.isdisjoint(map(spelling, (name, naming.read_as.get(name, name))))
            (self.unused if is_left else self.used).append(name)
        self.read_as = {x: name for x, name in naming.read_as.items() if x in self.used}
        unused = {name: naming.example[name] for name in self.unused}
        if column := guess(["rating"], unused, source.layout).get("rating"):
            self.rating_flag = as_flag("rating", column)
        own = {name: column for column, name in naming.read_as.items()}
        for name, place in self._filled.items():
            if name not in read:
                field, remedy = shown(own.get(name, name)), _TELLING[spelling(name)]
                notes.remark(f"The field {field} was not used (first: {place}). {remedy}.")


def _tells(value: object) -> bool:
    return value not in _HARMLESS and str(value).lower() not in _WELL
