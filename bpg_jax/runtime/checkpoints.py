"""Weights and training state on disk. This is the only module that knows Orbax.

Arrays are saved from, and restored to, host memory. A checkpoint therefore holds nothing about
devices and opens on any number of them, and a step may reuse its buffers while a save goes on.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from bpg_jax.errors import UserError
from bpg_jax.files import Path
from bpg_jax.runtime import devices
from bpg_jax.terminal import log

_KEPT = 2


def save_weights(path: Path, params: Any) -> None:
    with _explained(f"The weights could not be written to {path}", "Free some space"):
        ocp.save(path, devices.to_host(params), overwrite=True)
        marks = [*path.glob("commit_success.txt"), *path.glob("*/commit_success.txt")]
        for mark in marks if devices.is_leader() else ():
            mark.write_text("")  # Orbax writes the folder's own path there.


def load_weights(path: Path) -> Any:
    with _explained(f"The weights in {path} cannot be read", "Copy the whole model folder again"):
        return ocp.load(path)


class Checkpoints:
    """A run's latest states, each written in the background and atomically."""

    def __init__(self, folder: Path) -> None:
        self._store = ocp.training.Checkpointer(
            folder,
            preservation_policy=ocp.training.preservation_policies.LatestN(_KEPT),
            cleanup_tmp_directories=True,
        )
        self._pending: Any = None
        self._number = self._store.latest.step if self._store.latest else 0

    def save(self, arrays: Any, progress: dict[str, Any]) -> None:
        self.wait()
        self._number += 1
        leaves = [np.array(leaf) for leaf in jax.tree.leaves(arrays)]
        progress = progress | {"sha256": _digest(leaves, progress)}
        with self._saving():
            self._pending = self._store.save_checkpointables_async(
                self._number, {"arrays": {"leaves": leaves}, "progress": progress}
            )

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]] | None:
        """The latest whole checkpoint's arrays, in the structure of `like`, and its progress."""
        for leaves, progress in self.saved():
            if progress.pop("sha256", None) == _digest(leaves, progress):
                return jax.tree.unflatten(jax.tree.structure(like), leaves), progress
            self._pass_over()
        return None

    def saved(self) -> Iterator[tuple[list[np.ndarray], dict[str, Any]]]:
        """Each checkpoint that can be read, latest first."""
        for number in sorted((saved.step for saved in self._store.checkpoints), reverse=True):
            try:
                saved = self._store.load_checkpointables(number)
                found = saved["arrays"]["leaves"], saved["progress"]
            except MemoryError:
                raise
            except Exception as error:  # Damage surfaces as many types, from JSON to TensorStore.
                log.debug("%r", error)
                self._pass_over()
            else:
                yield found

    def _pass_over(self) -> None:
        log.warning(
            f"A checkpoint in {self._store.directory} is damaged. The run goes on from before it."
        )

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            with self._saving():
                pending.result()

    def close(self) -> None:
        self.wait()
        with self._saving():
            self._store.close()

    def _saving(self) -> contextlib.AbstractContextManager[None]:
        return _explained(
            f"A checkpoint could not be written to {self._store.directory}",
            "The last good one is kept. Free some space, then run the same command to resume",
        )


def _digest(leaves: list[np.ndarray], progress: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(progress, sort_keys=True).encode())
    for leaf in leaves:
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


@contextlib.contextmanager
def _explained(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many types.
        raise UserError(f"{what}: {' '.join(str(error).split())[:200]}. {remedy}.") from error
