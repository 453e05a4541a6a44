"""The races, and their timing."""

import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from bpg_jax.models.huggingface.families.reading import read_architecture
from bpg_jax.models.sources import Source
from bpg_jax.models.transformer.loading import count_weights
from bpg_jax.runtime import plan
from experiments.benchmark import llama_rival, lstm
from experiments.benchmark.job import Job, Side, timed
from experiments.benchmark.ours import Ours


class Result(NamedTuple):
    job: str
    rival: str
    ours: list[float]  # Seconds.
    theirs: list[float]
    skipped: str = ""  # Why the rival was.
    first_run: float | None = None  # Our seconds, with compiling.

    @property
    def row(self) -> str:
        ours = np.median(self.ours)
        start = f"| {self.job} | {ours:.3g} s | {self.rival} |"
        if self.skipped:
            return f"{start} skipped: {self.skipped} | |"
        return f"{start} {np.median(self.theirs):.3g} s | {np.median(self.theirs) / ours:.2f} |"


def race(
    name: str, ours: Side, rivals: dict[str, Callable[[], Side]], repeats: int
) -> list[Result]:
    """The sides take turns."""
    sides, skipped = {"ours": ours}, {}
    for rival, make in rivals.items():
        try:
            sides[rival] = make()
        except (ImportError, FileNotFoundError) as error:
            skipped[rival] = str(error)
    # On a CPU the rivals have nothing to compile or tune, and a run of theirs takes long.
    first = {x: run() for x, run in sides.items() if x == "ours" or jax.default_backend() != "cpu"}
    turns = [{side: run() for side, run in sides.items()} for _ in range(repeats)]
    seconds = {side: [turn[side] for turn in turns] for side in sides}
    return [
        Result(name, x, seconds["ours"], seconds.get(x, []), skipped.get(x, ""), first["ours"])
        for x in rivals
    ]


def race_lstm(width: int) -> list[Result]:
    ours, skipped, rival = lstm.today(width), "", f"release {lstm.RELEASE}"
    try:
        theirs = lstm.released(width)
    except (ImportError, FileNotFoundError) as error:
        theirs, skipped = {}, str(error)
    return [Result(name, rival, ours[name], theirs.get(name, []), skipped) for name in ours]


def race_transformer(job: Job, jobs: list[str], repeats: int, gguf: str | None) -> Iterator[Result]:
    ours = Ours(job)
    if "sample" in jobs:
        prompt = round(np.mean([len(ids) for ids in ours.prompts]))
        rivals = {
            "transformers' `generate`": lambda: _torch_rival("transformers_rival").sampling(job),
            "llama.cpp, on an easier job": lambda: llama_rival.sampling(job, gguf, prompt),
        }
        yield from race("sampling a step's replies", timed(ours.sample), rivals, repeats)
    if "step" in jobs:
        rivals = {"TRL's GRPO": lambda: _torch_rival("trl_rival").step(job)}
        yield from race("a whole step of RL", timed(ours.step), rivals, repeats)


def _torch_rival(name: str) -> Any:
    import torch

    if jax.default_backend() != ("gpu" if torch.cuda.is_available() else "cpu"):
        raise FileNotFoundError("PyTorch and JAX do not have the same device")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    return importlib.import_module(f"experiments.benchmark.{name}")


def job_for(model: str, dtype: str | None, shortest: int, longest: int) -> Job:
    """With the defaults that `bpg train` would choose here."""
    architecture = read_architecture(Source.open(model).location.folder / "config.json")
    size = count_weights(architecture), len(architecture.layers)
    return Job(
        model, plan.choose(plan.Hardware.present(), *size, {"dtype": dtype}), shortest, longest
    )
