"""A round in progress: its raters, its waves and its chats.

Every change is an event, which is stored and then applied. Opening a round applies its stored
events again, so a process that was killed comes back to the same state.
"""

import secrets
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bpg_jax.errors import UserError
from bpg_jax.rating.blind import Scale, Terms
from bpg_jax.rating.collecting.dealing import Plan
from bpg_jax.rating.collecting.store import Event, Store
from bpg_jax.rating.collecting.wave import Given, Wave

ORGANISER = ""  # In place of a rater's name.


class Round:
    """Any thread may call its methods. To read several attributes together, hold `lock`."""

    def __init__(self, store: Store, events: Iterable[Event] = ()) -> None:
        self.store, self.lock, self.changes = store, threading.RLock(), 0
        self.terms, self.address, self.port = Terms(None), "", 0
        self.secrets: dict[str, str] = {}
        self.set_aside: set[str] = set()
        self.waves: list[Wave] = []
        self.is_closed = False
        self.by_rater: dict[str, dict[str, Given]] = {}  # Oldest first.
        self.undone: dict[str, dict[str, Given]] = {}
        self.turns: dict[str, list[Event]] = {}
        for event in events:
            self._apply(event)

    @property
    def raters(self) -> list[str]:
        return [name for name in self.secrets if name != ORGANISER]

    @property
    def active(self) -> list[str]:
        return [name for name in self.raters if name not in self.set_aside]

    def wave_of(self, key: str) -> Wave | None:
        return next((wave for wave in self.waves if key in wave.questions), None)

    def can_change(self, rater: str, key: str) -> bool:
        """A wave that is over stays over, whatever a rater does."""
        wave = self.wave_of(key)
        return not (self.is_closed or rater in self.set_aside or (wave and wave.is_over))

    def begin(self, terms: Terms) -> None:
        scale = terms.scale or Scale()
        ends = {"worst": scale.worst, "best": scale.best}
        self.record("terms", **ends, rubric=terms.rubric, criterion=terms.criterion)

    def add_raters(self, names: Sequence[str], known: Mapping[str, str] | None = None) -> None:
        """Each gets a link that lasts. They get a share of later waves, and may help with this."""
        with self.lock:
            if new := [name for name in (ORGANISER, *names) if name not in self.secrets]:
                links = {x: (known or {}).get(x) or secrets.token_urlsafe(18) for x in new}
                self.record("raters", secrets=links)

    def add_wave(self, plan: Plan, among: Sequence[str] = ()) -> Wave:
        """Deals a new wave. Given the replies of an earlier one, it returns that as it stands."""
        with self.lock:
            fingerprint = plan.fingerprint
            if known := [wave for wave in self.waves if wave.fingerprint == fingerprint]:
                return known[0]
            if self.is_closed:
                raise UserError(f"The round in {self.store.path} is closed. Choose another --out.")
            self.record("wave", **plan.deal(among or self.active))
            return self.waves[-1]

    def answer(self, rater: str, key: str, value: float | None, correction: str) -> None:
        """A second answer replaces the first, so a retry counts once."""
        with self.lock:
            if earlier := self.by_rater[rater].get(key):
                correction = correction or earlier.correction  # From a window left open.
                if (value, correction) == (earlier.value, earlier.correction):
                    return
            if not self.can_change(rater, key):
                raise UserError(
                    "This question was closed before your answer came, so it was not counted. "
                    "Reload the page to go on."
                )
            self.record("answer", **Given(rater, key, value, correction, time.time())._asdict())

    def undo(self, rater: str, key: str) -> None:
        with self.lock:
            if key in self.by_rater[rater] and self.can_change(rater, key):
                self.record("undo", rater=rater, key=key)

    def put_aside(self, rater: str, is_aside: bool = True) -> None:
        """Their answers stop counting, and their questions go to the others. It can be reversed."""
        with self.lock:
            if self.is_closed:
                raise UserError("The round is closed, so its raters cannot change.")
            if is_aside and self.active == [rater]:
                raise UserError("The only rater cannot be set aside. Add one with --raters first.")
            if rater in self.raters and (rater in self.set_aside) != is_aside:
                self.record("aside", rater=rater, is_aside=is_aside)

    def close(self) -> None:
        """For good, with the answers that it has."""
        with self.lock:
            if not self.is_closed:
                self.record("close")

    def record(self, kind: str, **facts: Any) -> None:
        with self.lock:
            self.store.append(event := {"kind": kind, **facts})
            self._apply(event)

    def _apply(self, event: Event) -> None:
        self.changes += 1
        rater, wave = event.get("rater", ""), self.wave_of(event.get("key", ""))
        match event["kind"]:
            case "terms":
                scale = Scale(worst=event["worst"], best=event["best"])
                self.terms = Terms(scale, event["rubric"], event["criterion"])
            case "address":
                self.address, self.port = event["address"], event["port"]
            case "raters":
                self.secrets |= event["secrets"]
                for name in event["secrets"]:
                    self.by_rater[name], self.undone[name], self.turns[name] = {}, {}, []
                self._share(x for x in self.waves if not x.is_over)
            case "wave":
                self.waves.append(Wave(len(self.waves) + 1, event, self.active))
            case "answer":
                given = Given(*(event[name] for name in Given._fields))
                self.by_rater[rater][given.key] = given
                if wave:
                    wave.answer(given)
            case "undo":
                self.undone[rater][event["key"]] = self.by_rater[rater].pop(event["key"])
                if wave:
                    wave.undo(rater, event["key"])
            case "help":
                for key in event["keys"]:
                    self.waves[event["wave"] - 1].hand_over(key, event["giver"], rater)
            case "turn":
                self.turns[rater].append(event)
            case "aside":
                self.set_aside ^= {rater}
                # Earlier ones may have been used.
                latest = [x for x in self.waves[-1:] if event["is_aside"] and not x.is_used]
                self._share(x for x in self.waves if not x.is_over or x in latest)
            case "end":
                self.waves[event["wave"] - 1].end()
            case "use":
                self.waves[event["wave"] - 1].end()
                self.waves[event["wave"] - 1].is_used = True
            case "close":
                self.is_closed = True
                for wave in self.waves:
                    wave.end()

    def _share(self, waves: Iterable[Wave]) -> None:
        for wave in waves:
            wave.share_among(self.active)
