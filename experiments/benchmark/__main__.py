"""Races a step's sampling, a whole step of RL and the LSTM against their rivals, side by side.

    python -m experiments.benchmark

A rival that is not installed is skipped by name. docs/performance.md has the method.
"""

import contextlib
import json
import os
import pathlib
import platform
import re
import sys
import tempfile

import jax
from absl import app, flags

from bpg_jax.cli.process import repeat_exactly_on_gpus, reuse_freed_memory
from bpg_jax.runtime import plan
from experiments.benchmark import random_folder
from experiments.benchmark.race import Result, job_for, race_lstm, race_transformer


def machine() -> str:
    listing = pathlib.Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return f"{plan.Hardware.present().name} ({named[1] if named else platform.machine()})"


def main(_: list[str]) -> None:
    reuse_freed_memory()  # PyTorch allocates through the same malloc, and gains as we do.
    repeat_exactly_on_gpus()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave it some of a GPU.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    given, results, about = flags.FLAGS, list[Result](), {"machine": machine()}
    if jax.device_count() > 1:
        raise SystemExit("The rivals use one device. Choose it with CUDA_VISIBLE_DEVICES.")
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        if {"sample", "step"} & set(given.jobs):
            model = _model(given.model, pathlib.Path(folder))
            job = job_for(model, given.dtype, given.shortest, given.longest)
            about |= {"model": given.model, "precision": job.plan.dtype}
            about["replies"] = f"{len(job.lengths)} of {job.shortest} to {job.longest} tokens"
            for result in race_transformer(job, given.jobs, given.repeats, given.gguf):
                results.append(result)
                print(result.row)  # In case a later race fails.
        if "lstm" in given.jobs:
            results += race_lstm(given.lstm_width)
    for name in ("jax", "torch", "transformers", "trl"):
        about |= {name: sys.modules[name].__version__} if name in sys.modules else {}
    if given.json:
        print(json.dumps(about | {"results": [result._asdict() for result in results]}))
        return
    print("; ".join(f"{name}: {value}" for name, value in about.items()), end="\n\n")
    print("| job | bpg_jax | rival | its time | times as fast |", "|---|---|---|---|---|", sep="\n")
    print(*(result.row for result in results), sep="\n")
    for name, seconds in {x.job: x.first_run for x in results if x.first_run}.items():
        print(f"\nWith compiling, the first run of {name} took {seconds:.3g} s.", end="")
    print()


def _model(name: str, folder: pathlib.Path) -> str:
    if name != "random" and not name.endswith(".json"):
        return name
    is_own = name != "random"
    config = json.loads(pathlib.Path(name).read_text()) if is_own else random_folder.SMOLLM2_135M
    random_folder.write(folder, config)
    return str(folder)


if __name__ == "__main__":
    JOBS = ["sample", "step", "lstm"]
    flags.DEFINE_string(
        "model",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "A hub name or folder. For random weights: `random`, or a Llama's config.json.",
    )
    flags.DEFINE_list("jobs", JOBS, "The races to run.")
    flags.register_validator("jobs", lambda x: set(x) <= set(JOBS), f"Choose among {JOBS}.")
    flags.DEFINE_enum("dtype", None, ["float32", "bfloat16"], "By default, what `train` would use.")
    flags.DEFINE_string("gguf", None, "The same model at the same precision, for llama.cpp.")
    flags.DEFINE_integer("shortest", 10, "Tokens in the shortest reply.", lower_bound=1)
    flags.DEFINE_integer("longest", 60, "Tokens in the longest.", lower_bound=1)
    flags.DEFINE_integer("repeats", 3, "Timings of sampling and of a step.", lower_bound=1)
    flags.DEFINE_integer("lstm_width", 128, "Of the LSTM's layers and embeddings.", lower_bound=1)
    flags.DEFINE_bool("json", False, "Print every timing, as JSON.")
    app.run(main)
