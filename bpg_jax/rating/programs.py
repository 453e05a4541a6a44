"""A program as rater: any function of a prompt and a reply."""

import concurrent.futures
import contextlib
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bpg_jax import files
from bpg_jax.data.journal import Journal
from bpg_jax.data.notes import shown
from bpg_jax.data.records import Record
from bpg_jax.errors import UserError
from bpg_jax.rating.model_rater import ModelRater
from bpg_jax.terminal import progress

# The prompt is as the data has it: text, or a list of {role, content}. None means no rating.
RatingFunction = Callable[[Any, str], float | None]


def name_of_program(function: RatingFunction) -> str:
    return (
        function.model
        if isinstance(function, ModelRater)
        else getattr(function, "__name__", "program")
    )


@contextlib.contextmanager
def ask_each(
    function: RatingFunction, records: Sequence[Record], out: files.Path | None
) -> Iterator[list[float | None]]:
    """Write `out` in this block. Until then a model's answers are kept beside it, to resume from.

    A function's are not: nothing shows whether it has been changed since.
    """
    asked = [(_prompt(record), record.reply.text) for record in records]
    model = function if isinstance(function, ModelRater) else None
    journal = Journal(out, [model.identity, *asked]) if model else Journal(None, ())
    rows = [row for row in range(len(asked)) if row not in journal.done]
    with contextlib.ExitStack() as stack:
        answers = (function(*asked[row]) for row in rows)
        if model:
            pool = concurrent.futures.ThreadPoolExecutor(model.at_once)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            answers = pool.map(lambda row: model(*asked[row]), rows)  # type: ignore[assignment]
        bar = stack.enter_context(
            progress("rating", len(asked), done=len(journal.done), unit="reply")
        )
        for row, answer in zip(rows, answers, strict=True):
            journal.add({row: _checked(answer, records[row].place)})
            bar.update()
    ratings = [journal.done[row] for row in range(len(asked))]
    with journal.closing():
        if any(rating is not None for rating in ratings):
            yield ratings
            return
    last = f" The last was: {model.last_unreadable}" if model else ""
    raise UserError(f"None of the {len(ratings):,} answers could be read as a rating.{last}")


def _prompt(record: Record) -> Any:
    is_text = isinstance(record.fields.get("prompt"), str)
    return record.last_turn if is_text else [message.as_dict() for message in record.prompt]


def _checked(answer: Any, place: str) -> float | None:
    answer = answer.item() if getattr(answer, "shape", None) == () else answer
    if answer is not None and not isinstance(answer, numbers.Real):
        raise UserError(f"For {place} the function gave {shown(answer)}. Return a number, or None.")
    return float(answer) if answer is not None and math.isfinite(answer) else None
