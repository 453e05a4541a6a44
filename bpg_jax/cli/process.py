"""Settings of the whole process, which a program may choose and a library may not."""

import ctypes
import logging
import os
import platform
import sys

from bpg_jax import files
from bpg_jax.terminal import log, printable

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def show_notes() -> None:
    """Sends the package's notes, warnings and progress bars to stderr."""
    log.handlers = [_Notes()]
    log.propagate = False
    log.setLevel(logging.INFO)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(printable(prefix + record.getMessage()), file=sys.stderr)


def reuse_freed_memory() -> None:
    """Keeps glibc from handing each step's scratch memory back to the kernel.

    On a CPU, faulting it in again costs a fifth of a training step. Call this before JAX starts.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(setting, value)


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has. Call this before JAX loads."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := files.cache_folder("compiled")):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def repeat_exactly_on_gpus() -> None:
    """Has XLA sum in a fixed order, unless the user has chosen. Call this before JAX starts.

    XLA then also stops timing rival kernels, which is most of what it does while it compiles.
    """
    if "xla_gpu_deterministic_ops" not in (given := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{given} --xla_gpu_deterministic_ops=true".strip()
