"""Several CPU devices, and two real processes over loopback, against one device."""

import dataclasses
import functools
import json
import os
import signal
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import bpg_jax
from bpg_jax.data.batching import Packer
from bpg_jax.data.reading import read_rated
from bpg_jax.inference import sampling, token_loop
from bpg_jax.inference.choosing import Dice, Rule
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.folder import load_model
from bpg_jax.training import steps
from bpg_jax.training.advantages import Settings
from bpg_jax.training.change import Change
from bpg_jax.training.critic import CriticSetup
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.pool import entries_of
from bpg_jax.training.trainer import Trainer, minibatch
from tests.models.huggingface_folders import write_model
from tests.runtime import stopping
from tests.support import lines, weights

# A batch has 30 rows, which does not divide by 4.
SETTINGS = {"batch_size": 15, "accumulate": 2, "critic": "gtd", "rounds": 6}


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

    def run(devices, *flags, program=(sys.executable, "-m", "bpg_jax")):
        command = [*program, "train", *flags]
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
        assert ours.pop(counted, 0) == pytest.approx(theirs.pop(counted, 0), abs=5e-3)
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-4)


def test_a_run_moves_from_two_devices_to_four_to_one(
    start, one_device, tiny_model, rated_log, tmp_path
):
    program = stopping.command(signal.SIGTERM, "bpg_jax.training.trainer.Trainer.update")
    for devices in (2, 4):
        assert start(devices, program=program).wait(600) == 130
    bpg_jax.train(tiny_model, rated_log, tmp_path, bpg_jax.TrainOptions(**SETTINGS))
    assert_close(tmp_path, one_device)


def test_two_processes_agree_with_one(start, one_device, tmp_path):
    with socket.socket() as held:  # Bound but not listening: only the coordinator can have it.
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        flags = f"--coordinator=127.0.0.1:{held.getsockname()[1]}", "--num_processes=2"
        processes = [start(1, *flags, "--checkpoint_every=20", f"--process_id={n}") for n in (0, 1)]
        assert [process.wait(600) for process in processes] == [0, 0]
    assert_close(tmp_path, one_device)


SHARDED = """
import json, bpg_jax
from bpg_jax.inference.footprint import weight_bytes
from bpg_jax.models.folder import load_model
flags = {"shard_weights": True}
rows = [{"prompt": f"Day {i}?", "completion": "abc"[i % 3], "rating": i % 2} for i in range(22)]
bpg_jax.train(base, rows, out, lora_rank=2, trainable_layers=layers, folds=1, epochs=2, **flags)
drawn = bpg_jax.sample(out, rows, max_tokens=20, **flags).records
result = json.dumps([weight_bytes(load_model(base, lora_rank=2, **flags)), drawn])
"""


@pytest.mark.parametrize("layers", [2, 3])
def test_frozen_weights_sharded_over_four_devices_give_one_device_s_results(layers, tmp_path):
    given = {"base": str(write_model(tmp_path / "base")), "layers": layers}
    exec(SHARDED, here := given | {"out": tmp_path / "one"})
    script = f"globals().update({given | {'out': str(tmp_path / 'four')}}){SHARDED}print(result)"
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    settings["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "compiled")
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings)
    assert not list(tmp_path.glob("compiled/*"))  # Read back, its collectives would race.

    (whole, expected), (each, actual) = json.loads(here["result"]), json.loads(printed)
    assert 0.25 < each / whole < 0.3
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours["token_ids"] == theirs["token_ids"]
        assert ours["logprobs"] == pytest.approx(theirs["logprobs"], abs=1e-3)


def lowered(function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=["tpu", "cuda"])(*arguments)
    return exported.mlir_module()


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        ("lstm", "float32"),
        ("lstm", "bfloat16"),
        *((name, "bfloat16") for name in ("llama", "gemma3_text", "mixtral")),
    ],
)
def test_training_and_sampling_lower_for_tpu_and_cuda(
    family, dtype, tiny_model, rated_log, tmp_path
):
    if train_all := family == "lstm":
        model = load_model(tiny_model, dtype=dtype)
    else:
        window = {} if family == "llama" else {"sliding_window": 4, "use_sliding_window": True}
        sizes = {
            "head_dim": 8,
            "num_hidden_layers": 4,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
        }
        base = write_model(tmp_path, model_type=family, **sizes, **window)
        model = load_model(base, dtype=dtype, lora_rank=2, trainable_layers=3)
    examples = encode_for(model, read_rated(rated_log)[:8])
    tokens, width = Packer(examples.prompts, examples.replies, 8), 16 if train_all else 32
    critic = CriticSetup(np.zeros(width, "float32"), np.eye(width, dtype="float32"), 0.1, 0.1)
    change = Change(model, train_all=train_all)
    trainer = Trainer(change, steps.Method("returns"), Settings(), critic=critic, penalised=True)
    policy = model.policy if train_all else dataclasses.replace(model.policy, platform="tpu")
    learner, (data, _) = trainer.new_learner(), minibatch(entries_of(model, tokens, 0), tokens.room)
    update = functools.partial(steps.update, trainer.program._replace(policy=policy))

    def first_tokens(params, shards):
        state = policy.select(sampling.prefill(policy, 0, params, shards)[0], np.arange(8))
        program = token_loop.Program(policy, Rule(dtype, greedy=False, nucleus=True), True)
        weights, dice = (params, policy.output_layer(params)), Dice(np.zeros((2, 8)), 1.0, 0.9)
        return token_loop.several(
            program, weights, policy.with_room(state, 8), np.zeros(8, np.int32), 0, dice
        )[1]

    for text in (
        lowered(update, learner, None, trainer.constants, data, Rates(1e-3)),
        lowered(first_tokens, model.params, data.batch[:2]),
    ):
        assert ("xbf16>" in text) == (dtype == "bfloat16")
