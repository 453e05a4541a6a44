"""Reads restaurant conversations."""

from collections.abc import Iterator
from typing import Any

from bpg_jax import files
from bpg_jax.data.reading import read_replies
from bpg_jax.data.records import Message, Record


def read_turns(path: files.PathLike) -> list[Record]:
    """Agents' turns, from records or from Schema-Guided Dialogue's JSON (a file, or a folder)."""
    source = files.as_path(path)
    if not source.is_dir() and source.suffix != ".json":
        return read_replies(source)
    paths = sorted(source.glob("dialogues_*.json")) if source.is_dir() else [source]
    return [
        turn for path in paths for dialogue in files.read_json(path) for turn in _turns(dialogue)
    ]


def _turns(dialogue: dict[str, Any]) -> Iterator[Record]:
    said: list[Message] = []
    for turn in dialogue["turns"]:
        if any(frame["service"].startswith("Restaurants") for frame in turn["frames"]):
            role = "user" if turn["speaker"] == "USER" else "assistant"
            if role == "assistant" and said:
                name = dialogue["dialogue_id"]
                yield Record(prompt=tuple(said), completion=turn["utterance"], conversation=name)
            said.append(Message(role, turn["utterance"]))
