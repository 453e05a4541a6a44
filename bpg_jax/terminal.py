"""What reaches the user's terminal: notes, warnings, progress bars and untrusted text."""

import contextlib
import logging
import re
import signal
import sys
import threading
from collections.abc import Iterator

from tqdm import tqdm

log = logging.getLogger("bpg_jax")

# Control characters other than tab and newline, and the marks that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out the characters that a terminal would obey instead of showing."""
    return _UNSAFE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def progress(
    label: str, total: int | None, *, done: int = 0, unit: str = "step", quiet: bool = False
) -> tqdm:
    """A bar on stderr, shown when the `bpg_jax` logger is at INFO, as it is under `bpg`."""
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        delay=2,
        mininterval=0.2 if sys.stderr.isatty() else 30,  # A batch job's log stays short.
        disable=quiet or not log.isEnabledFor(logging.INFO),
    )


@contextlib.contextmanager
def taking_ctrl_c() -> Iterator[None]:
    """Under `bpg`, Ctrl-C ends the process at once. In this block it raises KeyboardInterrupt."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGINT, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGINT, before)
        yield
