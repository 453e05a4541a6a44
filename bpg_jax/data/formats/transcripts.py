"""Conversations flattened into one text, by a chat template or as "Human: ... Assistant:"."""

import re
from typing import NamedTuple

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.names import without
from bpg_jax.data.formats.adapter import Context


class _Style(NamedTuple):
    name: str
    turn: re.Pattern[str]  # Opens a turn, and captures its role.
    end: str  # Closes one.


_STYLES = (
    _Style("ChatML", re.compile(r"<\|im_start\|>(\w+)(?:\n|$)"), "<|im_end|>"),
    _Style("Llama 3", re.compile(r"<\|start_header_id\|>(\w+)<\|end_header_id\|>"), "<|eot_id|>"),
    _Style("Gemma", re.compile(r"<start_of_turn>(\w+)(?:\n|$)"), "<end_of_turn>"),
    _Style("Phi-3", re.compile(r"<\|(system|user|assistant)\|>"), "<|end|>"),
    _Style("Nemotron", re.compile(r"<extra_id_[01]>(System|User|Assistant)(?:\n|$)"), ""),
    _Style("Human and Assistant", re.compile(r"(?:\A\n?|\n\n)(Human|Assistant):"), ""),
)
_BEGIN = re.compile(r"\A(?:<\|begin_of_text\|>|<bos>|<s>)")
_END_OF_TEXT = re.compile(r"(?:</s>|<eos>|<\|endoftext\|>|<\|end_of_text\|>)\Z")
_OPENINGS = ("<", "\n", "Human:")
_ROLES = {"human": "user", "model": "assistant", "ipython": "tool"}
_LATER_TURN = "\n<extra_id_1>Assistant\n"  # HelpSteer leaves out the marks at both ends.


def may_be_one(row: Row) -> bool:
    text = row.get("prompt") or row.get("text")
    return isinstance(text, str) and (text.startswith(_OPENINGS) or _LATER_TURN in text)


def transcript(place: str, row: Row, context: Context) -> Rows:
    """A prompt that ends where the assistant is to speak, or a `text` with the replies too."""
    name = "text" if row.keys().isdisjoint(("prompt", "messages")) else "prompt"
    text = row.get(name)
    if isinstance(text, str) and _LATER_TURN in text and not text.startswith("<extra_id"):
        text = f"<extra_id_1>User\n{text}{_LATER_TURN}"
    found = _parse(text) if isinstance(text, str) else None
    # A log with a tokenizer's fingerprint is `sample`'s, whose model took the text as a user's.
    if not found or row.get("tokenizer") or (name == "prompt" and found[1][-1]["content"]):
        yield place, row
        return
    style, turns = found
    context.notes.change(f"text in the {style.name} template was split back into turns", place)
    if name == "text":
        yield place, without(row, "text") | {"messages": turns}
    else:
        reply = row.get("completion")
        cleaned = {"completion": _bare(reply, style)} if isinstance(reply, str) else {}
        yield place, row | {"prompt": turns[:-1]} | cleaned


def parse_transcript(text: str) -> list[Row] | None:
    """The messages, if the text is a whole conversation that ends with the assistant's turn."""
    found = _parse(text)
    return found[1] if found else None


def _parse(text: str) -> tuple[_Style, list[Row]] | None:
    text = _BEGIN.sub("", text)
    for style in _STYLES:
        if style.turn.match(text):
            _, *parts = style.turn.split(text)
            turns = [
                {"role": _ROLES.get(role.lower(), role.lower()), "content": _bare(content, style)}
                for role, content in zip(parts[::2], parts[1::2], strict=True)
            ]
            return (style, turns) if len(turns) > 1 and turns[-1]["role"] == "assistant" else None
    return None


def _bare(text: str, style: _Style) -> str:
    return _END_OF_TEXT.sub("", text.strip()).rstrip().removesuffix(style.end).strip()
