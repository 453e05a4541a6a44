"""Rows that are one message each, put back into conversations by their parents or their order."""

import collections
import contextlib
import dataclasses
import datetime
from typing import Any

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.messages import MAX_MESSAGES, MESSAGE_FIELDS
from bpg_jax.data.fields.names import SPOKEN, USUAL, column_of, spelling, value_of, without
from bpg_jax.data.fields.numbers import to_name, to_number
from bpg_jax.data.fields.speakers import speaker_of, standard_messages, text_key
from bpg_jax.data.formats import turns
from bpg_jax.data.formats.adapter import Context, Spool, name_for
from bpg_jax.data.notes import shown
from bpg_jax.data.records import FEEDBACK_FIELDS
from bpg_jax.errors import UserError

IDS = ("message_id", "id")
PARENTS = ("parent_id", "parent_message_id", "parent", "reply_to", "in_reply_to")
_TIMES = ("created_at", "created_date", "timestamp", "create_time", "sent_at", "time")
# Chainlit lists the steps of the bot's program among the messages, and rates those too.
_STEPS = ("run", "tool", "llm", "embedding", "retrieval", "rerank", "undefined")
# A row with one of these holds more than one message.
_EXCHANGE = {"prompt", "messages", "instruction", "completion", *USUAL["completion"]} - {"output"}
_QUESTIONS = [name for name in USUAL["prompt"] if name != "message"]
_RATED = ("rating", "ratings", "judgements")


@dataclasses.dataclass(slots=True, eq=False)
class _Node:
    place: str
    row: Row
    parent: "_Node | None" = None

    @property
    def role(self) -> str | None:
        """None for a step of the bot's program, which the user does not see."""
        return self.row[SPOKEN][-1]["role"] if self.row[SPOKEN] else None


def may_be_message(row: Row) -> bool:
    return _EXCHANGE.isdisjoint(map(spelling, row))


def one_message(place: str, row: Row, context: Context) -> Rows:
    layout, speaker = context.layout, speaker_of(row)
    named = column_of(row, layout.wanted["completion"])
    key, role = named or text_key(row), column_of(row, "role")
    if layout.wanted["prompt"] not in ("prompt", "input"):
        yield place, row
    elif row.get("type") in _STEPS and row.keys() >= {"threadId", "parentId"}:
        yield place, without(row, "input", "output", "name") | {SPOKEN: []}
    elif speaker and key and not value_of(row, *_QUESTIONS):
        layout.found.update(("prompt", "completion") if named else ("prompt",))
        own = {name: row[name] for name in MESSAGE_FIELDS if row.get(name) and name != "name"}
        said = standard_messages([own | {"role": speaker[1], "content": row[key]}])
        yield place, without(row, speaker[0], key, "input", *MESSAGE_FIELDS) | {SPOKEN: said}
    elif role and not speaker and key == column_of(row, "content") is not None:
        raise UserError(f"the role {shown(row[role])} is not known. Use system, user or assistant.")
    else:
        yield place, row


def replies(held: Spool, context: Context) -> Rows:
    """A row for each of the assistant's messages, with those that led to it as the prompt."""
    nodes = [_Node(*placed) for placed in held]
    _follow_parents(nodes)
    # Where no question names its parent, the links at most pair replies with their questions.
    if not any(node.parent for node in nodes if node.role == "user"):
        _follow_order(nodes, context)
    _hand_down_ratings(nodes, context)
    answered = {node.parent for node in nodes}
    for node in nodes:
        awaits = context.wants_prompts and node.role == "user" and node not in answered
        if node.role != "assistant" and not awaits:
            continue
        branch = _branch(node)
        said = [x for step in branch for x in step.row[SPOKEN] if _holds_something(x)]
        row = without(node.row, SPOKEN, "turn", *FEEDBACK_FIELDS * awaits)
        if row.get("conversation_id") is None:
            row["conversation_id"] = value_of(branch[0].row, *IDS)
        if row.get("rank") is not None and node.parent:  # Among the replies to one message.
            row["comparison_id"] = name_for(node.parent.place, node.parent.row[SPOKEN])
        if awaits:
            yield node.place, row | {"prompt": said}
        else:
            yield node.place, row | {"prompt": said[:-1], "completion": said[-1:]}


def _holds_something(message: Row) -> bool:
    return message["role"] != "system" or message["content"] not in (None, "", [""])


def _follow_parents(nodes: list[_Node]) -> None:
    def key(node: _Node, names: tuple[str, ...]) -> tuple[str | None, str | None]:
        return to_name(node.row.get("conversation_id")), to_name(value_of(node.row, *names))

    by_id = {key(node, IDS): node for node in reversed(nodes)}
    for node in nodes:
        conversation, parent = key(node, PARENTS)
        node.parent = by_id.get((conversation, parent)) if parent else None
        if parent and not node.parent and parent != "-1" and parent.strip("0-"):
            raise UserError(
                f"{node.place} follows the message {shown(parent)}, which is not in the file. "
                "Export whole conversations, or remove this one."
            )


def _follow_order(nodes: list[_Node], context: Context) -> None:
    conversations = collections.defaultdict(list)
    for node in nodes:
        if (name := to_name(node.row.get("conversation_id"))) is not None:
            conversations[name].append(node)
        elif node.role == "assistant" and not node.parent:
            raise turns.no_conversation(node.place, node.row, context)
    for name, own in conversations.items():
        is_numbered, last = "turn" in own[0].row, None
        for node in _by_number(name, own, context) if is_numbered else _by_time(own):
            if last and not node.parent and node.role == last.role == "assistant":
                if node.row[SPOKEN] == last.row[SPOKEN]:  # On a row for another rater.
                    node.parent = last.parent
                    continue
                if is_numbered and node.row["turn"] == last.row["turn"]:
                    raise turns.rivals(node.place, name, context)
            node.parent = node.parent or last
            last = node if node.role else last


def _by_number(name: str, nodes: list[_Node], context: Context) -> list[_Node]:
    """A question and its reply may share a number."""
    numbers = {node: turns.number(node.place, node.row, context) for node in nodes}
    present = set(numbers.values())
    for node, number in numbers.items():
        if number > 1 and number - 1 not in present:
            raise turns.gap(node.place, name, number - 1, context)
    return sorted(nodes, key=lambda x: (numbers[x], x.role != "system", x.role != "user"))


def _by_time(nodes: list[_Node]) -> list[_Node]:
    """In the file's order where the times are equal, or not all known."""
    times = {node: time for node in nodes if (time := _time(node.row)) is not None}
    return sorted(nodes, key=times.__getitem__) if len(times) == len(nodes) else nodes


def _time(row: Row) -> float | None:
    given: Any = value_of(row, *_TIMES)
    with contextlib.suppress(TypeError, ValueError):
        number = to_number(given, decimal_comma=True)
        return datetime.datetime.fromisoformat(given).timestamp() if number is None else number
    return None


def _hand_down_ratings(nodes: list[_Node], context: Context) -> None:
    """The rating of a step is that of the last reply that the step gave."""
    last_replies: dict[_Node, _Node] = {}
    for node in (x for x in nodes if x.role == "assistant"):
        step = node.parent
        while step and step.role is None and last_replies.get(step) is not node:
            last_replies[step], step = node, step.parent
    for node in (
        x for x in nodes if x.role != "assistant" and value_of(x.row, *_RATED) is not None
    ):
        if reply := last_replies.get(node):
            own = {name: node.row[name] for name in FEEDBACK_FIELDS if name in node.row}
            given = own.pop("judgements", None) or ()
            reply.row["judgements"] = [*(reply.row.get("judgements") or ()), own, *given]
        else:
            context.notes.change("a rating of a message that is no reply was left out", node.place)


def _branch(node: _Node) -> list[_Node]:
    branch = [node]
    while branch[-1].parent:
        if len(branch) > MAX_MESSAGES:
            raise UserError(
                f"{node.place} follows over {MAX_MESSAGES:,} messages, or its parents form a loop. "
                "Split the conversation, or remove it."
            )
        branch.append(branch[-1].parent)
    return branch[::-1]
