"""Several CPU devices, and two real processes over loopback, against one device."""

import functools
import os
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import bpg_jax
from bpg_jax.data.reading import read_rated
from bpg_jax.inference import sampling
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.folder import load_model
from bpg_jax.training import steps
from bpg_jax.training.change import Change
from bpg_jax.training.cross_validation import log_trainer
from bpg_jax.training.experience import prepare
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.trainer import Weighting, minibatch
from tests.support import lines, weights

# 30 does not divide by 4.
SETTINGS = {
    "epochs": 3,
    "batch_size": 30,
    "accumulate": 2,
    "critic": "gtd",
    "folds": 2,
    "rounds": 4,
    "bias_learning_rate": 0.002,
}


@pytest.fixture(scope="module")
def one_device(tiny_model, rated_log, tmp_path_factory):
    out = tmp_path_factory.mktemp("one")
    assert bpg_jax.train(
        tiny_model, rated_log, out, bpg_jax.TrainOptions(**SETTINGS)
    ).rehearsal.kept_round
    return out


@pytest.fixture
def start(tiny_model, rated_log, tmp_path):
    started = []

    def run(devices, *flags):
        command = [sys.executable, "-m", "bpg_jax", "train", *flags]
        command += [f"--{name}={value}" for name, value in SETTINGS.items()]
        command += [f"--model={tiny_model}", f"--data={rated_log}", f"--out={tmp_path}"]
        # A proxy's address would take the processes' own connections off this machine.
        kept = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        environment = kept | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        started.append(subprocess.Popen(command, env=environment))
        return started[-1]

    yield run
    for process in started:
        process.kill()


def assert_close(folder, expected):
    actual = weights(folder)
    for name, array in weights(expected).items():
        np.testing.assert_allclose(actual[name], array, atol=2e-4, err_msg=name)
    for ours, theirs in zip(*(lines(f / "metrics.jsonl") for f in (folder, expected)), strict=True):
        counted = "clipped_fraction"  # Rounding may take a token across the threshold.
        assert ours.pop(counted) == pytest.approx(theirs.pop(counted), abs=5e-3)
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)


def test_a_run_moves_from_two_devices_to_four_to_one(
    start, one_device, tiny_model, rated_log, tmp_path
):
    for devices, stage in ((2, "checkpoints"), (4, "rehearsal_checkpoints")):
        before = set(tmp_path.glob(f"{stage}/*[0-9]"))
        process = start(devices, "--checkpoint_every=2")
        while process.poll() is None and set(tmp_path.glob(f"{stage}/*[0-9]")) <= before:
            time.sleep(0.005)
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 130
    bpg_jax.train(tiny_model, rated_log, tmp_path, bpg_jax.TrainOptions(**SETTINGS))
    assert_close(tmp_path, one_device)


def test_two_processes_agree_with_one(start, one_device, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    flags = (address, "--num_processes=2", "--checkpoint_every=20")
    processes = [start(1, *flags, f"--process_id={number}") for number in range(2)]
    assert [process.wait(300) for process in processes] == [0, 0]
    assert_close(tmp_path, one_device)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_training_and_sampling_lower_for_tpu_and_cuda(dtype, tiny_model, rated_log):
    model = load_model(tiny_model, dtype=dtype)
    recipe = Recipe.of(bpg_jax.TrainOptions(critic="gtd", train_all=True))
    experience, _ = prepare(model, encode_for(model, read_rated(rated_log)), recipe, cache_gb=0)
    trainer = log_trainer(Change(model, train_all=True), experience, None, recipe)
    packed = experience.tokens.pack(experience.tokens.in_order()[0])
    learner, data = trainer.new_learner(), minibatch(experience, None, packed, Weighting())
    prompts = jax.tree.map(lambda x: x[0], data.batch[:2])
    sampler = sampling.Sampler(model.policy, model.tokenizer.end_ids, 8, greedy=False, nucleus=True)
    uniforms = np.zeros((len(prompts[1].lengths), 8), np.float32)
    for function, arguments in [
        (
            functools.partial(steps.update, trainer.program),
            (learner, None, trainer.constants, data, Rates(1e-3)),
        ),
        (functools.partial(sampling.decode, sampler), (model.params, *prompts, uniforms, 1.0, 0.9)),
    ]:
        exported = jax.export.export(jax.jit(function), platforms=["tpu", "cuda"])(*arguments)
        assert "stablehlo.while" in exported.mlir_module()
        assert ("xbf16>" in exported.mlir_module()) == (dtype == "bfloat16")
