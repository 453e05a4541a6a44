"""The finished part of a long job, kept beside its output so that an interruption loses little."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bpg_jax import files
from bpg_jax.terminal import log


class Journal:
    """Results by row number. `causes` is all that decides them: with others it starts anew."""

    def __init__(self, out: files.Path | None, causes: Iterable[object]) -> None:
        self.done: dict[int, Any] = {}
        # An object store cannot append.
        self._path = None if not out or files.is_remote(out) else out.parent / f".{out.name}.resume"
        digest = hashlib.sha256()
        for cause in causes:
            digest.update(repr(cause).encode())
        self._identity = digest.hexdigest()
        if self._path and self._path.exists():
            for line in self._path.read_bytes().splitlines():
                mark, _, body = line.partition(b" ")
                if mark == self._mark(body):
                    self.done |= dict(json.loads(body))
            if self.done:
                log.info(f"Resuming after {len(self.done):,} replies.")

    def add(self, results: Mapping[int, Any]) -> None:
        self.done |= results
        if self._path:
            body = json.dumps([(int(row), result) for row, result in results.items()]).encode()
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as stream:
                stream.write(b"\n" + self._mark(body) + b" " + body)
                stream.flush()
                os.fsync(stream.fileno())

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        """Write the output in this block. If that succeeds, the journal goes."""
        yield
        if self._path:
            self._path.unlink(missing_ok=True)

    def _mark(self, body: bytes) -> bytes:
        """Fits neither a line that was cut short nor one from another job."""
        return hashlib.sha256(self._identity.encode() + body).hexdigest()[:16].encode()
