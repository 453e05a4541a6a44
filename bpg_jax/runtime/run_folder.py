"""A training run's output folder: who owns it, whether it is finished, and how to resume it."""

import contextlib
import json
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import filelock
from tensorboardX import SummaryWriter

from bpg_jax import files
from bpg_jax.errors import UserError
from bpg_jax.runtime import devices
from bpg_jax.runtime.checkpoints import Checkpoints
from bpg_jax.terminal import log

_LOCK = ".lock"
_MOST_UNSAVED = 120  # Seconds of work, on one host.
_POLL_EVERY = 10  # Updates between asking other hosts whether they were told to stop.


class RunFolder:
    """`identity` is all that decides a run's result. Only a run with the same one may resume."""

    def __init__(self, path: files.PathLike, identity: dict[str, Any], every: int) -> None:
        self.path = files.as_path(path)
        self._identity = json.loads(json.dumps(identity))
        self._every = every
        self._stores: dict[str, Checkpoints] = {}
        self._told_to_stop, self._saved_at = False, time.monotonic()
        files.refuse_inputs(path)

    def finished_result(self) -> dict[str, Any] | None:
        """The result, if this very run has already finished here. Refuses any other work."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out the name of a new folder.")
        if not (self.path / "run.json").exists():
            names = [item.name for item in self.path.iterdir()] if self.path.exists() else []
            if any(name != _LOCK and not name.startswith(".partial-") for name in names):
                raise UserError(f"{self.path} already holds other files. Choose another --out.")
            return None
        stored = stored_run(self.path) or {}
        if changed := _differences(stored, self._identity):
            if self._is_barren():
                return None
            raise UserError(
                f"{self.path} holds another run, which differs in: {', '.join(changed)}. "
                "Choose another --out, or delete that folder to start again."
            )
        return stored.get("result")

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Holds the folder. Once learning begins, SIGTERM and Ctrl-C make the run save and stop."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked():
            if self.finished_result() is not None:
                raise UserError(f"Another run has just finished in {self.path}.")
            devices.any_host(False)  # Every host has looked before one writes.
            if devices.is_leader():
                files.write_json(self.path / "run.json", self._identity)
            with contextlib.ExitStack() as self._open:
                yield

    def restore(self, like: Any, stage: str) -> tuple[Any, dict[str, Any]] | None:
        """Each stage of a run has a folder of checkpoints, and resumes on its own."""
        if not self._stores:
            self._open.enter_context(self._catching_signals())
        store = self._open.enter_context(contextlib.closing(Checkpoints(self.path / stage)))
        self._stores[stage] = store
        if (saved := store.restore(like)) is not None:
            log.info(f"Resuming from update {saved[1]['updates']}.")
        return saved

    def wants_checkpoint(self, updates: int, when_last_asked: int) -> bool:
        def passed(every: int) -> bool:
            return updates // every > when_last_asked // every

        may_poll = passed(_POLL_EVERY) or not devices.is_distributed()
        is_due = not devices.is_distributed() and time.monotonic() > self._saved_at + _MOST_UNSAVED
        return passed(self._every) or is_due or (may_poll and devices.any_host(self._told_to_stop))

    def checkpoint(self, arrays: Any, progress: dict[str, Any], stage: str) -> None:
        self._stores[stage].save(arrays, progress)
        self._saved_at = time.monotonic()
        if devices.any_host(self._told_to_stop):
            self._stores[stage].wait()
            raise KeyboardInterrupt(f"Saved in {self.path}. Run the same command to resume.")

    def write_metrics(self, history: list[dict[str, float]], clock: str) -> None:
        """Rewrites the whole history, so that a resumed run repeats no line."""
        if not devices.is_leader():
            return
        lines = "".join(json.dumps(row) + "\n" for row in history)
        files.write_text(self.path / "metrics.jsonl", lines)
        events = files.local_folder_for(self.path / "tensorboard")
        with events as folder, SummaryWriter(folder) as writer:
            for row in history:
                for name in row.keys() - {clock}:
                    writer.add_scalar(name, row[name], int(row[clock]))

    def finish(self, result: dict[str, Any]) -> None:
        """Marks the run as finished. Call it last, once the model is in the folder."""
        for store in self._stores.values():
            store.wait()
        if devices.is_leader():
            files.write_json(self.path / "run.json", {**self._identity, "result": result})
            for stage in self._stores:
                (self.path / stage).rmtree(missing_ok=True)
        devices.any_host(False)

    def _is_barren(self) -> bool:
        """Whether the run here failed before it saved anything, so that another may replace it."""
        has_weights = (self.path / "model.json").exists() or (self.path / "weights").exists()
        saved = (x for stage in self.path.glob("*checkpoints") for x in stage.iterdir())
        return not has_weights and not any(x.name.isdecimal() for x in saved)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if devices.is_leader() and not files.is_remote(self.path):
                try:
                    stack.enter_context(filelock.FileLock(self.path / _LOCK, timeout=0))
                except filelock.Timeout:
                    raise UserError(
                        f"Another run is using {self.path}. Wait for it, or choose another --out."
                    ) from None
            yield

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        def note(number: int, _frame: object) -> None:
            if self._told_to_stop and number == signal.SIGINT:
                raise KeyboardInterrupt
            self._told_to_stop = True

        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, note))
            yield


def stored_run(path: files.PathLike) -> dict[str, Any] | None:
    """What the folder's run.json holds, if it has one."""
    description = files.as_path(path) / "run.json"
    if not description.exists():
        return None
    stored = files.read_json(description)
    parts = (
        (stored.get(x, {}) for x in ("recipe", "result")) if isinstance(stored, dict) else [None]
    )
    if not all(isinstance(x, dict) for x in parts) or not isinstance(stored.get("options"), dict):
        raise damaged_run(path)
    return stored


def damaged_run(path: files.PathLike) -> UserError:
    return UserError(f"{path}/run.json is damaged. Restore it, or choose another --out.")


@contextlib.contextmanager
def reading_run(path: files.PathLike) -> Iterator[None]:
    """For a block that takes apart what run.json holds."""
    try:
        yield
    except (AttributeError, LookupError, TypeError):
        raise damaged_run(path) from None


def predates_limits(begun: dict[str, Any] | None) -> bool:
    return begun is not None and "limits" not in begun


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Paths are kept for the record only: data may move, but not change."""
    changed = []
    for name, value in wanted.items():
        before = stored.get(name)
        if isinstance(value, dict) and isinstance(before, dict):
            inner = _differences(before, value)
            changed += inner if name == "options" else [name] * bool(inner)
        elif before != value and name != "path":
            changed.append(name)
    return changed
