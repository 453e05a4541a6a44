"""Every path goes through here, so that local and `gs://` locations behave alike."""

import contextlib
import errno
import hashlib
import json
import os
import pathlib
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import filelock
from etils import epath

from bpg_jax.errors import UserError

Path: TypeAlias = epath.Path
PathLike = str | os.PathLike[str]

scratches: set[Path] = set()  # Half-written just now. A process that stops at once removes them.
_held: set[tuple[Path, int]] = set()  # Locked outputs, each with its thread.

PRIVATE = "private"
_SCRATCH = re.compile(r"\.partial-[0-9a-f]{8}-(.+)")
_MODEL_MARKS = ("model.json", "run.json", "judge.json", "adapter_config.json", "tokenizer.json")
_MODEL_FILES = re.compile(
    r"(model|run|judge|seen|review|vocab|added_tokens|special_tokens_map|tokenizer|\w*config)\.json"
    r"|bpg_jax\.json"
    r"|.*\.safetensors(\.index\.json)?|weights|\w*checkpoints|metrics\.jsonl|merges\.txt"
    r"|chat_template\.jinja|tokenizer\.model|origin|private"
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


def is_within(path: PathLike, other: PathLike) -> bool:
    """Whether `path` is `other` or lies inside it, through any links."""
    return any(is_same(x, other) for form in _forms(path) for x in (form, *form.parents))


def _forms(path: PathLike) -> set[Path]:
    """As it was written, and with its links followed."""
    given = as_path(path)
    return {given} if is_remote(path) else {given, as_path(os.path.realpath(given))}


def refuse_inputs(out: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """No output may be, hold or lie inside an input, or be a part of any model."""
    for path in inputs:
        if is_within(path, out):
            raise UserError(f"--out={out} would replace an input, {path}. Choose another --out.")
        if is_within(out, path):
            raise UserError(f"--out={out} lies inside an input, {path}. Choose another --out.")
    for path in _forms(out):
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


def cache_folder(name: str) -> pathlib.Path | None:
    """In the user's cache, for its owner alone. A batch job may have no home to write to."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = pathlib.Path(home, "bpg_jax", name)
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def private_folder(folder: PathLike) -> Path:
    """Makes `folder/private`, for its owner alone. Users' text and local paths go only there."""
    path = as_path(folder) / PRIVATE
    path.mkdir(parents=True, exist_ok=True)
    if not is_remote(path):
        os.chmod(path, 0o700)
    return path


@contextlib.contextmanager
def locked(out: PathLike) -> Iterator[None]:
    """Holds a file or folder against other runs, and clears away what a killed one left.

    The thread that holds it may take it again. An object store has no locks.
    """
    if is_remote(out):
        yield
        return
    target = as_path(os.path.realpath(as_path(out)))
    if (key := (target, threading.get_ident())) in _held:
        yield
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    is_alone = target.is_dir() and not os.access(target.parent, os.W_OK)  # As a mounted folder is.
    path = target / ".lock" if is_alone else _lock_of(target)
    try:
        lock = filelock.FileLock(path, timeout=0).acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another run is using {out}. Wait for it, or choose another --out."
        ) from None
    with lock:
        _held.add(key)
        scratches.add(path)
        try:
            _tidy(target)
            yield
        finally:
            _held.remove(key)
            scratches.remove(path)
            remove(path)


def _lock_of(target: Path) -> Path:
    return target.parent / f".{target.name}.lock"


def _tidy(target: Path) -> None:
    """Removes scratch copies of `target`, and those inside it that no other run is writing."""
    for item in target.parent.iterdir():
        if (found := _SCRATCH.fullmatch(item.name)) and found[1] == target.name:
            remove(item)
    for item in target.iterdir() if target.is_dir() else ():
        if (found := _SCRATCH.fullmatch(item.name)) and not _lock_of(target / found[1]).exists():
            remove(item)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that becomes the file or folder `path` only if the block finishes.

    The new content is on the disk before the old is given up, so a power cut leaves one of them.
    """
    target = as_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch, former = _scratch_for(target), _scratch_for(target)
    scratches.add(scratch)
    try:
        yield scratch
        if not is_remote(target) and target.is_file():
            shutil.copymode(target, scratch)
        flush(scratch)
        if scratch.is_dir() and target.is_dir():
            target.replace(former)
        scratch.replace(target)
        flush(target.parent, deep=False)
        remove(former)
    finally:
        remove(scratch)
        scratches.remove(scratch)


def _scratch_for(target: Path) -> Path:
    return target.parent / f".partial-{uuid.uuid4().hex[:8]}-{target.name}"


def flush(path: Path, *, deep: bool = True) -> None:
    """Waits until a local file is on the disk, or a folder's names and, if `deep`, all in it."""
    if is_remote(path):
        return
    for item in path.iterdir() if deep and path.is_dir() else ():
        flush(item)
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network disks cannot.
            raise
    finally:
        os.close(handle)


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


def checksum(value: Any) -> str:
    """Of what JSON says, however it is laid out."""
    plain = json.loads(json.dumps(value))
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(as_path(path).read_bytes())
    except (FileNotFoundError, RecursionError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Restore it.") from None
