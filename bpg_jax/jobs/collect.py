"""`collect`: a page on which a team rates."""

import contextlib
import dataclasses
import hashlib
import os
import shlex
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any

import filelock

import bpg_jax
from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data, paths_of
from bpg_jax.data.notes import counted
from bpg_jax.data.records import Message, Record
from bpg_jax.data.writing import records_file, write_records
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.inference.options import Decoding
from bpg_jax.models.options import Loading
from bpg_jax.options import overridden
from bpg_jax.rating.blind import Item, Scale, read_rubric, shuffled_items
from bpg_jax.rating.collecting import results, server
from bpg_jax.rating.collecting.dealing import by_prompt, deal
from bpg_jax.rating.collecting.guard import Guard
from bpg_jax.rating.collecting.options import CollectOptions
from bpg_jax.rating.collecting.round import Round
from bpg_jax.rating.collecting.site import Bot, Site
from bpg_jax.rating.collecting.store import ORGANISER, Store
from bpg_jax.rating.sources import part_paths, read_sources
from bpg_jax.terminal import log, printable


@dataclasses.dataclass(frozen=True)
class Collected:
    out: str
    answers: int
    left: int  # Answers that the round still needs.
    parts: tuple[str, ...]  # Each model's share of `out`, for `compare`, once it is complete.

    def __str__(self) -> str:
        lines = [
            f"{counted(self.answers, 'answer')} so far."
            + f" The ratings are in {self.out}." * bool(self.answers)
        ]
        if self.left:
            lines.append(
                f"{self.left:,} more are needed. The same command resumes, with the same links."
            )
        if len(self.parts) > 1:
            first, second = map(shlex.quote, self.parts[:2])
            lines.append(f"Next: bpg compare --baseline={first} --candidate={second}")
        return "\n".join(lines)


def collect(
    data: Data | None,
    out: PathLike,
    *,
    model: PathLike | None = None,
    columns: Columns = Columns(),
    overwrite: bool = False,
    echo: bool = True,
    **flags: Any,
) -> Collected:
    """Serves the replies in `data` for blind rating, and chats with `model`, until interrupted.

    It prints the links, on standard error if `echo` is off. Calling again resumes the round.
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
    state = f"{os.path.splitext(files.as_path(out))[0]}.round.sqlite"
    may_replace, names, rubric = (
        overwrite or os.path.exists(state),
        options.rater_names,
        read_rubric(options.rubric),
    )
    records_file(out, () if data is None else data, columns, overwrite=may_replace)
    sources = {} if data is None else read_sources(data, columns)
    parts = part_paths(out, sources)
    for path in parts.values():
        files.new_file(path, overwrite=may_replace, inputs=[*paths_of(data), *columns.joined_files])
    items = shuffled_items(
        (record for records in sources.values() for record in records), options.seed
    )
    tasks = deal(items, names, side_by_side=options.side_by_side, overlap=options.overlap)
    ties = _unpaired(items, bool(tasks)) if options.side_by_side else []
    bot = _bot(model, columns.system, decoding, loading) if model else None

    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(server.listen(options.host, options.port))
        os.makedirs(os.path.dirname(state), exist_ok=True)
        try:
            stack.enter_context(filelock.FileLock(f"{state}.lock", timeout=0))
        except filelock.Timeout:
            raise UserError(f"Another `bpg collect` is writing {out}. Use its links.") from None
        asked = repr((sorted(task.key for task in tasks), float(scale.worst), float(scale.best)))
        store = Store(state, hashlib.sha256(asked.encode()).hexdigest(), overwrite=overwrite)
        stack.callback(store.close)
        current = Round(store, tasks, names)

        def rows() -> dict[str | None, list[results.Row]]:
            return results.rows_by_source(current, current.answers(), sources, ties)

        def write() -> None:
            found, is_complete = rows(), not current.left
            write_records(out, (row for some in found.values() for row in some))
            for name, path in parts.items():  # A verdict on half a round would be a peek.
                if is_complete:
                    write_records(path, found[name])
                else:
                    files.remove(files.as_path(path))

        address = (options.public_url or server.address_of(listener)).rstrip("/")
        site = Site(current, scale, rubric, address, bot, lambda: _verdict(rows(), list(parts)))
        with server.serving(
            Guard(site.app(), options.host, options.public_url), listener
        ) as thread:
            links = [f"{name or 'organiser'}: {site.link(name)}" for name in (ORGANISER, *names)]
            notice = "Give each person their own link. Ctrl-C stops; the same command resumes."
            print(
                printable("\n".join([*links, notice])),
                file=sys.stdout if echo else sys.stderr,
                flush=True,
            )
            _keep_writing(current, write, thread.is_alive)
        write()
        return Collected(
            str(out),
            len(current.answers()),
            current.left,
            () if current.left else tuple(parts.values()),
        )


def _unpaired(items: list[Item], has_pairs: bool) -> list[Item]:
    """The ties: prompts to which several models gave one and the same reply."""
    if not has_pairs:
        raise UserError(
            "--side_by_side needs two different replies to a prompt. Give two --data files, "
            "or sample with --num_samples=2."
        )
    lone = [group[0] for group in by_prompt(items) if len(group) == 1]
    if single := sum(len(item.records) == 1 for item in lone):
        log.warning(f"Left out {counted(single, 'prompt')} with only one reply.")
    return [item for item in lone if len(item.records) > 1]


def _keep_writing(current: Round, write: Callable[[], None], goes_on: Callable[[], bool]) -> None:
    """The store has each answer at once. The records follow, in a small share of the time."""
    written, due = None, 0.0
    while goes_on():
        if (changes := current.changes) != written and (time.monotonic() > due or not current.left):
            began = time.monotonic()
            write()
            written, due = changes, began + 30 * (time.monotonic() - began)
        time.sleep(0.2)


def _verdict(rows: dict[str | None, list[results.Row]], names: list[str]) -> list[str]:
    lines = []
    for name in names[1:]:
        lines.append(f'The candidate is "{name}", and the baseline is "{names[0]}".')
        try:
            lines += str(bpg_jax.compare(rows[names[0]], rows[name])).splitlines()
        except UserError:
            lines.append("They have no rated prompt in common.")
    return lines


def _bot(model: PathLike, system: str | None, decoding: Decoding, loading: Loading) -> Bot:
    # These load JAX.
    from bpg_jax.inference.sampling import sample_from_ids
    from bpg_jax.jobs.inputs import prompt_ids
    from bpg_jax.jobs.sample import logged_fields
    from bpg_jax.models.folder import load_model

    loaded = load_model(model, **loading.keywords)

    def reply(messages: list[dict[str, str]]) -> dict[str, Any]:
        messages, draw = (
            [{"role": "system", "content": system or ""}] * bool(system) + messages,
            uuid.uuid4(),
        )
        asked = Record(prompt=tuple(Message(**x) for x in messages), place="a rater's chat")
        [drawn] = sample_from_ids(
            loaded, prompt_ids(loaded, [asked]), decoding, seed=draw.int % 2**31
        )
        said = {"prompt": messages, "completion": [{"role": "assistant", "content": drawn.text}]}
        return said | logged_fields(loaded, decoding, drawn) | {"sample_id": draw.hex}

    reply([{"role": "user", "content": "Hello"}])  # So that no rater waits for the compiler.
    return reply
