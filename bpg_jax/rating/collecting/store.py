"""What a round must not lose, as a list of events in one SQLite file.

Events are only ever added, so nothing that a rater gave is erased. Each has a checksum that covers
all before it. There is no write-ahead log, so a copy of this one file is a copy of the round.
"""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

from bpg_jax import files
from bpg_jax.errors import UserError

Event = dict[str, Any]

FORMAT = 2
_TABLES = """
CREATE TABLE round (format INTEGER, fingerprint TEXT);
CREATE TABLE events (event TEXT);
"""


def damaged(path: str, cause: object) -> UserError:
    return UserError(
        f"{path} is damaged ({cause}), so nothing was changed. Restore it, with its -wal or "
        "-journal file if it had one, or choose another --out."
    )


@contextlib.contextmanager
def reading(path: str) -> Iterator[tuple[sqlite3.Connection, int, str]]:
    """A whole file's connection, format and fingerprint."""
    if not os.path.getsize(path):  # SQLite would take it for a new one.
        raise damaged(path, "it is empty")
    try:
        with contextlib.closing(sqlite3.connect(path)) as db:
            if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise damaged(path, "a page of it is spoilt")
            if os.path.getsize(path) % db.execute("PRAGMA page_size").fetchone()[0]:
                raise damaged(path, "it is cut short")
            version, fingerprint = db.execute("SELECT format, fingerprint FROM round").fetchone()
            if version > FORMAT:
                raise UserError(f"{path} was written by a newer bpg_jax. Upgrade to open it.")
            yield db, version, fingerprint
    except UserError:
        raise
    except (sqlite3.DatabaseError, TypeError, ValueError) as error:
        raise damaged(path, error) from None


class Store:
    """Once it is saved, each event is on disk when `append` returns. One thread at a time."""

    def __init__(self, path: str) -> None:
        """A new store, which leaves any file at `path` alone until it is saved."""
        self.path, self._checksum = path, ""
        self._unsaved: list[str] = []
        self._db: sqlite3.Connection | None = None

    @classmethod
    def load(cls, path: str) -> tuple["Store", list[Event]]:
        store = cls(path)
        with reading(path) as (db, _, checksum):
            texts = [text for (text,) in db.execute("SELECT event FROM events ORDER BY rowid")]
            for text in texts:
                store._checksum = _chained(store._checksum, text)
        if store._checksum != checksum:
            raise damaged(path, "its answers do not match their checksum")
        store._connect()
        return store, [json.loads(text) for text in texts]

    def append(self, event: Event) -> None:
        checksum = _chained(self._checksum, text := json.dumps(event))
        if self._db:
            with self._db:
                self._db.execute("INSERT INTO events VALUES (?)", (text,))
                self._db.execute("UPDATE round SET fingerprint = ?", (checksum,))
        else:
            self._unsaved.append(text)
        self._checksum = checksum

    def save(self) -> None:
        """A new store replaces any file in one step, so a kill leaves one or the other."""
        if self._db:
            return
        with files.replacing(self.path) as scratch:
            os.close(os.open(scratch, os.O_CREAT | os.O_RDWR, 0o600))  # It holds the secret links.
            with contextlib.closing(sqlite3.connect(scratch)) as db, db:
                db.executescript(_TABLES)
                db.execute("INSERT INTO round VALUES (?, ?)", (FORMAT, self._checksum))
                db.executemany("INSERT INTO events VALUES (?)", zip(self._unsaved))
            for ending in ("-wal", "-shm", "-journal"):  # SQLite would apply another file's.
                files.remove(files.as_path(self.path + ending))
        self._unsaved = []
        self._connect()

    def close(self) -> None:
        if self._db:
            self._db.close()

    def _connect(self) -> None:
        self._db = sqlite3.connect(self.path, check_same_thread=False)
        self._db.execute("PRAGMA synchronous = EXTRA")


def _chained(checksum: str, text: str) -> str:
    return hashlib.sha256((checksum + text).encode()).hexdigest()
