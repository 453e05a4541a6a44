"""Open WebUI's feedback export: a rating of one message, with a snapshot of its chat."""

from typing import Any

from bpg_jax.data.formats.messages import MAX_MESSAGES
from bpg_jax.data.formats.text import Row, nested
from bpg_jax.data.notes import Notes, shown
from bpg_jax.errors import UserError


def is_feedback(item: Row) -> bool:
    if not isinstance(item.get("data"), dict) or item.keys() & {"prompt", "messages"}:
        return False
    return "meta" in item or "snapshot" in item


def feedback_row(item: Row, place: str, notes: Notes) -> Row | None:
    """None, and a note, where the export lacks the text that was rated."""
    chat = nested(item, "snapshot.chat.chat")
    tree, name = nested(chat, "history.messages"), nested(item, "meta.message_id")
    if not isinstance(tree, dict):
        notes.skip("of feedback exported without a snapshot of its chat, so with no text", place)
        return None
    if not isinstance(name, str) or nested(tree.get(name), "role") != "assistant":
        notes.skip("of feedback whose snapshot lacks the rated reply", place)
        return None
    *prompt, reply = _branch(tree, name, place)
    if system := nested(chat, "params.system"):
        prompt.insert(0, {"role": "system", "content": system})
    return {key: value for key, value in item.items() if key not in ("snapshot", "user")} | {
        "prompt": prompt,
        "completion": reply["content"],
        "rating": item["data"].get("rating"),
        "rater": item.get("user_id") or nested(item, "user.id"),
        "conversation_id": nested(item, "meta.chat_id"),
        "sample_id": name,
        "model": item["data"].get("model_id"),
    }


def _branch(tree: Row, name: Any, place: str) -> list[Row]:
    """The messages from the root down to `name`. `currentId` may be on another branch."""
    branch: list[Row] = []
    while name is not None:
        if not isinstance(name, str) or not isinstance(message := tree.get(name), dict):
            raise UserError(f"{place}: the snapshot lacks message {shown(name)}. Remove the item.")
        if len(branch) == MAX_MESSAGES:
            raise UserError(
                f"{place}: the chat has over {MAX_MESSAGES:,} messages, or its parentIds form a "
                "loop. Remove the item."
            )
        branch.append({"role": message.get("role"), "content": message.get("content")})
        name = message.get("parentId")
    return branch[::-1]
