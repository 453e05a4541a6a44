"""Runs that are stopped, killed or starved of disk, and then run again."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import filelock
import numpy as np
import pytest

import bpg_jax
from bpg_jax import RunOptions
from bpg_jax.data.writing import write_records
from bpg_jax.runtime import checkpoints
from bpg_jax.training.trainer import Trainer
from tests.conftest import BOTH, TINY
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


def test_pretrain_resumes_within_a_round_and_on_its_boundary(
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


def test_train_resumes_with_its_critic_and_selection(stubborn, tmp_path, stop_after):
    model, log = stubborn
    calls = stop_after(None)
    expected = bpg_jax.train(model, log, tmp_path / "whole", BOTH)
    assert expected.learned_from == ["log", "rehearsal"]
    total, done = len(calls), 0
    # Within the epochs on the log, within an epoch of rehearsal, and at the very last update.
    for end in (total // 3, total - 9, total):
        stop_after(end - done)
        with pytest.raises(KeyboardInterrupt):
            bpg_jax.train(
                model, log, tmp_path / "broken", BOTH, run=RunOptions(checkpoint_every=30)
            )
        assert len(list((tmp_path / "broken/checkpoints").iterdir())) <= 2
        done += len(calls)
    assert done == total  # No update was made twice.
    write_records(tmp_path / "other.jsonl", lines(log)[1:])
    with pytest.raises(bpg_jax.UserError, match="differs in: data"):
        bpg_jax.train(model, tmp_path / "other.jsonl", tmp_path / "broken", BOTH)
    stop_after(None)
    actual = bpg_jax.train(model, log, tmp_path / "broken", BOTH)
    assert (actual.selected_epoch, actual.held_out_z) == (
        expected.selected_epoch,
        expected.held_out_z,
    )
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_full_disk_keeps_the_last_good_checkpoint(
    conversations, tiny_model, tmp_path, monkeypatch, stop_after
):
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


def test_two_runs_cannot_share_a_folder(conversations, tmp_path):
    with (
        filelock.FileLock(tmp_path / ".lock"),
        pytest.raises(bpg_jax.UserError, match="Another run"),
    ):
        bpg_jax.pretrain(conversations, tmp_path, TINY)


def test_killed_at_random_moments_it_ends_bit_identical(stubborn, tmp_path):
    """Each kill falls soon after a file appears. Set BPG_TEST_KILLS for more of them."""
    (model, log), out, chance = stubborn, tmp_path / "killed", random.Random(0)
    command = [sys.executable, "-m", "bpg_jax", "train", "--checkpoint_every=20"]
    command += ["--epochs=3", "--rounds=12", "--bias_learning_rate=0.002"]
    command += [f"--model={model}", f"--data={log}", f"--out={out}", "--json"]
    stages = [
        (".lock", 0.002),  # Start-up.
        *[("checkpoints/*[0-9]", 0.1)] * KILLS,
        *[("rehearsal_checkpoints/*[0-9]", 0.02)] * KILLS,
        ("weights*", 0.02),  # The final save.
    ]
    for pattern, longest_wait in stages:
        before = set(out.glob(pattern))
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and set(out.glob(pattern)) <= before:
                time.sleep(0.002)
            time.sleep(chance.uniform(0, longest_wait))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    last = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Resuming from update" in last.stderr
    assert json.loads(last.stdout)["replies"] == 400
    assert bpg_jax.train(model, log, tmp_path / "whole", BOTH).rehearsal.kept_round
    assert_same_run(out, tmp_path / "whole")
