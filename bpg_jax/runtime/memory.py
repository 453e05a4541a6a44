"""How much memory a device has, refusing what cannot fit, and going on when it runs out."""

import ctypes
import functools
import gc
import pathlib
import platform
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import psutil

from bpg_jax.errors import UserError, is_out_of_memory
from bpg_jax.terminal import log

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A trained weight, its first and best values, its gradient, Adam's two moments, and a checkpoint.
COPIES_IN_TRAINING = 8
_CONTAINER_LIMIT = pathlib.Path("/sys/fs/cgroup/memory.max")
_MOST_PARTS = 32
_parts = 1


def size_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def device_bytes() -> int:
    """Of one accelerator or, on a CPU, of the machine or its container."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    stated = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(psutil.virtual_memory().total, int(stated) if stated.isdecimal() else 2**63)


def require(needed: float, remedy: str) -> None:
    if needed > (present := device_bytes()):
        raise UserError(
            f"This needs about {needed / 1e9:,.1f} GB of memory, and the device has "
            f"{present / 1e9:,.1f} GB. {remedy}."
        )


def parts() -> int:
    """How many pieces a batch is cut into, since the memory ran out in this process."""
    return _parts


def shrinking(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Each time the memory runs out, `work` is called again with twice the `parts`."""

    @functools.wraps(work)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        global _parts
        before = _parts
        while True:
            try:
                return work(*arguments, **keywords)
            except Exception as error:
                # One host of several cannot change the programs that all must run.
                if not is_out_of_memory(error) or _parts == _MOST_PARTS or jax.process_count() > 1:
                    _parts = before
                    raise
            if _parts == before:
                log.warning("The memory ran out. Going on, with each batch in smaller parts.")
            _parts *= 2
            gc.collect()  # The failed attempt's arrays.
            release()

    return run


def release() -> None:
    """Hands freed memory back to the system. What one kind of work leaves seldom fits the next."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
