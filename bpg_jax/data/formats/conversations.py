"""A conversation as one row for each reply."""

from bpg_jax.data.containers.text import Row, Rows, decoded
from bpg_jax.data.fields.messages import MESSAGE_FIELDS, is_reply, to_messages
from bpg_jax.data.fields.names import column_of, without
from bpg_jax.data.fields.speakers import are_messages, standard_messages
from bpg_jax.data.formats.adapter import Context
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.records import LABEL_FIELDS, RATING_FIELDS, REPLY_FIELDS

_RATINGS = {"rating", "ratings", "label", "judgements"}


def as_messages(place: str, row: Row, context: Context) -> Rows:
    """ShareGPT's `conversations`. It is `conversation` in LMSYS's and WildChat's files."""
    column = column_of(row, "conversations") or column_of(row, "conversation") or ""
    is_free = column not in context.layout.wanted.values() and row.get("messages") is None
    if is_free and isinstance(listed := decoded(row[column]), list) and are_messages(listed[:1]):
        row = without(row, column) | {"messages": listed}
    yield place, row


def turns(place: str, row: Row, context: Context) -> Rows:
    """A row for each assistant turn. The line's own rating and log-probs are the last turn's."""
    if (raw := row.get("messages")) is None:
        yield place, row
        return
    notes, messages = context.notes, to_messages(raw, place, context.notes)
    raw, is_answered = standard_messages(raw), bool(messages) and messages[-1].role == "assistant"
    own_name = context.renamed.get("completion")
    if own_name and is_answered and "completion" not in context.layout.named:
        row = without(row, "completion") | {own_name: row["completion"]}  # Such as a model answer.
    if row.get("completion") is not None:
        yield place, row if "prompt" in row else {"prompt": row.pop("messages")} | row
        return
    replies = [index for index, message in enumerate(messages) if message.role == "assistant"]
    kept = ["conversation_rating", *LABEL_FIELDS]
    if context.layout.columns.whole_conversations:
        row, kept = _as_whole(row), [*kept, "judgements"]
    shared = without(row, *REPLY_FIELDS, "messages", "prompt")
    shared |= {name: row[name] for name in kept if row.get(name) is not None}
    if shared.get("conversation_id") is None:
        # The last reply is left out of the hash, so that rival replies to one prompt stay together.
        name = row.get("id")
        asked = messages[: replies[-1]] if replies and not messages[replies[-1] + 1 :] else messages
        shared["conversation_id"] = prompt_key(asked) if name is None else name
    for index in replies:
        here, reply = f"{place}, message {index + 1}", messages[index]
        own = _own_fields(without(raw[index], *MESSAGE_FIELDS), here, context)
        if index == replies[-1]:
            line = {x: row[x] for x in REPLY_FIELDS if row.get(x) is not None and x not in kept}
            if line.keys() & _RATINGS and own.keys() & _RATINGS:
                notes.change("the last turn's own rating was used, not the line's", here)
                line = without(line, *RATING_FIELDS, "judgements")
            own = line | own
        if not is_reply(raw[index]):
            notes.skip("where the assistant's turn holds nothing", here)
        elif _is_masked(own) and not (context.wants_prompts or own.keys() & _RATINGS):
            notes.skip("where the assistant's turn is marked as not to be learned", here)
        else:
            completion = [reply.as_dict()] if reply.extras else reply.content
            yield here, shared | own | {"prompt": raw[:index], "completion": completion}
    if context.wants_prompts and messages and messages[-1].role in ("user", "tool"):
        yield place, shared | {"prompt": raw}
    elif not replies:
        notes.skip("with no assistant turn", place)


def _as_whole(said: Row) -> Row:
    """With each rating made that of the whole conversation."""
    if said.get("judgements"):
        said = said | {"judgements": [_as_whole(x) for x in said["judgements"]]}
    if said.get("rating") is None:
        return said
    return without(said, "rating") | {"conversation_rating": said["rating"]}


def _own_fields(turn: Row, place: str, context: Context) -> Row:
    """What a message holds beside its text, such as a rating, under the standard names."""
    plan = context.layout.plan(tuple(turn))
    own = {x: value for _, item in plan.unfold(turn) for x, value in item.items()}
    context.scores.read(own, place, plan)
    return {name: value for name, value in own.items() if value is not None}


def _is_masked(turn: Row) -> bool:
    """By OpenAI's or LLaMA-Factory's weight, or Axolotl's or torchtune's mark. They are used up."""
    weights = [turn.pop(name) for name in ("weight", "loss_weight") if turn.get(name) in (0, 1)]
    return 0 in weights or turn.pop("train", None) is False or turn.pop("masked", None) is True
