"""What a round must not lose: its links, answers and chats, in one SQLite file."""

import json
import os
import secrets
import sqlite3
import time
from typing import Any, NamedTuple

from bpg_jax.errors import UserError

ORGANISER = ""  # In place of a rater's name.
_FORMAT = 1
_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS round (format INTEGER, fingerprint TEXT);
CREATE TABLE IF NOT EXISTS links (rater TEXT PRIMARY KEY, secret TEXT);
CREATE TABLE IF NOT EXISTS answers (
    rater TEXT, task TEXT, value REAL, correction TEXT, time REAL, PRIMARY KEY (rater, task)
);
CREATE TABLE IF NOT EXISTS turns (rater TEXT, record TEXT);
"""


class Given(NamedTuple):
    rater: str
    task: str
    value: float | None  # A rating, or the first reply's share of a win. None is a skip.
    correction: str
    time: float


class Store:
    """Each change is on disk when its call returns. Use it from one thread at a time."""

    def __init__(self, path: str, fingerprint: str, *, overwrite: bool) -> None:
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # It holds the secret links.
        self._db = sqlite3.connect(path, check_same_thread=False)
        try:
            self._db.executescript(_TABLES)
            stored = self._db.execute("SELECT format, fingerprint FROM round").fetchone()
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"{path} is damaged ({error}). Restore it, or choose another --out."
            ) from None
        if stored and stored[0] > _FORMAT:
            raise UserError(f"{path} was written by a newer bpg_jax. Upgrade to open it.")
        if stored and stored[1] != fingerprint and not overwrite:
            raise UserError(
                f"{path} holds a round with other replies, another scale or another kind of "
                "question. Choose another --out, or pass --overwrite to erase it."
            )
        if not stored or stored[1] != fingerprint:
            with self._db:
                for table in ("round", "links", "answers", "turns"):
                    self._db.execute(f"DELETE FROM {table}")
                self._db.execute("INSERT INTO round VALUES (?, ?)", (_FORMAT, fingerprint))

    def secrets_of(self, names: list[str]) -> dict[str, str]:
        with self._db:
            fresh = [(name, secrets.token_urlsafe(18)) for name in names]
            self._db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?)", fresh)
        known = dict(self._db.execute("SELECT rater, secret FROM links"))
        return {name: known[name] for name in names}

    def answers(self) -> list[Given]:
        return list(map(Given._make, self._db.execute("SELECT * FROM answers ORDER BY rowid")))

    def add_answer(self, rater: str, task: str, value: float | None, correction: str) -> Given:
        given = Given(rater, task, value, correction, time.time())
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?)", given)
        return given

    def remove_answer(self, rater: str, task: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM answers WHERE rater = ? AND task = ?", (rater, task))

    def turns(self) -> list[tuple[str, dict[str, Any]]]:
        rows = self._db.execute("SELECT rater, record FROM turns ORDER BY rowid")
        return [(rater, json.loads(record)) for rater, record in rows]

    def add_turn(self, rater: str, record: dict[str, Any]) -> None:
        with self._db:
            self._db.execute("INSERT INTO turns VALUES (?, ?)", (rater, json.dumps(record)))

    def close(self) -> None:
        self._db.close()
