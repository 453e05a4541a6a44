"""Reads what `train` learns from, and refuses what it could not use, before any training."""

import concurrent.futures
import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from bpg_jax.data.columns import Columns
from bpg_jax.data.containers import memory
from bpg_jax.data.containers.opening import Data, name_of, paths_of
from bpg_jax.data.examples import Examples
from bpg_jax.data.reading import read_prompts, read_replies
from bpg_jax.data.records import Prompt, Record
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.inference.scoring import encode_for
from bpg_jax.jobs.inputs import prompt_ids, usable_examples
from bpg_jax.models.folder import load_model
from bpg_jax.models.policy import Model
from bpg_jax.rating.chat_server import ChatServer
from bpg_jax.terminal import log, progress
from bpg_jax.training.proposals import Writer, model_writer
from bpg_jax.training.recipe import Recipe

Item = TypeVar("Item")
MOST_PROMPTS = 20_000  # That are read from --prompts.
MOST_UNRATED = 5_000  # That are read from --ml_data, unless there are more ratings.
_TEACHER_ROOM = 2048  # Tokens beyond a reply's own, in which a server's model may think.
_SHARED_COLUMNS = (
    *("prompt_column", "completion_column", "conversation_column", "system_column"),
    *("encoding", "system"),
)


def practice_prompts(model: Model, data: Data, columns: Columns, seed: int) -> list[Record]:
    records = read_beside(read_prompts, data, columns)
    chosen = _at_most(list({x.prompt: x for x in records}.values()), MOST_PROMPTS, seed)
    prompt_ids(model, chosen)  # For its warnings.
    return chosen


def require_ml_data(data: Data | None, recipe: Recipe) -> None:
    if data is None and "ml_weight" in recipe.changes:
        raise UserError("--ml_weight does nothing without --ml_data. Give both, or neither.")


def unrated_replies(model: Model, data: Data, columns: Columns, rated: int, seed: int) -> Examples:
    records, most = read_beside(read_replies, data, columns), max(4 * rated, MOST_UNRATED)
    if len(records) > most:
        log.info(f"Mixing in a random {most:,} of the {len(records):,} replies in {name_of(data)}.")
    return usable_examples(model, _at_most(records, most, seed))


def example_replies(model: Model, records: Sequence[Record]) -> Examples:
    """Each was written to be learned from, so none may be left out."""
    encoded = encode_for(model, records)
    if empty := [record for record in records if not record.reply.text.strip()]:
        raise UserError(f"--examples: the reply at {empty[0].place} is empty. Write one.")
    if encoded.too_long:
        raise UserError(
            f"--examples: the reply at {encoded.too_long[0].place} is over the limit of "
            f"{model.policy.max_reply_tokens:,} tokens. Shorten it, or raise --max_reply_tokens."
        )
    return encoded


def teacher_of(
    teacher: PathLike | None, url: str | None, name: str | None, recipe: Recipe
) -> tuple[Writer | None, str | None]:
    """A stronger model that proposes replies, and what identifies it."""
    if teacher and (url or name):
        raise UserError("Give --teacher, or --teacher_url with --teacher_model, but not both.")
    if teacher:
        try:
            # Only its text is used, so a large one is never held in float32.
            model = load_model(teacher, dtype="bfloat16" if recipe.dtype == "bfloat16" else None)
        except UserError as error:
            raise UserError(f"--teacher: {error}") from None
        return model_writer(model, recipe.seed, with_reasoning=False), model.name
    if bool(url) != bool(name):
        raise UserError("--teacher_url and --teacher_model go together. Give both.")
    if not url or not name:
        return None, None
    return functools.partial(_ask_server, ChatServer(url, name, role="teacher")), name


def _ask_server(
    server: ChatServer, prompts: Sequence[Prompt], limit: int
) -> list[tuple[str, bool]]:
    def ask(prompt: Prompt) -> tuple[str, bool]:
        return server.answer(
            [message.as_dict() for message in prompt], max_tokens=limit + _TEACHER_ROOM
        )

    pool, answers = concurrent.futures.ThreadPoolExecutor(server.at_once), []
    try:
        with progress("asking the teacher", len(prompts), unit="reply") as bar:
            for answer in pool.map(ask, prompts):
                answers.append(answer)
                bar.update()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return answers


def source_of(function: Callable[..., Any]) -> str:
    """All that can be known of a function without calling it."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        code = getattr(function, "__code__", None)
        constants = [x for x in code.co_consts if not inspect.iscode(x)] if code else []
        return repr((type(function).__name__, code and code.co_code, constants))


def read_beside(
    read: Callable[[Data, Columns], list[Record]], data: Data, columns: Columns
) -> list[Record]:
    """The column flags are there for --data. A second file may have those, or the usual names."""
    named = Columns(**{name: getattr(columns, name) for name in _SHARED_COLUMNS})
    data = data if paths_of(data) else memory.listed(data)  # It may be read twice.
    try:
        return read(data, named)
    except UserError:
        if named != (usual := Columns(encoding=columns.encoding, system=columns.system)):
            with contextlib.suppress(UserError):
                return read(data, usual)
        raise


def _at_most(items: list[Item], count: int, seed: int) -> list[Item]:
    if len(items) <= count:
        return items
    return [items[i] for i in np.random.default_rng(seed).permutation(len(items))[:count]]
