"""Runs that are stopped, killed or starved of disk, and then run again."""

import json
import os
import random
import signal
import subprocess
import sys

import numpy as np
import pytest

import bpg_jax
from bpg_jax import RunOptions
from bpg_jax.runtime import checkpoints, run_folder
from bpg_jax.training.trainer import Trainer
from tests.conftest import BRIEF, LOG_ALONE, TINY
from tests.runtime import stopping
from tests.support import lines, weights

KILLS = int(os.environ.get("BPG_TEST_KILLS", "1"))


def assert_same_run(one, other):
    np.testing.assert_equal(weights(one), weights(other))
    assert lines(one / "metrics.jsonl") == lines(other / "metrics.jsonl")
    assert not list(one.glob("*checkpoints"))


@pytest.fixture
def stop_after(monkeypatch):
    """Sends this process a signal during its nth update from now. Returns the updates so far."""
    calls, real = [], Trainer.update

    def arrange(count, number=signal.SIGTERM):
        calls.clear()

        def update(*arguments):
            calls.append(None)
            if len(calls) == count:
                signal.raise_signal(number)
            return real(*arguments)

        monkeypatch.setattr(Trainer, "update", update)
        return calls

    return arrange


def test_pretrain_resumes_between_checks_and_at_one(
    conversations, tiny_model, tmp_path, stop_after
):
    for count, number in [(7, signal.SIGINT), (23, signal.SIGTERM)]:
        stop_after(count, number)
        with pytest.raises(KeyboardInterrupt, match="resume"):
            bpg_jax.pretrain(conversations, tmp_path, TINY)
    calls = stop_after(None)
    bpg_jax.pretrain(conversations, tmp_path, TINY)
    assert len(calls) == TINY.steps - 30
    assert_same_run(tmp_path, tiny_model)


@pytest.mark.parametrize("options", [BRIEF, LOG_ALONE], ids=["RL", "log"])
def test_train_resumes_with_its_critic_and_selection(
    options, tiny_model, rated_log, trained_model, trained_on_log, tmp_path, stop_after
):
    whole, given = trained_model if options.rounds else trained_on_log, (tiny_model, rated_log)
    total, done = lines(whole / "metrics.jsonl")[-1]["updates"], 0
    for end in (1, total // 2, total):
        calls = stop_after(max(end - done, 1))  # A step may have gone past it.
        with pytest.raises(KeyboardInterrupt):
            bpg_jax.train(*given, tmp_path, options, run=RunOptions(checkpoint_every=30))
        assert len(list((tmp_path / "step_checkpoints").iterdir())) <= 2
        done += len(calls)
    assert done == total  # No update was made twice.
    with pytest.raises(bpg_jax.UserError, match="differs in: data"):
        bpg_jax.train(tiny_model, lines(rated_log)[1:], tmp_path, options)
    stop_after(None)
    bpg_jax.train(*given, tmp_path, options)
    assert_same_run(tmp_path, whole)


def test_a_full_disk_keeps_the_last_good_checkpoint(
    conversations, tiny_model, tmp_path, monkeypatch, stop_after
):
    monkeypatch.setattr(run_folder, "_MOST_UNSAVED", np.inf)  # The clock would add checkpoints.
    real = checkpoints.ocp.training.Checkpointer.save_checkpointables_async

    def save(store, number, *rest):
        if number == 3:
            raise OSError(28, "No space left on device")
        return real(store, number, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.ocp.training.Checkpointer, "save_checkpointables_async", save)
        with pytest.raises(bpg_jax.UserError, match=r"No space left.*Free some space"):
            bpg_jax.pretrain(conversations, tmp_path, TINY, run=RunOptions(checkpoint_every=20))
    calls = stop_after(None)
    bpg_jax.pretrain(conversations, tmp_path, TINY)
    assert len(calls) == TINY.steps - 40
    assert_same_run(tmp_path, tiny_model)


def test_killed_at_random_moments_it_ends_bit_identical(
    tiny_model, rated_log, trained_model, tmp_path
):
    """Each kill falls soon after a write begins. Set BPG_TEST_KILLS for more of them."""
    out, chance = tmp_path / "killed", random.Random(0)
    flags = ["train", "--checkpoint_every=1", "--rounds=6", "--json"]
    flags += [f"--model={tiny_model}", f"--data={rated_log}", f"--out={out}"]
    saving = [("runtime.run_folder.RunFolder.wants_checkpoint", 0.3)] * KILLS
    stages = [("files.write_json", 0.002), *saving, ("runtime.checkpoints.save_weights", 0.05)]
    for function, longest_wait in stages:
        wait = chance.uniform(0, longest_wait)
        program = stopping.command(signal.SIGKILL, f"bpg_jax.{function}", wait)
        assert subprocess.run([*program, *flags]).returncode == -signal.SIGKILL
    command = [sys.executable, "-m", "bpg_jax", *flags]
    last = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Resuming from step" in last.stderr
    assert json.loads(last.stdout)["replies"] == 400
    assert_same_run(out, trained_model)
