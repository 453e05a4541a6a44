"""How much memory a device has, refusing early what cannot fit, and giving back what is free."""

import ctypes
import pathlib
import platform
from typing import Any

import jax
import psutil

from bpg_jax.errors import UserError

# A trained weight, its first and best values, its gradient, Adam's two moments, and a checkpoint.
COPIES_IN_TRAINING = 8
_CONTAINER_LIMIT = pathlib.Path("/sys/fs/cgroup/memory.max")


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


def release() -> None:
    """Hands freed memory back to the system. What one kind of work leaves seldom fits the next."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
