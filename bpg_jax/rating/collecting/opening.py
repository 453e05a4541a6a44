"""From a file and a command's flags to a round: a new one, or the stored one that they name."""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator

from bpg_jax import files
from bpg_jax.data.fields.numbers import folded
from bpg_jax.errors import UserError
from bpg_jax.rating.blind import WITHOUT_HISTORY, Scale, Terms
from bpg_jax.rating.collecting.dealing import Plan
from bpg_jax.rating.collecting.round import ORGANISER, Round
from bpg_jax.rating.collecting.store import FORMAT, Store, reading
from bpg_jax.rating.collecting.wave import Given

Raters = list[str] | int | None  # Their names, how many there are, or those that the round has.


@contextlib.contextmanager
def open_round(
    path: str, terms: Terms, first: Plan, raters: Raters, *, overwrite: bool = False
) -> Iterator[tuple[Round, bool]]:
    """The round whose first wave is `first`, and whether it was stored before.

    A new round reaches the disk when it is served. `overwrite` lets it take the place of another
    round, but never of a damaged one.
    """
    with files.locked(path), contextlib.ExitStack() as stack:
        current, other = None, None
        if os.path.exists(path):
            with reading(path) as (db, version, fingerprint):
                if version < FORMAT and fingerprint == _first_fingerprint(first, terms):
                    current = _from_first_format(db, path, terms, first, raters)
                elif version < FORMAT:
                    other = "with other replies, another scale or another kind of question"
            if version == FORMAT:
                current = Round(*Store.load(path))
                stack.callback(current.store.close)
                other = _difference(current, terms, first)
        if other and not overwrite:
            raise UserError(
                f"{path} holds a round {other}. To go on with it, give the flags that began it. "
                + f"{WITHOUT_HISTORY} " * (version < FORMAT)
                + "For a new one, choose another --out, or pass --overwrite to erase it."
            )
        is_stored = current is not None and not other
        if current is None or other:
            current = Round(Store(path))
            current.begin(terms)
        stack.callback(current.store.close)
        current.add_raters(_names(raters, current.raters))
        current.add_wave(first)
        yield current, is_stored


def _difference(current: Round, terms: Terms, first: Plan) -> str | None:
    """A rubric or a criterion that is left out is remembered."""
    stored = current.terms
    if current.waves[0].fingerprint != first.fingerprint:
        return "with other replies, or another kind of question"
    if stored.scale != terms.scale:
        return f"on another scale, {stored.scale}"
    if terms.rubric and terms.rubric != stored.rubric:
        return "whose answers were given under another rubric"
    if terms.criterion and terms.criterion != stored.criterion:
        return "about another criterion"
    return None


def _names(raters: Raters, known: list[str]) -> list[str]:
    """As the round spells them, so that "Ana" keeps the link and the answers of "ana"."""
    if isinstance(raters, list):
        spelled = {folded(name): name for name in known}
        return [name if name in known else spelled.get(folded(name), name) for name in raters]
    count = raters or len(known) or 2
    numbered = [name for n in range(count) if (name := f"rater {n + 1}") not in known]
    return [*known, *numbered][:count]


def _first_fingerprint(first: Plan, terms: Terms) -> str:
    keys = ["+".join(item.key for item in x) for group in first.questions for x in group]
    scale = terms.scale or Scale()
    asked = repr((sorted(keys), float(scale.worst), float(scale.best)))
    return hashlib.sha256(asked.encode()).hexdigest()


def _from_first_format(
    db: sqlite3.Connection, path: str, terms: Terms, first: Plan, raters: Raters
) -> Round:
    """Format 1 kept links, answers and chats, and took the rest from each run's flags."""
    links = dict(db.execute("SELECT rater, secret FROM links ORDER BY rowid"))
    known = [name for name in links if name != ORGANISER]
    current, names = Round(Store(path)), _names(raters, known)
    current.begin(terms)
    current.add_raters([*known, *names], links)
    wave = current.add_wave(first, among=names)
    for rater, record in db.execute("SELECT rater, record FROM turns ORDER BY rowid"):
        current.record("turn", rater=rater, record=json.loads(record), note="")
    for row in db.execute("SELECT * FROM answers ORDER BY rowid"):
        current.record("answer", **Given(*row)._asdict())
    if all(len(wave.answers[key]) >= x.times for key, x in wave.questions.items()):
        current.record("end", wave=wave.number)  # It was complete, since a skip was an answer.
    return current
