"""A program as rater: any function of a prompt and a reply."""

import concurrent.futures
import contextlib
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bpg_jax import files
from bpg_jax.data.journal import Journal
from bpg_jax.data.notes import counted, shown
from bpg_jax.data.records import Record
from bpg_jax.errors import UserError
from bpg_jax.rating.blind import Scale, Terms
from bpg_jax.rating.chat_server import Unanswered
from bpg_jax.rating.model_rater import ModelRater
from bpg_jax.rating.sources import refuse_losing
from bpg_jax.terminal import log, progress

# The prompt is as the data has it: text, or a list of {role, content}. None means no rating.
RatingFunction = Callable[[Any, str], float | None]


def name_of_program(function: RatingFunction) -> str:
    if isinstance(function, ModelRater):
        return function.model
    return getattr(function, "__name__", "program")


def terms_of_program(function: RatingFunction, scale: Scale | None, rubric: str) -> Terms:
    """A model rates on the scale and by the rubric that it was sent."""
    if isinstance(function, ModelRater):
        scale, rubric = function.scale, function.rubric
    return Terms(scale, rubric, by_model=True)


def rating_of(function: RatingFunction, record: Record, scale: Scale | None = None) -> float | None:
    """One call. Whatever it raises, or gives that is no rating, is named with its reply."""
    try:
        answer: Any = function(_prompt(record), record.reply.text)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"For {record.place} the function raised {error!r}.") from error
    answer = answer.item() if getattr(answer, "shape", None) == () else answer
    if answer is not None and not isinstance(answer, numbers.Real):
        raise UserError(
            f"For {record.place} the function gave {shown(answer)}. Return a number, or None."
        )
    if answer is None or not math.isfinite(answer):
        return None
    if scale:
        scale.check([float(answer)], record.place)
    return float(answer)


class Asking:
    """A model's answers are kept beside `out`, to resume from, until it has given them all.

    A function's are only with `keep`: nothing shows whether it has been changed since.
    """

    def __init__(
        self,
        function: RatingFunction,
        records: Sequence[Record],
        out: files.Path | None,
        *,
        keep: bool = False,
    ) -> None:
        self._function, self._records, self._out = function, records, out
        self._model = function if isinstance(function, ModelRater) else None
        asked = ((_prompt(record), record.reply.text) for record in records)
        causes = [self._model and self._model.identity, *asked] if self._model or keep else []
        self._journal = Journal(out if causes else None, causes)

    @property
    def so_far(self) -> dict[int, float | None]:
        """The answers by row, those of an unfinished earlier run included."""
        return self._journal.done

    def may_replace(self, paths: Sequence[files.PathLike], rater: str) -> bool:
        """Whether it resumes a run, of which these files are the unfinished output."""
        if self._journal.done:
            rows = [Terms(None).row(record.fields, rater) for record in self._records]
            refuse_losing(paths, rows, "this run", "Choose another --out, or pass --overwrite.")
        return bool(self._journal.done)

    @contextlib.contextmanager
    def ratings(self, scale: Scale | None) -> Iterator[list[float | None]]:
        """Write the output in this block. Replies that a server left unanswered are named after."""
        done, failures = self._journal.done, self._ask(scale)
        ratings = [done.get(row) for row in range(len(self._records))]
        if failures:
            row, error = next(iter(failures.items()))
            problem = (
                f"{counted(len(failures), 'reply')} got no answer (first: "
                f"{self._records[row].place}). {error}"
            )
        if all(rating is None for rating in ratings):
            last = f" The last was: {self._model.last_unreadable}" if self._model else ""
            with self._journal.closing():
                unread = f"None of the {len(ratings):,} answers could be read as a rating.{last}"
            raise UserError(problem if failures else unread)
        if not failures:
            with self._journal.closing():
                yield ratings
            return
        yield ratings
        if self._out:
            raise UserError(
                f"{problem}\nThe others' ratings are in {self._out}. The same command asks again "
                "about the rest."
            )
        log.warning("%s", problem)  # With no file to resume from, an error would lose the ratings.

    def _ask(self, scale: Scale | None) -> dict[int, Unanswered]:
        def ask(row: int) -> Any:
            try:
                return rating_of(self._function, self._records[row], scale)
            except Unanswered as error:
                return error

        total, failures = len(self._records), {}
        rows = [row for row in range(total) if row not in self._journal.done]
        with contextlib.ExitStack() as stack:
            answers: Iterator[Any] = map(ask, rows)
            if self._model:
                pool = concurrent.futures.ThreadPoolExecutor(self._model.server.at_once)
                stack.callback(pool.shutdown, wait=False, cancel_futures=True)
                answers = pool.map(ask, rows)
            bar = progress("rating", total, done=total - len(rows), unit="reply")
            stack.enter_context(bar)
            for row, answer in zip(rows, answers, strict=True):
                if isinstance(answer, Unanswered):
                    failures[row] = answer
                else:
                    self._journal.add({row: answer})
                bar.update()
        return failures


def _prompt(record: Record) -> Any:
    is_text = isinstance(record.fields.get("prompt"), str)
    return record.last_turn if is_text else [message.as_dict() for message in record.prompt]
