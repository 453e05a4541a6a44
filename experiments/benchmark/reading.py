"""How the time and memory of `bpg check` grow with the file.

    python -m experiments.benchmark.reading --json

Each size is audited by a fresh process, start-up included. Linux and macOS only.
"""

import csv
import dataclasses
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import app, flags

_SIZES = flags.DEFINE_multi_integer("records", [100_000, 1_000_000], "File sizes.", lower_bound=1)
_FORMAT = flags.DEFINE_enum("format", "jsonl", ["jsonl", "csv"], "The file's format.")
_JSON = flags.DEFINE_bool("json", False, "Print the result as one JSON object.")


@dataclasses.dataclass(frozen=True)
class Timing:
    records: int
    seconds: float
    cpu_seconds: float  # User and system.
    peak_megabytes: float


def _rows(count: int) -> Iterator[dict[str, object]]:
    """No two are alike, which is the worst case for memory."""
    chance = random.Random(0)
    for number in range(count):
        yield {
            "prompt": f"Is table {number} free at {chance.randint(5, 10)} tonight?",
            "completion": f"Yes, I have booked it for {chance.randint(2, 9)} people.",
            "rating": chance.randint(0, 2),
            "rater": f"rater {chance.randrange(500)}",
        }


def _write(path: Path, count: int) -> None:
    with path.open("w", newline="") as stream:
        if path.suffix == ".csv":
            writer = csv.DictWriter(stream, list(next(_rows(1))))
            writer.writeheader()
            writer.writerows(_rows(count))
        else:
            stream.writelines(json.dumps(row) + "\n" for row in _rows(count))


def measure(path: Path, count: int) -> Timing:
    _write(path, count)
    command = [sys.executable, "-m", "bpg_jax", "check", f"--data={path}", "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status or json.loads(output)["ratings"] != count:
        raise RuntimeError(f"`bpg check` did not read all {count:,} records: {output!r}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(
        count, round(seconds, 2), round(usage.ru_utime + usage.ru_stime, 2), round(peak / 1e6)
    )


def main(_: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        timings = [measure(Path(folder, f"log.{_FORMAT.value}"), size) for size in _SIZES.value]
    if _JSON.value:
        runs = [dataclasses.asdict(timing) for timing in timings]
        print(json.dumps({"format": _FORMAT.value, "cores": os.cpu_count(), "runs": runs}))
        return
    for timing in timings:
        times = f"{timing.seconds:7.1f} s ({timing.cpu_seconds:.1f} s of CPU)"
        print(f"{timing.records:>10,} records {times} {timing.peak_megabytes:6} MB")


if __name__ == "__main__":
    app.run(main)
