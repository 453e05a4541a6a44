"""A record that holds several messages or replies, as a row for each."""

from collections.abc import Iterator
from typing import Any

from bpg_jax.data.containers.text import Row, Rows, decoded
from bpg_jax.data.fields.names import USUAL, column_of, value_of, without
from bpg_jax.data.fields.speakers import speaker_of, text_key
from bpg_jax.data.formats.adapter import Context, name_for
from bpg_jax.data.formats.links import IDS, PARENTS
from bpg_jax.errors import UserError

_CHILDREN = ("replies", "children", "steps")
TREES = (*_CHILDREN, "mapping", "message_tree_id", "messages")
REPLY_LISTS = ("completions", "responses", "answers", "generations", "replies")
# Lists that run beside a list of texts, and what one item of each is.
_PARALLEL = {"ratings": "rating", "scores": "rating", "ranks": "rank", "models": "model"}


def is_tree(row: Row) -> bool:
    if isinstance(messages := row.get("messages"), list):  # Most are one branch, read as a list.
        last = messages[-1] if messages else None
        if not isinstance(last, dict) or value_of(last, *PARENTS) is None:
            return False
        parents = [f"{value_of(x, *PARENTS)}" for x in messages if isinstance(x, dict)]
        return len(set(parents)) < len(parents)
    if isinstance(mapping := row.get("mapping"), dict):
        return all(isinstance(x, dict) and "message" in x for x in mapping.values())
    root = row["prompt"] if isinstance(row.get("prompt"), dict) else row
    is_rooted = bool(speaker_of(root)) or "steps" in root
    return is_rooted and any(speaker_of(x) for x in _children(root))


def tree(place: str, row: Row, _: Context) -> Rows:
    """Each row names its parent, whether the record did that or nested them."""
    if isinstance(row.get("messages"), list):
        nodes = row["messages"]
    elif isinstance(row.get("mapping"), dict):  # ChatGPT's export, whose root holds no message.
        empty = {"role": "system", "content": ""}
        nodes = [
            (x["message"] or empty) | {"id": name, "parent_id": x.get("parent")}
            for name, x in row["mapping"].items()
        ]
    elif speaker_of(root := row["prompt"] if isinstance(row.get("prompt"), dict) else row):
        nodes = list(_descent(root, None, place))
    else:
        nodes = [x for n, step in enumerate(_children(row)) for x in _descent(step, None, f"{n}")]
    name = value_of(row, "conversation_id", "message_tree_id", *IDS) or name_for(place, nodes)
    for number, node in enumerate(nodes, 1):
        yield f"{place}, message {number}", node | {"conversation_id": name}


def _descent(node: Row, parent: Any, path: str) -> Iterator[Row]:
    name = value_of(node, *IDS) or path
    link = {} if parent is None else {"parent_id": parent}
    yield without(node, *_CHILDREN) | {"id": name} | link
    for number, child in enumerate(_children(node)):
        yield from _descent(child, name, f"{path}.{number}")


def _children(node: Row) -> list[Row]:
    children = value_of(node, *_CHILDREN)
    return [x for x in children if isinstance(x, dict)] if isinstance(children, list) else []


def several_replies(place: str, row: Row, context: Context) -> Rows:
    """Objects with a reply and its ratings each, or texts with their ratings in another list."""
    column = next(filter(None, (column_of(row, name) for name in REPLY_LISTS)))
    replies = decoded(row[column])
    has_own = any(column_of(row, x) for x in ("completion", "chosen", *USUAL["completion"]))
    is_elsewhere = has_own or context.wants_prompts or "." in context.layout.wanted["completion"]
    if is_elsewhere or not isinstance(replies, list) or not replies:
        yield place, row
        return
    lists = {x: decoded(row[x]) for name in _PARALLEL if (x := column_of(row, name))}
    lists = {
        x: own for x, own in lists.items() if isinstance(own, list) and len(own) == len(replies)
    }
    shared = without(row, column, *lists)
    if len(replies) > 1 and value_of(shared, "rating", "ratings") is not None:
        raise UserError(f"there is not one rating for each of the {column}. Give each its own.")
    name = name_for(place, replies)
    for index, reply in enumerate(replies):
        item = {_PARALLEL.get(x.lower(), x): own[index] for x, own in lists.items()}
        if not isinstance(reply, dict):
            item["completion"] = reply
        elif any(column_of(reply, x) for x in ("completion", *USUAL["completion"])):
            item |= reply
        else:
            key = text_key(reply) or "text"
            item |= without(reply, key, "role") | {"completion": reply[key]}
        if value_of(item, "rank") is not None:
            item["comparison_id"] = name
        yield f"{place}, {column} {index + 1}", shared | item
