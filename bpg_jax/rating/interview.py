"""Rating in the terminal. Each answer is on disk before the next question is asked."""

import json
import sys
from collections.abc import Collection, Sequence

from bpg_jax import files
from bpg_jax.data.fields.numbers import folded, to_number
from bpg_jax.data.records import Message
from bpg_jax.rating.blind import Answer, Item, Scale, rated_row, transcript
from bpg_jax.terminal import printable, taking_ctrl_c


def interview(
    items: Sequence[Item], done: Collection[str], out: files.Path, scale: Scale, rater: str | None
) -> None:
    """Asks about the items whose keys are not `done`, until they or the rater's input run out."""
    previous = None
    for number, item in enumerate(items, 1):
        if item.key in done:
            continue
        _say(f"\n--- {number} of {len(items)} ---\n")
        _say("(the same prompt)" if item.prompt == previous else transcript(item.prompt))
        _say("\n\n" + transcript((Message("REPLY", item.shown or "(empty)"),)) + "\n\n")
        previous = item.prompt
        try:
            with taking_ctrl_c():
                rating = _ask(scale)
        except (EOFError, KeyboardInterrupt):
            _say("\n")
            return
        if rating is not None:
            _append(out, item, Answer(rating, rater))


def _say(text: str) -> None:
    print(printable(text), end="", file=sys.stderr, flush=True)


def _ask(scale: Scale) -> float | None:
    """None skips the item."""
    while True:
        _say(f"Rating {scale}, s to skip, q to stop: ")
        line = sys.stdin.readline()
        if not line or (typed := folded(line)) in ("q", "quit"):
            raise EOFError
        if typed in ("s", "skip"):
            return None
        if (rating := to_number(typed, decimal_comma=True)) is not None and rating in scale:
            return rating
        _say("That is not a number on the scale.\n")


def _append(out: files.Path, item: Item, answer: Answer) -> None:
    """One write for all of the item's records, so that a kill cannot part them."""
    lines = "".join(json.dumps(rated_row(record, [answer])) + "\n" for record in item.records)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("ab") as stream:
        stream.write(lines.encode())
