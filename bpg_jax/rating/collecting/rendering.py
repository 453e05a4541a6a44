"""Messages as a bot's users would see them. Nothing in them can run, fetch or be followed."""

import importlib.resources
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from bpg_jax.data.records import Message
from bpg_jax.terminal import printable

PACKAGE = "bpg_jax.rating.collecting"
_DIRECTION_MARKS = re.compile("([\u202a-\u202e\u2066-\u2069])")
_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)
_OWN_DIRECTION = ("p", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "blockquote", "table")


class Parts(NamedTuple):
    reasoning: str
    text: str
    calls: list[tuple[str, list[tuple[str, str]]]]  # Each tool's name, and its arguments.


def templates() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(PACKAGE),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=lambda x: visible(x) if type(x) is str else x,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"markdown": markdown, "parts": parts_of}
    return pages


def saved_page(progress: dict[str, Any]) -> str:
    """How `improve` stands, as one file that needs no server."""
    style = importlib.resources.files(PACKAGE).joinpath("static/page.css").read_text("utf-8")
    page = templates().get_template("saved.html.jinja")
    return page.render(progress=progress, style=Markup(style))


def visible(text: str) -> str:
    """Control characters are spelled out. Direction marks act, and a paragraph's end ends them."""
    pieces = _DIRECTION_MARKS.split(text.replace("\r\n", "\n"))
    return "".join(piece if n % 2 else printable(piece) for n, piece in enumerate(pieces))


def parts_of(message: Message) -> Parts:
    fields, text = message.as_dict(), message.content
    thoughts = [fields.get("reasoning_content", "")]
    if thought := _THOUGHT.match(text):
        thoughts, text = [*thoughts, thought[1]], text[thought.end() :]
    calls = [call["function"] for call in fields.get("tool_calls", ())]
    named = [(str(call.get("name", "")), _arguments(call.get("arguments"))) for call in calls]
    return Parts("\n\n".join(thoughts).strip(), text, named)


def _arguments(given: Any) -> list[tuple[str, str]]:
    pairs = given.items() if isinstance(given, dict) else [("", given)] if given else []
    return [(k, x if isinstance(x, str) else json.dumps(x, ensure_ascii=False)) for k, x in pairs]


def markdown(text: str) -> Markup:
    tokens = _PARSER.parse(visible(text))
    for token in tokens:
        if token.nesting == 1 and token.tag in _OWN_DIRECTION:
            token.attrSet("dir", "auto")
        if alignment := token.attrs.pop("style", None):  # The page allows no inline styles.
            token.attrSet("class", str(alignment).removeprefix("text-align:"))
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {}))


def _link_open(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    return '<span class="link">'


def _link_close(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """The address is shown, since a rater may have to judge it."""
    opening = next(tokens[n] for n in range(index, -1, -1) if tokens[n].type == "link_open")
    return "</span>" + ("" if opening.markup == "autolink" else _address(opening.attrs["href"]))


def _image(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    image = tokens[index]
    return f'<span class="link">Image: {escape(image.content)}</span>{_address(image.attrs["src"])}'


def _address(url: object) -> str:
    return f' <bdi class="note">({escape(str(url)[:200])})</bdi>'


_PARSER = MarkdownIt("js-default", {"html": False, "breaks": True})
_PARSER.add_render_rule("link_open", _link_open)
_PARSER.add_render_rule("link_close", _link_close)
_PARSER.add_render_rule("image", _image)
