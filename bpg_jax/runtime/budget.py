"""A run's computing time, and the step at which it ends."""

import contextlib
import pathlib
import time

from bpg_jax import files
from bpg_jax.runtime import devices
from bpg_jax.runtime.plan import Hardware

_RESERVE = 3  # Steps' worth of time, for one more, the last check and saving.


class Budget:
    """The clock decides only where a run ends: no step depends on it.

    That step is remembered under the run's `key`. So on this machine the same run always ends at
    the same step, with the same weights, however it is interrupted or slowed.
    """

    def __init__(self, minutes: float | None = None) -> None:
        self.minutes, self._last_step = minutes, 0
        self._durations: list[float] = []
        self._began = self._stepped = time.monotonic()
        self._path: pathlib.Path | None = None

    def remember_as(self, key: str) -> None:
        if self.minutes and (folder := files.cache_folder("plans")):
            self._path = folder / f"{key} on {Hardware.present().name}"
            with contextlib.suppress(OSError, ValueError):
                self._last_step = int(self._path.read_text())

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def resume(self, seconds: float) -> None:
        """Called as the steps begin. However long reading took, they get half of the time."""
        self._stepped, self._durations = time.monotonic(), []
        self._began = self._stepped - (seconds or min(self.seconds, 30 * (self.minutes or 0)))

    def ends_after(self, step: int) -> bool:
        if not self.minutes:
            return False
        before, self._stepped = self._stepped, time.monotonic()
        self._durations.append(self._stepped - before)
        # Some steps also imitate, compile or check, and take as long as several others.
        latest = self._durations[-_RESERVE:]
        reserve = len(latest) * min(latest)
        is_spent = self.seconds + reserve > 60 * self.minutes
        ends = devices.any_host(step >= self._last_step if self._last_step else is_spent)
        if ends and self._path:
            with contextlib.suppress(OSError):  # Its disk may be full.
                self._path.write_text(str(step))
        return ends
