"""What reaches the user's terminal: notes, warnings, progress bars and untrusted text."""

import logging
import re
import sys

from tqdm import tqdm

log = logging.getLogger("bpg_jax")

# Control characters other than tab and newline, and the marks that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out the characters that a terminal would obey instead of showing."""
    return _UNSAFE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def progress(
    label: str, total: int, *, done: int = 0, unit: str = "step", quiet: bool = False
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
