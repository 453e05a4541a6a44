"""`collect`: a page on which a team rates."""

import contextlib
import dataclasses
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, paths_of
from bpg_jax.data.feedback import rated_replies
from bpg_jax.data.notes import counted
from bpg_jax.data.records import Record
from bpg_jax.data.writing import records_file, write_records
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.inference.options import Decoding
from bpg_jax.jobs.guard import guarded
from bpg_jax.models.options import Loading
from bpg_jax.options import overridden
from bpg_jax.rating.blind import Scale, Terms, read_rubric, rubric_files, shuffled_items
from bpg_jax.rating.collecting import results
from bpg_jax.rating.collecting.dealing import Plan
from bpg_jax.rating.collecting.opening import open_round
from bpg_jax.rating.collecting.options import CollectOptions
from bpg_jax.rating.collecting.round import ORGANISER, Round
from bpg_jax.rating.collecting.server import listen, serving
from bpg_jax.rating.collecting.site import Site
from bpg_jax.rating.sources import part_paths, read_sources, read_written, refuse_losing
from bpg_jax.terminal import log, printable, taking_ctrl_c


@dataclasses.dataclass(frozen=True)
class Collected:
    out: str
    answers: int
    left: int  # Answers that the round still needs. None are, once it is closed.
    parts: tuple[str, ...]  # Each model's share of `out`, for `compare`, once none are left.

    def __str__(self) -> str:
        lines = [
            f"{counted(self.answers, 'answer')} so far."
            + f" The ratings are in {self.out}." * bool(self.answers)
        ]
        if self.left:
            lines.append(
                f"{self.left:,} more are needed. The same command resumes, with the same links; "
                "with --close, it ends the round as it is."
            )
        if len(self.parts) > 1:
            first, second = map(shlex.quote, self.parts[:2])
            lines.append(f"Next: bpg compare --baseline={first} --candidate={second}")
        return "\n".join(lines)


@guarded
def collect(
    data: Data | None,
    out: PathLike,
    *,
    model: PathLike | None = None,
    columns: Columns = Columns(),
    close: bool = False,
    overwrite: bool = False,
    echo: bool = True,
    **flags: Any,
) -> Collected:
    """Serves the replies in `data` for blind rating, and chats with `model`, until interrupted.

    It prints the links, on standard error if `echo` is off. Calling again resumes the round or,
    with `close`, ends it with the answers that it has.
    """
    options, scale, columns, decoding, loading = overridden(
        flags, CollectOptions(), Scale(), columns, Decoding(), Loading()
    )
    if data is None and model is None:
        raise UserError(
            "There is nothing to rate. Give replies as --data, or a --model to chat with."
        )
    if files.is_remote(out):
        raise UserError("A round needs a local disk. Give --out a path on this machine.")
    path = f"{os.path.splitext(files.as_path(out))[0]}.round.sqlite"
    records_file(out, () if data is None else data, columns, overwrite=True)
    terms = Terms(scale, read_rubric(options.rubric), options.criterion)
    sources = {} if data is None else read_sources(data, columns)
    plan, parts = _plan(sources, options), part_paths(out, sources)
    inputs = [*paths_of(data), *columns.joined_files, *rubric_files(options.rubric)]
    files.new_file(path, overwrite=True, inputs=inputs)

    with open_round(path, terms, plan, options.panel, overwrite=overwrite) as (current, is_stored):
        if close and not is_stored:
            raise UserError(f"There is no round of these replies to close in {path}.")
        output = _Output(current, sources, out, parts)
        for name in output.paths:
            files.new_file(name, overwrite=overwrite or is_stored, inputs=inputs)
        if is_stored:
            output.refuse_losing()
        bot = None
        if model and not close:
            from bpg_jax.jobs.collect_chat import chat_bot  # It loads JAX.

            bot = chat_bot(model, columns.system, decoding, loading)
        if close:
            current.close()
            current.store.save()
        else:
            with listen(current, options) as listener:
                for name in () if is_stored else output.paths:  # Only once nothing else can fail.
                    files.remove(files.as_path(name))
                site = Site(current, bot, output.verdict)
                with serving(site, listener, options) as thread, _until_interrupted():
                    print_links(site, echo)
                    _keep_writing(current, output.write, thread.is_alive)
        output.write()
        left = current.waves[0].left
        answers = sum(given.value is not None for given in results.answers_of(current))
        return Collected(str(out), answers, left, () if left else tuple(parts.values()))


def _plan(sources: dict[str, list[Record]], options: CollectOptions) -> Plan:
    items = shuffled_items((x for records in sources.values() for x in records), options.seed)
    plan = Plan(items, options.side_by_side, options.overlap, is_blind=len(sources) > 1)
    if single := sum(len(item.records) == 1 for item in plan.unpaired):
        log.warning(f"Left out {counted(single, 'prompt')} with only one reply.")
    return plan


@dataclasses.dataclass(frozen=True)
class _Output:
    """The records, which are rewritten from the round."""

    round: Round
    sources: dict[str, list[Record]]
    out: PathLike
    parts: dict[str, str]  # Each source's file.

    @property
    def paths(self) -> list[PathLike]:
        return [self.out, *self.parts.values()]

    def refuse_losing(self) -> None:
        _, rows = self._rows(ever=True)
        remedy = (
            "Restore the round's newest file, with its -wal file if it had one. If those answers "
            "are of something else, choose another --out."
        )
        refuse_losing(self.paths, rows, self.round.store.path, remedy)

    def write(self) -> None:
        with self.round.lock:
            is_over, changes = self.round.waves[0].is_over, self.round.changes
        shares, rows = self._rows()
        write_records(self.out, results.without_skips(rows))
        if is_over and changes == self.round.changes:  # A verdict on half a wave would be a peek.
            for name, path in self.parts.items():
                write_records(path, shares[name])

    def verdict(self) -> list[str]:
        from bpg_jax.evaluation.statistics.comparing import compare_records  # Slow to import.

        (shares, _), names, lines = self._rows(), list(self.parts), []
        for name in names[1:]:
            lines.append(f'The candidate is "{name}", and the baseline is "{names[0]}".')
            try:
                old, new = (rated_replies(read_written(shares[x])) for x in (names[0], name))
                lines += str(compare_records(old, new)).splitlines()
            except UserError:
                lines.append("They have no rated prompt in common.")
        return lines

    def _rows(self, ever: bool = False) -> tuple[dict[str, list[results.Row]], list[results.Row]]:
        """Each source's, and all of them with the chats'."""
        shares = results.wave_rows(self.round, self.round.waves[0], self.sources, ever=ever)
        chats = results.chat_rows(self.round, ever=ever)
        return shares, [row for rows in (*shares.values(), chats) for row in rows]


def print_links(site: Site, echo: bool) -> None:
    lines = [
        f"{name or 'organiser'}: {site.link(name)}" for name in (ORGANISER, *site.round.raters)
    ]
    lines.append(
        "This round is closed, and its links say so. Ctrl-C stops."
        if site.round.is_closed
        else "Give each person their own link. Ctrl-C stops; the same command resumes."
    )
    print(printable("\n".join(lines)), file=sys.stdout if echo else sys.stderr, flush=True)


@contextlib.contextmanager
def _until_interrupted() -> Iterator[None]:
    """Ctrl-C or SIGTERM ends the block, and no more."""
    with taking_ctrl_c(), contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def _keep_writing(current: Round, write: Callable[[], None], goes_on: Callable[[], bool]) -> None:
    """The store has each answer at once. The records follow, in a small share of the time."""
    written, due = None, 0.0
    while goes_on():
        is_due = time.monotonic() > due or current.waves[0].is_over
        if (changes := current.changes) != written and is_due:
            began = time.monotonic()
            write()
            written, due = changes, began + 30 * (time.monotonic() - began)
        time.sleep(0.2)
