"""`bpg`, in a process that stops itself, so that no test races with the run that it stops.

python -m tests.runtime.stopping SIGNAL FUNCTION SECONDS ARGUMENTS...

The signal comes that long after the function's first call or, at the latest, as the run finishes.
"""

import os
import pkgutil
import signal
import sys
import threading

from bpg_jax.cli.main import main
from bpg_jax.runtime.run_folder import RunFolder


def command(number, function, seconds=0.0):
    return [sys.executable, "-m", __name__, str(int(number)), function, str(seconds)]


if __name__ == "__main__":
    number, function, seconds, *arguments = sys.argv[1:]
    place, _, name = function.rpartition(".")
    owner = pkgutil.resolve_name(place)
    real = getattr(owner, name)

    def stop(*_):
        os.kill(os.getpid(), signal.Signals(int(number)))

    def first_call(*given, **keywords):
        setattr(owner, name, real)
        if float(seconds):
            threading.Timer(float(seconds), stop).start()
        else:
            stop()
        return real(*given, **keywords)

    setattr(owner, name, first_call)
    RunFolder.finish = stop
    os._exit(main(arguments))
