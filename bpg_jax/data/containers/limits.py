"""How large input may be. docs/formats.md lists these."""

import contextlib
from collections.abc import Iterator

from bpg_jax.errors import UserError

MAX_LINE = 16_000_000  # Characters.
MAX_DOCUMENT = 256_000_000  # Characters in a file that is one JSON value.
MAX_DEPTH = 64
MAX_COLUMNS = 2_000
HEADER_ROWS = 50  # How far down the header may be.
MAX_EXPANSION = 200  # Times its own size, for a compressed file that unpacks to more than:
ALWAYS_UNPACKED = 32_000_000  # Bytes.


class Allowance:
    """What a compressed file may unpack to. Real logs grow 5 to 50 times."""

    def __init__(self, name: str, size: int) -> None:
        self._name, self._left = name, max(ALWAYS_UNPACKED, MAX_EXPANSION * size)

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise UserError(
                f"{self._name} unpacks to over {ALWAYS_UNPACKED:,} bytes, and past the limit of "
                f"{MAX_EXPANSION} times its own size. If it is sound, save it as plain CSV or "
                "JSON lines."
            )


@contextlib.contextmanager
def unpacking(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces as any of a dozen types, from zlib to XML.
        raise UserError(
            f"{name} cannot be read as {kind} ({error}). Export it again, or correct its name."
        ) from None
