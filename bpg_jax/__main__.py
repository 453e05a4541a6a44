"""The `bpg` program. It takes over Ctrl-C before it imports anything slow."""

import contextlib
import os
import signal
import sys
import threading
import time
from typing import NoReturn

_GRACE = 10  # Seconds in which a run that was interrupted may save.


def run() -> NoReturn:
    _watch_ctrl_c()
    # NumPy's and SciPy's idle threads would otherwise spin on the cores that XLA needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "8")
    from bpg_jax.cli.main import main
    from bpg_jax.cli.process import keep_compiled_programs, repeat_exactly_on_gpus

    keep_compiled_programs()
    repeat_exactly_on_gpus()
    status = main()
    if status in (130, 141):  # XLA may be busy, or the output closed, and neither exits cleanly.
        _leave(status)
    sys.exit(status)


def _watch_ctrl_c() -> None:
    """From a thread, because an import can swallow KeyboardInterrupt, and XLA can put it off.

    Code that sets a handler of its own has a little time to finish.
    """

    def unclaimed(*_: object) -> None: ...

    def stop() -> None:
        with contextlib.suppress(OSError):
            os.write(2, b"\nInterrupted.\n")
        _leave(130)

    def watch() -> None:
        first = None
        while True:
            if os.read(reader, 1)[0] != signal.SIGINT:
                continue
            # A terminal and a wrapper such as `make` may each pass on one keystroke.
            if signal.getsignal(signal.SIGINT) is unclaimed or (
                first and time.monotonic() > first + 0.5
            ):
                stop()
            first, timer = first or time.monotonic(), threading.Timer(_GRACE, stop)
            timer.daemon = True
            timer.start()

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGINT, unclaimed)
    threading.Thread(target=watch, daemon=True).start()


def _leave(status: int) -> NoReturn:
    files = sys.modules.get("bpg_jax.files")
    for path in list(getattr(files, "scratches", ())):
        with contextlib.suppress(OSError):
            files.remove(path)  # type: ignore[union-attr]
    os._exit(status)


if __name__ == "__main__":
    run()
