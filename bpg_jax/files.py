"""Every path goes through here, so that local and `gs://` locations behave alike."""

import contextlib
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from etils import epath

from bpg_jax.errors import UserError

Path: TypeAlias = epath.Path
PathLike = str | os.PathLike[str]

scratches: set[Path] = set()  # Half-written just now. A process that stops at once removes them.

_MODEL_MARKS = ("model.json", "run.json", "judge.json", "adapter_config.json", "tokenizer.json")
_MODEL_FILES = re.compile(
    r"(model|run|judge|seen|review|vocab|added_tokens|special_tokens_map|tokenizer|\w*config)\.json"
    r"|.*\.safetensors(\.index\.json)?|weights|\w*checkpoints|metrics\.jsonl|merges\.txt"
    r"|chat_template\.jinja|tokenizer\.model"
)


def is_remote(path: PathLike) -> bool:
    return "://" in str(path)


def as_path(path: PathLike) -> Path:
    """An absolute path, as Orbax needs."""
    if is_remote(path):
        return Path(path)
    return Path(os.path.abspath(os.path.expanduser(path)))


def is_same(one: PathLike, other: PathLike) -> bool:
    """Through any links."""
    paths = as_path(one), as_path(other)
    if not any(map(is_remote, paths)) and all(map(os.path.exists, paths)):
        return os.path.samefile(*paths)
    return paths[0] == paths[1]


def refuse_inputs(out: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """No output may be an input or a part of any model, whatever --overwrite says."""
    if any(is_same(out, path) for path in inputs):
        raise UserError(f"--out={out} would replace an input. Choose another --out.")
    target = as_path(out)
    for path in {target, target if is_remote(out) else as_path(os.path.realpath(target))}:
        for part in (x for x in (path, *path.parents) if _MODEL_FILES.fullmatch(x.name)):
            if any((part.parent / mark).exists() for mark in _MODEL_MARKS):
                raise UserError(
                    f"--out={out} belongs to the model in {part.parent}. Choose another --out."
                )


def new_file(path: PathLike, *, overwrite: bool, inputs: Iterable[PathLike] = ()) -> Path:
    """Checks, before any work is done, that writing to `path` would destroy nothing."""
    target = as_path(path)
    refuse_inputs(path, inputs)
    if target.is_dir():
        raise UserError(f"{path} is a folder. Give --out the name of a file.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise UserError(f"{path} is a device or a pipe. Give --out the name of a file.")
    if target.exists() and not overwrite:
        raise UserError(f"{path} already exists. Choose another --out, or pass --overwrite.")
    return target


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` only if the block finishes."""
    target = as_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.parent / f".partial-{uuid.uuid4().hex[:8]}-{target.name}"
    scratches.add(scratch)
    try:
        yield scratch
        scratch.replace(target)
    finally:
        remove(scratch)
        scratches.remove(scratch)


def remove(path: Path) -> None:
    if path.is_dir():
        path.rmtree()
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def local_folder_for(path: Path) -> Iterator[str]:
    """For libraries that write only to local disk: the files left in it replace those in `path`."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder
        path.rmtree(missing_ok=True)
        path.mkdir()
        for item in Path(folder).iterdir():
            item.copy(path / item.name)


@contextlib.contextmanager
def local_copy(path: Path) -> Iterator[str]:
    """For libraries that read only from local disk."""
    if not is_remote(path):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        path.copy(copy := os.path.join(folder, path.name))
        yield copy


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(as_path(path).read_bytes())
    except (FileNotFoundError, RecursionError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Restore it.") from None
