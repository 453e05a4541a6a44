"""Races sampling and a whole step of RL against transformers and TRL.

    python -m experiments.benchmark.transformer

It needs `trl`. Each side is first timed once at each precision, and goes on at its faster one. The
timings that count are interleaved, and each figure is a median.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from absl import app, flags

from bpg_jax.cli.process import reuse_freed_memory
from bpg_jax.models.folder import load_model
from experiments.benchmark import transformer_work as work

JOBS = ("sample", "step")


def timed(job: Callable[[], Any]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def matrix_rate(dtype: str) -> float:
    multiply, operations = work.large_product(dtype)
    return operations / min(timed(multiply) for _ in range(6))


def race(name: str, dtypes: list[str], jobs: list[str], repeats: int) -> dict[str, Any]:
    from experiments.benchmark.trl_peer import Theirs

    ours = {dtype: work.Ours(load_model(name, dtype=dtype)) for dtype in dtypes}
    theirs = {dtype: Theirs(name, dtype, trainable_layers=2) for dtype in dtypes}
    results = {}
    for job in jobs:
        first = {dtype: timed(getattr(ours[dtype], job)) for dtype in dtypes}  # It compiles.
        sides: dict[str, dict[str, Callable[[], float]]] = {
            "ours": {x: lambda x=x, job=job: timed(getattr(ours[x], job)) for x in dtypes},  # type: ignore[misc]
            "theirs": {x: getattr(theirs[x], job) for x in dtypes},
        }
        trials = (
            {side: {x: run() for x, run in runs.items()} for side, runs in sides.items()}
            if len(dtypes) > 1
            else {}
        )
        best = {
            side: min(dtypes, key=trials[side].__getitem__) if trials else dtypes[0]
            for side in sides
        }
        rounds = [{side: sides[side][best[side]]() for side in sides} for _ in range(repeats)]
        seconds = {side: float(np.median([times[side] for times in rounds])) for side in sides}
        rate = matrix_rate(best["ours"])
        results[job] = {
            "ratio": seconds["theirs"] / seconds["ours"],
            "matrix_share": ours[best["ours"]].operations()[job] / seconds["ours"] / rate,
            "matrix_gflops": rate / 1e9,
            "seconds": rounds,
            "first_seconds": first[best["ours"]],
            "dtypes": best,
            "trials": trials,
        }
    return results | {"device": jax.devices()[0].device_kind, "cores": len(os.sched_getaffinity(0))}


def main(_: list[str]) -> None:
    reuse_freed_memory()  # PyTorch allocates through the same malloc, and gains as we do.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave it some of a GPU.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    given = flags.FLAGS
    with contextlib.redirect_stdout(sys.stderr):  # TRL prints its metrics.
        result = race(given.model, given.dtypes, given.jobs, given.repeats)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "A hub name or folder.")
    flags.DEFINE_list("dtypes", ["float32", "bfloat16"], "The precisions to choose from.")
    flags.DEFINE_list("jobs", list(JOBS), "The jobs to race.")
    flags.DEFINE_integer("repeats", 3, "Timings of each job.", lower_bound=1)
    app.run(main)
