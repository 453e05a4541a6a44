"""Rating in the terminal. Each answer is on disk before the next question is asked."""

import dataclasses
import sys
from collections.abc import Sequence

from bpg_jax import files
from bpg_jax.data.fields.numbers import folded, to_number
from bpg_jax.data.notes import counted
from bpg_jax.data.records import Message
from bpg_jax.data.writing import json_line
from bpg_jax.errors import UserError
from bpg_jax.rating.blind import Answer, Item, Scale, Terms, item_key, rated_row, transcript
from bpg_jax.rating.sources import read_written
from bpg_jax.terminal import log, printable, taking_ctrl_c

Answers = dict[str, list[Answer]]  # By item key.

_START_ANEW = "Choose another --out, or pass --overwrite to erase it."


def saved(out: files.Path, items: Sequence[Item], terms: Terms) -> tuple[Answers, Terms]:
    """Each rater's last answer for each item, and the terms, completed from the file."""
    if not out.exists() or not out.read_bytes().strip():
        return {}, terms
    keys, scale = {item.key for item in items}, terms.scale or Scale()
    given: dict[str, dict[str | None, float]] = {}
    for record in read_written(out):
        if (key := item_key(record)) not in keys or [x.kind for x in record.feedback] != ["rating"]:
            raise UserError(f"{record.place} is not an answer about these replies. {_START_ANEW}")
        [answer] = record.feedback
        if answer.by_model:
            raise UserError(f"{record.place} was rated by a model. {_START_ANEW}")
        if answer.scale:  # Files of earlier releases state neither their scale nor their rubric.
            rubric = record.fields.get("rubric") or ""
            criterion = terms.criterion or answer.criterion
            terms = dataclasses.replace(terms, rubric=terms.rubric or rubric, criterion=criterion)
            if answer.scale != scale.name:
                raise UserError(
                    f"{record.place} was rated on the scale {answer.scale}. To go on, give that "
                    f"with --worst and --best. {_START_ANEW}"
                )
            if (rubric, answer.criterion) != (terms.rubric, terms.criterion):
                raise UserError(
                    f"{record.place} was rated under another rubric or criterion. {_START_ANEW}"
                )
        scale.check([answer.value], record.place)
        given.setdefault(key, {})[answer.rater] = answer.value
    return {key: [Answer(r, name) for name, r in x.items()] for key, x in given.items()}, terms


def interview(
    items: Sequence[Item], earlier: Answers, out: files.Path, terms: Terms, rater: str | None
) -> None:
    """Asks about the items that `rater` has not rated, until they or the input run out."""
    names = {folded(x.rater or ""): x.rater for answers in earlier.values() for x in answers}
    rater = names.get(folded(rater or ""), rater)  # "Ana" goes on from "ana".
    done = {key for key, answers in earlier.items() if rater in [x.rater for x in answers]}
    if earlier and not (content := out.read_bytes()).endswith(b"\n"):  # As some editors leave it.
        with files.replacing(out) as scratch:
            scratch.write_bytes(content + b"\n")
    log.info(
        f"{counted(len(items) - len(done), 'reply')} to rate. Each answer is saved at once; "
        "to resume, run the command again without --overwrite."
    )
    _say(f"\nHow to rate:\n{terms.rubric}\n" if terms.rubric else "")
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
                rating = _ask(terms.scale or Scale())
        except (EOFError, KeyboardInterrupt):
            _say("\n")
            return
        if rating is not None:
            _append(out, item, Answer(rating, rater), terms)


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


def _append(out: files.Path, item: Item, answer: Answer, terms: Terms) -> None:
    """One write for all of the item's records, so that a kill cannot part them."""
    lines = b"".join(json_line(rated_row(record, [answer], terms)) for record in item.records)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("ab") as stream:
        stream.write(lines)
    files.flush(out)
