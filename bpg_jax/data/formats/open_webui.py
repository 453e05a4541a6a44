"""Open WebUI's feedback export: a rating of one message, with a snapshot of its chat."""

import contextlib
import html
import re
from collections.abc import Iterator
from typing import Any

from bpg_jax.data.containers.text import Row, Rows, nested, parse_json
from bpg_jax.data.fields.messages import MAX_MESSAGES
from bpg_jax.data.fields.names import without
from bpg_jax.data.formats.adapter import Context
from bpg_jax.data.formats.output_items import messages_from
from bpg_jax.data.notes import Notes, shown
from bpg_jax.errors import UserError

_DETAILS = re.compile(r"""<details type="(\w+)"((?:\s++\w++=(?:"[^"]*+"|'[^']*+'))*+)\s*+>""")
_ATTRIBUTE = re.compile(r"""\s(\w++)=("[^"]*+"|'[^']*+')""")


def feedback(place: str, item: Row, context: Context) -> Rows:
    is_mapped = "completion" in context.layout.named
    if is_mapped or not isinstance(item.get("data"), dict) or item.keys() & {"prompt", "messages"}:
        yield place, item
        return
    chat, notes = nested(item, "snapshot.chat.chat"), context.notes
    tree, name = nested(chat, "history.messages"), nested(item, "meta.message_id")
    if not isinstance(tree, dict):
        notes.skip("of feedback exported without a snapshot of its chat, so with no text", place)
        return
    if not isinstance(name, str) or nested(tree.get(name), "role") != "assistant":
        notes.skip("of feedback whose snapshot lacks the rated reply", place)
        return
    *prompt, reply = [x for turn in _branch(tree, name) for x in _messages(turn, place, notes)]
    if reply["role"] != "assistant":
        notes.skip("of feedback on a turn that ends with a tool's result, and no reply", place)
        return
    if system := nested(chat, "params.system") or chat.get("system"):
        prompt.insert(0, {"role": "system", "content": system})
    own = {
        "prompt": prompt,
        "completion": reply["content"] if len(reply) == 2 else [reply],
        "rating": item["data"].get("rating"),
        "rater": item.get("user_id") or nested(item, "user.id"),
        "conversation_id": nested(item, "meta.chat_id"),
        "sample_id": name,
        "model": item["data"].get("model_id"),
    }
    if tree[name].get("error") or tree[name].get("done") is False:
        own["finish_reason"] = "abort"
    yield place, without(item, "snapshot", "user") | own


def _branch(tree: Row, name: Any) -> list[Row]:
    """The messages from the root down to `name`. `currentId` may be on another branch."""
    branch: list[Row] = []
    while name is not None:
        if not isinstance(name, str) or not isinstance(message := tree.get(name), dict):
            raise UserError(f"the snapshot lacks message {shown(name)}. Remove the item.")
        if len(branch) == MAX_MESSAGES:
            raise UserError(
                f"the chat has over {MAX_MESSAGES:,} messages, or its parentIds form a loop. "
                "Remove the item."
            )
        branch.append(message)
        name = message.get("parentId")
    return branch[::-1]


def _messages(turn: Row, place: str, notes: Notes) -> list[Row]:
    """One turn on the page may hold reasoning, calls and their results, and then the reply."""
    plain, content = {"role": turn.get("role"), "content": turn.get("content")}, turn.get("content")
    if turn.get("files"):
        notes.change("a turn's attached files were left out", place)
    if turn.get("role") != "assistant":
        return [plain]
    if turn.get("output"):
        return messages_from(turn["output"], place, notes) or [plain]
    if isinstance(content, str) and _DETAILS.search(content):
        return messages_from(list(_items(content)), place, notes) or [plain | {"content": ""}]
    return [plain]


def _items(content: str) -> Iterator[Row]:
    """Versions before `output` kept the same items in the text, as <details> blocks."""
    done = 0
    while block := _DETAILS.search(content, done):
        if before := content[done : block.start()].strip():
            yield {"content": before}
        end = content.find("</details>", block.end())
        end = len(content) if end < 0 else end
        body, done = content[block.end() : end].split("</summary>")[-1], end + len("</details>")
        given = {k: html.unescape(v[1:-1]) for k, v in _ATTRIBUTE.findall(block[2])}
        if block[1] == "reasoning":
            thought = re.sub(r"(?m)^> ?", "", html.unescape(body).strip())
            yield {"type": "reasoning", "content": thought}
        elif block[1] == "tool_calls":
            call = {"call_id": given.get("id"), "name": given.get("name")}
            yield call | {"type": "function_call", "arguments": _unquoted(given.get("arguments"))}
            result = _unquoted(given.get("result") or html.unescape(body).strip())
            yield call | {"type": "function_call_output", "output": result}
        else:
            yield {"type": block[1]}
    if after := content[done:].strip():
        yield {"content": after}


def _unquoted(text: str | None) -> str:
    """An attribute holds JSON, which is mostly one string."""
    with contextlib.suppress(UserError):
        if text and text.startswith('"'):
            return parse_json(text, "")
    return text or ""
