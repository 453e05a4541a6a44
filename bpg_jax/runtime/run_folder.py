"""A training run's output folder: who owns it, whether it is finished, and how to resume it."""

import contextlib
import hashlib
import importlib.util
import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from bpg_jax import files
from bpg_jax.errors import UserError
from bpg_jax.runtime import devices
from bpg_jax.runtime.checkpoints import Checkpoints
from bpg_jax.terminal import log

FORMAT = 2  # Of run.json. Format 1 has no number.
_STORE = "step_checkpoints"
# Format 1's checkpoints, latest stage first, and how many sets of weights follow the best ones.
_FIRST_STORES = {"rehearsal_checkpoints": 1, "checkpoints": 0}
_MOST_UNSAVED = 120  # Seconds of work, on one host.
_POLL_EVERY = 10  # Updates between asking other hosts whether they were told to stop.


class RunFolder:
    """`identity` is all that decides a run's result. Only a run with the same one may resume.

    Its "options" are those that differ from their defaults, and its "plan" those that the hardware
    chose. It holds no path and no users' text.
    """

    def __init__(self, path: files.PathLike, identity: dict[str, Any], every: int) -> None:
        self.path, self._every = files.as_path(path), every
        self._identity = json.loads(json.dumps({"format": FORMAT, **identity}))
        self._store: Checkpoints | None = None
        self._told_to_stop, self._saved_at = False, time.monotonic()

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self._identity, sort_keys=True).encode()).hexdigest()[:32]

    def finished_result(self) -> dict[str, Any] | None:
        """The result, if this very run has already finished here. Refuses any other work."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out the name of a new folder.")
        if (stored := stored_run(self.path)) is None:
            names = [item.name for item in self.path.iterdir()] if self.path.exists() else []
            if any(name != ".lock" and not name.startswith(".partial-") for name in names):
                raise UserError(f"{self.path} already holds other files. Choose another --out.")
            return None
        if changed := _differences(stored, self._identity):
            if _is_barren(self.path):
                return None
            raise UserError(
                f"{self.path} holds another run, which differs in: {', '.join(changed)}. "
                "Choose another --out, or delete that folder to start again."
            )
        return stored.get("result")

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Holds the folder. Once learning begins, SIGTERM and Ctrl-C make the run save and stop."""
        with contextlib.ExitStack() as self._open:
            if devices.is_leader():
                self._open.enter_context(files.locked(self.path))
            if self.finished_result() is not None:
                raise UserError(f"Another run has just finished in {self.path}.")
            devices.any_host(False)  # Every host has looked before one writes.
            if devices.is_leader():
                files.write_json(self.path / "run.json", self._identity)
            yield

    def remembered(self, name: str, make: Callable[[], Any]) -> Any:
        """JSON that is made once in a run, because that is dear or may not come out the same."""
        path = self.path / files.PRIVATE / f"{name}.json"
        if devices.any_host(not path.exists() or files.read_json(path).get("run") != self.key):
            made = make()
            if devices.is_leader():
                files.private_folder(self.path)
                files.write_json(path, {"run": self.key, name: made})
            devices.any_host(False)
        return files.read_json(path)[name]

    def earlier_weights(self, start: Any) -> Any:
        """The best weights of an unfinished run of format 1, or else `start`."""
        like, structure = jax.tree.flatten(start)
        for name, following in _FIRST_STORES.items():
            if not (self.path / name).exists():
                continue
            with contextlib.closing(Checkpoints(self.path / name)) as store:
                for leaves, _ in store.saved():
                    best = leaves[: len(leaves) - following * len(like)][-len(like) :]
                    if [x.shape for x in best] == [x.shape for x in like]:
                        log.warning(
                            "An earlier release began this run. It goes on from its best weights "
                            "so far, under today's recipe."
                        )
                        return jax.tree.unflatten(structure, best)
        return start

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]] | None:
        if not self._store:  # A run that ran out of memory comes here again.
            self._open.enter_context(self._catching_signals())
            self._store = Checkpoints(self.path / _STORE)
            self._open.callback(self._store.close)
        self._store.wait()
        if (saved := self._store.restore(like)) is not None:
            log.info(f"Resuming from step {saved[1]['step']}.")
        return saved

    def wants_checkpoint(self, updates: int, when_last_asked: int) -> bool:
        def passed(every: int) -> bool:
            return updates // every > when_last_asked // every

        may_poll = passed(_POLL_EVERY) or not devices.is_distributed()
        is_due = not devices.is_distributed() and time.monotonic() > self._saved_at + _MOST_UNSAVED
        return passed(self._every) or is_due or (may_poll and devices.any_host(self._told_to_stop))

    def checkpoint(self, arrays: Any, progress: dict[str, Any]) -> None:
        assert self._store, "`restore` comes first."
        self._store.save(arrays, progress)
        self._saved_at = time.monotonic()
        if devices.any_host(self._told_to_stop):
            self._store.wait()
            raise KeyboardInterrupt(f"Saved in {self.path}. Run the same command to resume.")

    def write_metrics(self, history: list[dict[str, float]]) -> None:
        """Rewrites the whole history, so that a resumed run repeats no line."""
        if not devices.is_leader():
            return
        lines = "".join(json.dumps(row) + "\n" for row in history)
        files.write_text(self.path / "metrics.jsonl", lines)
        if importlib.util.find_spec("tensorboardX"):
            from tensorboardX import SummaryWriter

            with files.local_folder_for(self.path / "tensorboard") as folder:
                with SummaryWriter(folder) as writer:
                    for row in history:
                        for name in row.keys() - {"step"}:
                            writer.add_scalar(name, row[name], int(row["step"]))
                [events] = files.as_path(folder).iterdir()  # Its name holds the host's.
                events.replace(events.parent / "events.out.tfevents.0")

    def finish(self, result: dict[str, Any]) -> None:
        """Marks the run as finished. Call it last, once the model is in the folder."""
        if self._store:
            self._store.wait()
        if devices.is_leader():
            whole = {**self._identity, "result": result}
            files.write_json(self.path / "run.json", whole | {"checksum": files.checksum(whole)})
            for name in (_STORE, *_FIRST_STORES):
                (self.path / name).rmtree(missing_ok=True)
        devices.any_host(False)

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
    is_whole = isinstance(stored, dict) and isinstance(stored.get("options"), dict)
    if not is_whole or not isinstance(stored.get("result", {}), dict):
        raise damaged_run(path)
    is_sealed = "format" in stored and "result" in stored
    if is_sealed and stored.pop("checksum", None) != files.checksum(stored):
        raise damaged_run(path)
    return stored


def begun_run(path: files.PathLike) -> dict[str, Any] | None:
    """The same, unless another run may replace this one."""
    stored = stored_run(path)
    return stored if stored and not _is_barren(files.as_path(path)) else None


def _is_barren(path: files.Path) -> bool:
    """Whether the run here failed before it saved anything."""
    has_weights = (path / "model.json").exists() or (path / "weights").exists()
    saved = (x for store in path.glob("*checkpoints") for x in store.iterdir())
    return not has_weights and not any(x.name.isdecimal() for x in saved)


def damaged_run(path: files.PathLike) -> UserError:
    return UserError(f"{path}/run.json is damaged. Restore it, or choose another --out.")


@contextlib.contextmanager
def reading_run(path: files.PathLike) -> Iterator[None]:
    """For a block that takes apart what run.json holds."""
    try:
        yield
    except (AttributeError, LookupError, TypeError):
        raise damaged_run(path) from None


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    if "format" not in stored:
        stored = _as_today(stored, wanted)
    before, now = stored["options"], wanted["options"]
    options = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    others = (name for name in wanted if name not in ("options", "plan"))
    return options + [name for name in others if stored.get(name) != wanted[name]]


def _as_today(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """Format 1 holds every option, its defaults among them, and only one fingerprint of data."""
    today: dict[str, Any] = wanted | {name: stored.get(name) for name in ("command", "model")}
    today["options"] = {x: stored["options"].get(x, y) for x, y in wanted["options"].items()}
    if seed := stored["options"].get("seed"):
        today["options"]["seed"] = seed
    # Comparisons and long prompts are now read in another way, so a run that is not finished
    # goes on with today's reading of them.
    if "result" in stored and isinstance(data := stored.get("data"), dict) and wanted["data"]:
        today["data"] = wanted["data"] | {"fingerprint": data.get("fingerprint")}
    return today
