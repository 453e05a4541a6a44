"""Tables in which not every row is what it seems: withdrawn, a preview, rejected or cut."""

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.names import column_of, value_of, without
from bpg_jax.data.fields.numbers import folded, to_number
from bpg_jax.data.formats.adapter import Context
from bpg_jax.errors import UserError

# Qualtrics' status, as a bit of its code or a word of its name.
_NOT_RESPONSES = {"preview": 1, "test": 2, "spam": 8, "synthetic": 256}
_DIFY_KEEPS = 500  # Characters of a reply. It adds three dots to one that it cuts.
_DELETED = ("deleted", "is_deleted", "_tainted")
_WEIGHTS = ("weight", "sample_weight", "loss_weight")
WITHDRAWALS = (*_DELETED, "deleted_at", *_WEIGHTS, "status")


def withdrawn(place: str, row: Row, context: Context) -> Rows:
    is_deleted = any(str(value_of(row, x)).lower() in ("true", "yes", "1", "1.0") for x in _DELETED)
    status = folded(str(value_of(row, "status")))
    if is_deleted or folded(str(value_of(row, "deleted_at"))) not in ("none", "null", "0", "nat"):
        context.notes.skip("marked as deleted", place)
    elif status in ("deleted", "discarded", "draft"):
        context.notes.skip(f"whose status is {status}", place)
    elif to_number(value_of(row, *_WEIGHTS), decimal_comma=True) == 0:
        context.notes.skip("of weight 0", place)
    else:
        yield place, row


def qualtrics(place: str, row: Row, context: Context) -> Rows:
    if not (column := column_of(row, "ResponseId")):
        yield place, row
        return
    name, status = str(row[column]), folded(str(value_of(row, "Status")))
    code = int(min(abs(to_number(status, decimal_comma=True) or 0), 2**20))
    kinds = [kind for kind, bit in _NOT_RESPONSES.items() if code & bit or kind in status.split()]
    if folded(name).replace(" ", "") == "responseid" or name.startswith('{"ImportId"'):
        context.notes.skip("of Qualtrics' further headers", place)
    elif kinds:
        context.notes.skip(f"that Qualtrics marks as a {kinds[0]} response", place)
    else:
        yield place, {"rater": row[column]} | without(row, column_of(row, "Status") or "")


def mechanical_turk(place: str, row: Row, context: Context) -> Rows:
    if folded(context.layout.columns.rating_column) == "reward":
        raise UserError(
            "this is from Mechanical Turk, where Reward is the worker's pay. "
            "Give --rating_column one of the Answer columns."
        )
    if folded(str(value_of(row, "AssignmentStatus"))) == "rejected":
        context.notes.skip("rejected on Mechanical Turk", place)
    else:
        yield place, row


def dify(place: str, row: Row, context: Context) -> Rows:
    reply = row[column := column_of(row, "ai_response") or ""]
    # A line break that was two characters when Dify counted is one here.
    lengths = range(_DIFY_KEEPS - f"{reply}".count("\n"), _DIFY_KEEPS + 1)
    if isinstance(reply, str) and reply.endswith("...") and len(reply) - 3 in lengths:
        context.notes.change(
            f"Dify's export cut the reply at {_DIFY_KEEPS} characters, so it counts as unfinished. "
            "The rater saw all of it",
            place,
        )
        row = row | {column: reply.removesuffix("..."), "finish_reason": "length"}
    yield place, row
