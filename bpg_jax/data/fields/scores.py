"""Ratings in lists, objects and columns of other names, as a standard row's `judgements`."""

from collections.abc import Iterator, Sequence
from typing import Any

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.text import Row, decoded
from bpg_jax.data.fields.layout import Plan
from bpg_jax.data.fields.names import CRITERIA, HOLDERS, USUAL, column_of, spelling, value_of
from bpg_jax.data.fields.numbers import RatingParser, folded
from bpg_jax.data.notes import Notes, shown
from bpg_jax.errors import UserError

_VALUES = ("score", "rating", "value", "avg", "number", "result")  # Where an object has its own.
_NAMES = ("criterion", "annotation_name", "name", "key")
_ORIGINS = ("labelled_by", "source", "annotator_kind", "feedback_source", "from_source")
_MACHINES = ("model", "eval", "llm", "code", "auto eval", "agent", "program", "ai")
_WITHDRAWN = ("draft", "discarded", "deleted")
# Beside one of these, `name` is that of a score. Elsewhere it may be a person's.
_OF_A_SCORE = ("trace_id", "run_id", "span_id", "data_type", "annotator_kind")
_NOT_SUBMITTED = "a rating that was a draft, or was discarded or deleted, was left out"


class Scores:
    def __init__(self, columns: Columns, notes: Notes, *, guesses: bool = True) -> None:
        self.parse, self._notes = RatingParser(columns.rating_words), notes
        self._is_weighed = bool(columns.criteria)  # Those read the columns that they name.
        self.guesses = guesses  # Whether columns of other names than `rating` are read.
        self._read: set[str] = set()
        self._unread: dict[str, tuple[str, str]] = {}  # By field: the first word, and its place.

    def read(self, row: Row, place: str, plan: Plan) -> None:
        given = row.get("rating")
        if type(given) in (list, dict) or (type(given) is str and given.startswith(("[", "{"))):
            self._open(row, place, plan.renamed.get("rating", "rating"))
        if plan.rated_by and self.guesses:
            self._gather(row, place, plan.rated_by)
            if column_of(row, "annotator_kind"):
                self.label(row, place)

    def _open(self, row: Row, place: str, column: str) -> None:
        """Where `rating`, which the file calls `column`, holds more than numbers or words."""
        given = row["rating"] = decoded(row["rating"])
        users, states = (decoded(row.pop(f"{column}.{x}", None)) for x in ("users", "status"))
        if isinstance(given, list) and isinstance(states, list):  # Argilla's flat export.
            parts = zip(given, users or [None] * len(given), states, strict=True)
            given = [{"value": x, "rater": user, "status": state} for x, user, state in parts]
        if any(isinstance(x, dict) for x in (given if isinstance(given, list) else [given])):
            del row["rating"]
            _add(row, list(self._within(given, {}, place)))

    def _gather(self, row: Row, place: str, columns: Sequence[str]) -> None:
        """Reads columns that only their names suggest are ratings. Those that are, it uses up."""
        if folded(str(row.get("label"))) in ("true", "false", "0", "1", "0.0", "1.0"):
            return  # That is the rating.
        plain = [x for x in columns if spelling(x) not in HOLDERS]
        worth = [x for x in plain or columns if spelling(x) not in CRITERIA]
        found: list[Row] = []
        for column in columns:
            given = decoded(row[column])
            is_comment = column not in plain and plain and isinstance(given, str)
            if is_comment or (self._is_weighed and column in plain):
                continue
            labels = {} if worth == [column] else {"criterion": column}
            parts = list(self._within(given, labels, place))
            usable = [x for x in parts if self._is_rating(x, column, place)]
            found += usable
            if len(usable) == len(parts) and not self._is_weighed:
                del row[column]
        if found or not self._is_weighed:
            _add(row, found)

    def label(self, row: Row, place: str) -> None:
        """For a row that is one score, as tracing tools list them: says what of, and by whom."""
        is_score = any(column_of(row, name) for name in (*_OF_A_SCORE, "criterion"))
        key = next(filter(None, (column_of(row, name) for name in _VALUES)), None)
        is_rated = not row.keys().isdisjoint(("rating", "ratings", "judgements"))
        if key and not is_rated and (is_score or not self._is_weighed):
            row["rating"] = row.pop(key)
            self._open(row, place, key)
        labels = _labels(row)
        if not is_score:
            labels.pop("criterion", None)
        row |= labels
        if folded(str(value_of(row, "data_type"))) == "categorical":  # Its number may be a dummy.
            row["rating"] = value_of(row, "string_value")
        is_word = "criterion" in labels and isinstance(row.get("rating"), str)
        if is_word and not self._is_rating(row, "", place):
            row["rating"] = None

    def finish(self, *, is_strict: bool) -> None:
        """Leaving out only those ratings that are unknown words would skew the rest."""
        for name, (word, place) in self._unread.items():
            problem = f"{place}: {shown(name)} is {word}, which is no rating"
            remedy = "say what its words mean: --rating_words='bad=0,fine=1,good=2,n/a='"
            if is_strict and name in self._read:
                raise UserError(
                    f"{problem}. Correct it, name another --rating_column, or {remedy}."
                )
            self._notes.remark(f"{problem}, so it was not used. If it is one, {remedy}.")

    def _is_rating(self, part: Row, column: str, place: str) -> bool:
        name, value = str(part.get("criterion") or column), part["rating"]
        if not self.parse.reads(value):
            self._unread.setdefault(name, (shown(value), place))
            return False
        if self.parse.apart(value) is not None:
            self._read.add(name)
        return True

    def _within(self, given: Any, labels: Row, place: str) -> Iterator[Row]:
        if isinstance(given, list):
            for item in given:
                yield from self._within(item, labels, place)
        elif not isinstance(given, dict):
            if given is not None:
                yield labels | {"rating": given}
        elif str(value_of(given, "status")).lower() in _WITHDRAWN:
            self._notes.change(_NOT_SUBMITTED, place)
        elif isinstance(given.get("name"), list):  # A list of objects, kept as lists of fields.
            parts = zip(*given.values(), strict=True)
            for part in parts:
                yield from self._within(dict(zip(given, part, strict=True)), labels, place)
        elif keys := [key for name in _VALUES if (key := column_of(given, name))]:
            own = _labels(given)
            if rater := value_of(given, "rater", *USUAL["rater"], "user_id"):
                own["rater"] = rater
            yield from self._within(value_of(given, *keys), labels | own, place)
        else:
            for criterion, part in given.items():
                yield from self._within(part, labels | {"criterion": criterion}, place)


def _labels(score: Row) -> Row:
    origin = decoded(value_of(score, *_ORIGINS))
    origin = origin.get("type") if isinstance(origin, dict) else origin
    labels = {
        "criterion": value_of(score, *_NAMES),
        "scale": score.get("scale"),
        "labelled_by": "model" if folded(str(origin)) in _MACHINES else None,
    }
    return {name: value for name, value in labels.items() if value is not None}


def _add(row: Row, parts: list[Row]) -> None:
    """In the plainest form that loses nothing."""
    if len(parts) == 1 and "judgements" not in row:
        row |= parts[0]
    elif parts:
        row["judgements"] = [*(row.get("judgements") or ()), *parts]
    else:
        row.setdefault("rating", None)
