"""Tests and times whatever device JAX finds, on random weights and with no network.

make gpu-check

The checks run side by side, each in a process of its own, since compiling takes most of their time.
One that fails, or outlasts `--seconds`, costs the others nothing. Sharing the device can only slow
a step, so each figure to quote is the best of several; `--checks=8B` gives one check all of it.
"""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any

from absl import app, flags

from bpg_jax import files
from bpg_jax.cli.process import keep_compiled_programs

TESTS = (
    "tests/core",
    "tests/models/test_recurrence.py",
    "tests/models/test_transformer.py",
    "tests/models/test_decoding.py",
    "tests/jobs/test_huggingface_commands.py",
)
_LAST_LINES = 40


class Check:
    """A process. Each line of JSON that it prints is a figure."""

    def __init__(self, name: str) -> None:
        self.name, self.figures, self.lines = name, list[Any](), list[str]()
        settings = {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
        if name != "8B":  # That one takes JAX's usual share of the device, as a real run does.
            settings["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        if name == "tests":
            settings["BPG_TEST_PLATFORM"] = os.environ.get("JAX_PLATFORMS", "")
            workers = ["-n4", "--dist=loadfile"] if importlib.util.find_spec("xdist") else []
            command = ["pytest", "-q", "--tb=line", "-rfE", *workers, *TESTS]
        else:
            command = ["experiments.benchmark.random_run", f"--size={name}"]
        self._began = time.monotonic()
        self._process = subprocess.Popen(
            [sys.executable, "-m", *command],
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for line in self._process.stdout or ():
            try:  # A progress bar may have begun the line.
                figure = json.loads(line[line.index('{"') :]) | {
                    "at": round(time.monotonic() - self._began)
                }
            except ValueError:
                self.lines.append(line.rstrip()[:300])
            else:
                self.figures.append(figure)
                print(f"{self.name}: {json.dumps(figure)}", flush=True)

    def result(self, deadline: float) -> dict[str, Any]:
        try:
            status = self._process.wait(max(deadline - time.monotonic(), 0))
            outcome = "FAILED" if status else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        self.stop()
        last = self.lines[-_LAST_LINES:] if outcome != "passed" else self.lines[-1:]
        print(f"{self.name} {outcome}.", *last, sep="\n  ", flush=True)
        return {"outcome": outcome, "figures": self.figures, "last_lines": last}

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._reader.join(2)


def run(names: list[str], seconds: float, out: files.PathLike) -> bool:
    deadline, results = time.monotonic() + seconds, {}
    with contextlib.ExitStack() as stack:
        checks = [Check(name) for name in names]
        for check in checks:
            stack.callback(check.stop)
        for check in checks:
            results[check.name] = check.result(deadline)
            files.write_json(out, results)
    return all(result["outcome"] == "passed" for result in results.values())


def main(_: list[str]) -> None:
    keep_compiled_programs()  # As `bpg` does.
    given = flags.FLAGS
    has_passed = run(given.checks, given.seconds, given.out)
    print(f"{'Every check passed' if has_passed else 'Not every check passed'}. See {given.out}.")
    sys.exit(not has_passed)


if __name__ == "__main__":
    flags.DEFINE_string("out", "gpu-check.json", "The file to write.")
    flags.DEFINE_list("checks", ["135M", "8B", "tests"], "`tests`, and the sizes of models.")
    flags.DEFINE_float("seconds", 300, "The time after which checks are stopped.")
    app.run(main)
