"""Running a program in a process of its own, to time it whole."""

import os
import subprocess
import sys
import time

BPG = (sys.executable, "-m", "bpg_jax")
ENVIRONMENT = {
    "JAX_ENABLE_COMPILATION_CACHE": "false",  # Every run is timed as a first one.
    "HF_HUB_DISABLE_TELEMETRY": "1",  # TRL would report each run.
    # `bpg` has glibc reuse freed memory, which is quicker. PyTorch gets the same.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
}


def run(*command: object, **settings: object) -> dict[str, float]:
    """Runs a program to its end, and returns what it took."""
    words = [*map(str, command), *(f"--{name}={value}" for name, value in settings.items())]
    print(*words, file=sys.stderr)
    began = time.monotonic()
    with subprocess.Popen(words, stdout=sys.stderr, env=os.environ | ENVIRONMENT) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("That command failed. Run the experiment again to go on from it.")
    return {
        "minutes": (time.monotonic() - began) / 60,
        "cpu_minutes": (usage.ru_utime + usage.ru_stime) / 60,
        "peak_gb": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }
