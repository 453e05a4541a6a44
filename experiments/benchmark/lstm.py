"""The LSTM against that of an earlier release, each in a process of its own."""

import dataclasses
import io
import json
import os
import pathlib
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable

import jax
import numpy as np

from bpg_jax.data.batching import Packer
from bpg_jax.data.examples import Examples
from bpg_jax.models.policy import Model
from bpg_jax.training import steps
from bpg_jax.training.advantages import Settings
from bpg_jax.training.change import Change
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.pool import Update, entries_of
from bpg_jax.training.trainer import Trainer

RELEASE = "af45de7"
_HERE = pathlib.Path(__file__).resolve().parent
_BATCH = 64
_BPG_RATES = Rates(1e-5, 1e-5, 1e-5, 0.01, 0.01, 0.01)
_PRETRAINING_RATES = Rates(1e-5, 1e-5, 1e-5, max_norm=1.0)
_SETTINGS = Settings(mean_reward=0.5, reward_deviation=0.4, mean_length=16.0, lam=0.9)


class Training:
    """BPG on a log, or pretraining, as the release's own benchmark sets them up."""

    def __init__(self, model: Model, examples: Examples, *, bpg: bool) -> None:
        tokens, chance = (
            Packer(examples.prompts, examples.replies, _BATCH),
            np.random.default_rng(1),
        )
        entries = entries_of(model, tokens, 8 * bpg, imitation=not bpg)
        for row, entry in enumerate(entries if bpg else ()):
            noise = chance.normal(0, 0.3, len(entry.reply)) - np.log(model.tokenizer.vocab_size)
            behaviour, reward = noise.astype(np.float32), chance.uniform(-1, 1)
            entries[row] = dataclasses.replace(entry, behaviour=behaviour, reward=reward)
        method = steps.Method("returns" if bpg else None, divide_by_length=True)
        rates = _BPG_RATES if bpg else _PRETRAINING_RATES
        self._trainer = Trainer(Change(model, train_all=not bpg), method, _SETTINGS, penalised=bpg)
        self._updates = [
            Update([[entries[row] for row in rows]], tokens.room, rates, 1 / _BATCH)
            for rows in tokens.in_order()[: None if bpg else 2]
        ]

    def ours(self) -> Callable[[], None]:
        learners = [self._trainer.new_learner()]

        def work() -> None:
            for update in self._updates:
                learners[0] = self._trainer.update(learners[0], update)
            jax.block_until_ready(learners)

        return work


def today(width: int) -> dict[str, list[float]]:
    return _seconds(_HERE.parents[1], __name__, width)


def released(width: int) -> dict[str, list[float]]:
    import torch  # noqa: F401  The release's benchmark imports it.

    found = subprocess.run(["git", "archive", RELEASE], cwd=_HERE.parents[1], capture_output=True)
    if found.returncode:
        raise FileNotFoundError("this is not a clone that holds that commit")
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(found.stdout)) as archive:
            archive.extractall(folder, filter="data")
        return _seconds(pathlib.Path(folder), "experiments.benchmark.race", width)


def _seconds(tree: pathlib.Path, module: str, width: int) -> dict[str, list[float]]:
    command = [sys.executable, "-P", str(_HERE / "lstm_timing.py"), module, str(width)]
    path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path}
    done = subprocess.run(command, cwd=tree, env=variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)
