"""Weights and training state on disk. This is the only module that knows Orbax.

Arrays are saved from, and restored to, host memory. A checkpoint therefore holds nothing about
devices and opens on any number of them, and a step may reuse its buffers while a save goes on.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from bpg_jax.errors import UserError
from bpg_jax.files import Path

_KEPT = 2


def save_weights(path: Path, params: Any) -> None:
    with _explained(f"The weights could not be written to {path}", "Free some space"):
        ocp.save(path, jax.tree.map(np.asarray, params), overwrite=True)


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
        leaves = {"leaves": [np.array(leaf) for leaf in jax.tree.leaves(arrays)]}
        with self._saving():
            self._pending = self._store.save_checkpointables_async(
                self._number, {"arrays": leaves, "progress": progress}
            )

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]] | None:
        """The latest checkpoint's arrays, in the structure of `like`, and its progress."""
        if self._store.latest is None:
            return None
        with _explained(f"{self._store.directory} cannot be read", "Delete its latest checkpoint"):
            saved = self._store.load_checkpointables()
            arrays = jax.tree.unflatten(jax.tree.structure(like), saved["arrays"]["leaves"])
        return arrays, saved["progress"]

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


@contextlib.contextmanager
def _explained(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError) as error:  # TensorStore's faults are ValueErrors.
        raise UserError(f"{what}: {str(error)[:300]}. {remedy}.") from error
