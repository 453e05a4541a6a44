"""Tests and times whatever device JAX finds, on random weights and with no network.

make gpu-check
"""

import os
import subprocess
import sys
import time
from typing import Any

import jax
from absl import app, flags

from bpg_jax import files
from bpg_jax.cli.process import reuse_freed_memory
from experiments.benchmark import shapes, transformer_work
from experiments.benchmark.transformer import JOBS, matrix_rate, timed

TESTS = (
    "tests/core",
    "tests/models/test_recurrence.py",
    "tests/models/test_transformer.py",
    "tests/jobs/test_huggingface_commands.py",
)


def run_tests() -> dict[str, Any]:
    """In a process of their own, before this one takes the device."""
    settings = {"BPG_TEST_PLATFORM": os.environ.get("JAX_PLATFORMS", ""), "HF_HUB_OFFLINE": "1"}
    command, began = [sys.executable, "-m", "pytest", "-q", *TESTS], time.monotonic()
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    summary = done.stdout.splitlines()[-20 if done.returncode else -1 :]
    return {"passed": done.returncode == 0, "summary": summary, "seconds": time.monotonic() - began}


def measure(size: str, dtype: str) -> dict[str, Any]:
    ours, rate = transformer_work.Ours(shapes.random_model(size, dtype)), matrix_rate(dtype)
    results: dict[str, Any] = {"matrix_gflops": rate / 1e9}
    for job in JOBS:
        first, seconds = timed(getattr(ours, job)), timed(getattr(ours, job))
        share = ours.operations()[job] / seconds / rate
        results[job] = {"first_seconds": first, "seconds": seconds, "matrix_share": share}
    return results


def main(_: list[str]) -> None:
    reuse_freed_memory()
    began, tests, out = time.monotonic(), run_tests(), flags.FLAGS.out
    device = {"platform": jax.default_backend(), "kind": jax.devices()[0].device_kind}
    result = {
        "device": device | {"count": jax.device_count()},
        "jax": jax.__version__,
        "tests": tests,
    }
    files.write_json(out, result)  # In case a benchmark fails.
    result |= {dtype: measure(flags.FLAGS.size, dtype) for dtype in ("float32", "bfloat16")}
    if jax.device_count() == 1:
        result["8B LoRA step"] = shapes.step_memory("8B", layers=32)
    files.write_json(out, result | {"seconds": time.monotonic() - began})
    print(f"On {device['kind']}. The tests {'passed' if tests['passed'] else 'FAILED'}. See {out}.")
    sys.exit(not tests["passed"])


if __name__ == "__main__":
    flags.DEFINE_string("out", "gpu-check.json", "The file to write.")
    flags.DEFINE_enum("size", "135M", list(shapes.SIZES), "The random model's.")
    app.run(main)
