"""A conversation as one row for each reply, and a system message kept beside a prompt."""

import re

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.messages import MESSAGE_FIELDS, is_reply, to_messages, to_text
from bpg_jax.data.formats.adapter import Context, as_turns, without
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.records import RATING_FIELDS, REPLY_FIELDS

_RATINGS = {"rating", "ratings", "label"}
_BOT_NAME = re.compile(r"[\w./:@+-]+", re.ASCII)


def turns(place: str, row: Row, context: Context) -> Rows:
    """A row for each assistant turn. The line's own rating and log-probs are the last turn's."""
    if (raw := row.get("messages")) is None:
        yield place, row
        return
    if row.get("completion") is not None:
        yield place, row if "prompt" in row else {"prompt": row.pop("messages")} | row
        return
    notes, messages = context.notes, to_messages(raw, place, context.notes)
    replies = [index for index, message in enumerate(messages) if message.role == "assistant"]
    if context.layout.columns.whole_conversations and row.get("rating") is not None:
        row = without(row, "rating") | {"conversation_rating": row["rating"]}
    shared = without(row, *REPLY_FIELDS, "messages", "prompt")
    if row.get("conversation_rating") is not None:
        shared |= {
            name: row[name]
            for name in ("conversation_rating", "rater", "labelled_by")
            if name in row
        }
    if shared.get("conversation_id") is None:
        # The last reply is left out of the hash, so that rival replies to one prompt stay together.
        name = row.get("id")
        asked = messages[: replies[-1]] if replies and not messages[replies[-1] + 1 :] else messages
        shared["conversation_id"] = prompt_key(asked) if name is None else name
    for index in replies:
        here, reply = f"{place}, message {index + 1}", messages[index]
        items = context.layout.unfold(without(raw[index], *MESSAGE_FIELDS))
        own = {key: value for _, item in items for key, value in item.items() if value is not None}
        if index == replies[-1]:
            line = {name: row[name] for name in REPLY_FIELDS if row.get(name) is not None}
            if line.keys() & _RATINGS and own.keys() & _RATINGS:
                notes.change("the last turn's own rating was used, not the line's", here)
                line = without(line, *RATING_FIELDS)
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


def _is_masked(turn: Row) -> bool:
    """By OpenAI's or LLaMA-Factory's weight, or Axolotl's or torchtune's mark. They are used up."""
    weights = [turn.pop(name) for name in ("weight", "loss_weight") if turn.get(name) in (0, 1)]
    return 0 in weights or turn.pop("train", None) is False or turn.pop("masked", None) is True


def system_message(place: str, row: Row, context: Context) -> Rows:
    notes, is_named = context.notes, "system" in context.layout.named
    text = "" if row.get("system") is None else to_text(row["system"], "system message")
    if not text.strip() or row.get("prompt") is None:
        yield place, row
    elif row.get("tokenizer") and not is_named:
        yield place, row  # `sample` or `score` passed it through, and the model did not see it.
    elif _BOT_NAME.fullmatch(text.strip()) and not is_named:
        notes.change(
            "`system` is a single word, so it was not taken as a system message. If it is one, "
            "pass --system_column=system. If it names the bot, pass --model_column=system",
            place,
        )
        yield place, row
    else:
        prompt = as_turns(row["prompt"])
        opening = to_messages(prompt[:1], place, notes)
        if not opening or opening[0].role != "system":
            prompt = [{"role": "system", "content": text}, *prompt]
            if not is_named:
                notes.change(
                    "`system` was read as the system message. If it names the bot, pass "
                    "--model_column=system",
                    place,
                )
        elif opening[0].content != text:
            notes.change("the prompt's own system message was used, not the `system` field", place)
        yield place, without(row, "system") | {"prompt": prompt}
