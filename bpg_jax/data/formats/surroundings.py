"""Parts of the prompt that a row keeps in fields of their own."""

import re
from typing import Any

from bpg_jax.data.containers.text import Row, Rows, decoded
from bpg_jax.data.fields.messages import to_messages, to_text
from bpg_jax.data.fields.names import PAIR_SIDES, value_of, without
from bpg_jax.data.fields.speakers import are_messages, standard_messages
from bpg_jax.data.formats.adapter import Context, as_turns
from bpg_jax.data.notes import shown
from bpg_jax.errors import UserError

_A_NAME = re.compile(r"[\w./:@+-]+", re.ASCII)  # Of a bot or a topic, and no text for a bot.


def instruction(place: str, row: Row, _: Context) -> Rows:
    """Alpaca's `instruction` and `input` make one turn."""
    if row.get("prompt") is not None or row.get("messages") is not None:
        yield place, row
        return
    parts = [to_text(row[x], x) for x in ("instruction", "input") if row.get(x) not in (None, "")]
    yield place, without(row, "instruction", "input") | {"prompt": "\n".join(parts) or None}


def history(place: str, row: Row, _: Context) -> Rows:
    """Earlier turns, as messages or as [question, reply] pairs. Some call them the context."""
    for name in () if row.get("tokenizer") or row.get("messages") else ("history", "context"):
        given = decoded(row.get(name))
        if not are_messages(given, or_exchanges=name == "history"):
            continue
        earlier = standard_messages(given)
        if row.keys().isdisjoint(("prompt", "completion", *PAIR_SIDES)):  # It is all there is.
            row = without(row, name) | {"messages": earlier}
            break
        asked = [] if row.get("prompt") is None else standard_messages(as_turns(row["prompt"]))
        system = [x for x in asked[:1] if are_messages([x]) and x["role"] == "system"]
        asked = asked[len(system) :]
        if earlier in (asked[: len(earlier)], (system + asked)[: len(earlier)]):
            earlier = []  # The prompt has them already.
        elif earlier[len(earlier) - len(asked) :] == asked:  # They end with the question.
            asked = []
        row = without(row, name) | {"prompt": system * (earlier[:1] != system) + earlier + asked}
    yield place, row


def retrieved(place: str, row: Row, context: Context) -> Rows:
    """It goes before the last question, so that the bot learns to answer from it."""
    is_named, text = "context" in context.layout.named, _passages(row.get("context"))
    if text is None and is_named:
        raise UserError(f"the context is {shown(row['context'])}, which is not text.")
    is_unseen = not is_named and (row.get("tokenizer") or _A_NAME.fullmatch(text or ""))
    prompt = row.get("prompt")
    said = standard_messages(as_turns(prompt))
    asked = [x for x, turn in enumerate(said) if isinstance(turn, dict) and turn["role"] == "user"]
    if not text or is_unseen or prompt is None or not asked:
        yield place, row
        return
    messages = to_messages(said, place, context.notes)
    if not any(text in message.content for message in messages):
        content = f"{text}\n\n{messages[asked[-1]].content}"
        said[asked[-1]] = said[asked[-1]] | {"content": content}
        prompt = said if isinstance(prompt, list) else content
    yield place, without(row, "context") | {"prompt": prompt}


def _passages(given: Any) -> str | None:
    """None if it is not text."""
    listed = items if isinstance(items := decoded(given), list) else [given]
    texts = [
        value_of(x, "page_content", "text", "content") if isinstance(x, dict) else x for x in listed
    ]
    if given is None or all(isinstance(text, str) for text in texts):
        return "\n\n".join(filter(None, texts)).strip()
    return given if isinstance(given, str) else None


def system_message(place: str, row: Row, context: Context) -> Rows:
    notes, is_named = context.notes, "system" in context.layout.named
    is_sure = is_named or "system" in context.renamed  # `system_prompt` is no bot's name.
    text = "" if row.get("system") is None else to_text(row["system"], "system message")
    if not text.strip() or row.get("prompt") is None:
        yield place, row
    elif row.get("tokenizer") and not is_named:
        yield place, row  # `sample` or `score` passed it through, and the model did not see it.
    elif _A_NAME.fullmatch(text.strip()) and not is_sure:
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
            if not is_sure:
                notes.change(
                    "`system` was read as the system message. If it names the bot, pass "
                    "--model_column=system",
                    place,
                )
        elif opening[0].content != text:
            notes.change("the prompt's own system message was used, not the `system` field", place)
        yield place, without(row, "system") | {"prompt": prompt}
