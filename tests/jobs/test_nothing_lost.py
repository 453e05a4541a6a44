"""Damage is noticed, inputs are never overwritten, and an interrupted job goes on."""

import errno
import gzip
import inspect
import json
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

import bpg_jax
from bpg_jax import RunOptions, UserError, files
from bpg_jax.data.journal import Journal
from bpg_jax.inference import sampling
from bpg_jax.models.folder import load_model
from bpg_jax.training.trainer import Trainer
from tests.conftest import TINY
from tests.support import lines, weights


def flip(folder, chance):
    """One bit of the largest file."""
    file = max((x for x in folder.rglob("*") if x.is_file()), key=lambda x: x.stat().st_size)
    content = bytearray(file.read_bytes())
    content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
    file.write_bytes(content)


def test_no_flipped_bit_changes_a_model_in_silence(tiny_model, tmp_path):
    refused, sound = 0, weights(tiny_model)
    for seed in range(10):
        flip(shutil.copytree(tiny_model, tmp_path / str(seed)) / "weights", random.Random(seed))
        try:
            np.testing.assert_equal(weights(tmp_path / str(seed)), sound)  # The bit was unused.
        except UserError:
            refused += 1
    assert refused  # Which bits are unused varies from one save to the next.


@pytest.mark.parametrize("damage", ["a number", "every file"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    damage, conversations, tiny_model, tmp_path, monkeypatch, caplog
):
    calls, real = [], Trainer.update

    def update(*arguments):
        calls.append(None)
        if len(calls) == 50:
            signal.raise_signal(signal.SIGTERM)
        return real(*arguments)

    monkeypatch.setattr(Trainer, "update", update)
    with pytest.raises(KeyboardInterrupt):
        bpg_jax.pretrain(conversations, tmp_path, TINY, run=RunOptions(checkpoint_every=20))
    latest = tmp_path / "step_checkpoints/3"
    if damage == "a number":  # Which Orbax cannot notice.
        saved = ocp.load_checkpointables(latest)
        saved["arrays"]["leaves"][0].flat[0] += 1
        ocp.save_checkpointables(latest, saved, overwrite=True)
    for file in latest.rglob("*") if damage == "every file" else ():
        if file.is_file():
            file.write_text("x")
    bpg_jax.pretrain(conversations, tmp_path, TINY)
    assert "is damaged" in caplog.text
    assert len(calls) == 50 + TINY.steps - 40
    np.testing.assert_equal(weights(tmp_path), weights(tiny_model))


@pytest.mark.parametrize("content", ["", "[]", "null", '{"prompts": 3, "options": 3}'])
def test_damaged_descriptions_are_named(content, tiny_model, conversations, rated_log, tmp_path):
    copy = shutil.copytree(tiny_model, tmp_path / "copy")
    for name in ("seen.json", "run.json"):
        (copy / name).write_text(content)
    with pytest.raises(UserError, match=r"seen\.json.*damaged"):
        bpg_jax.train(copy, rated_log, tmp_path / "out")
    with pytest.raises(UserError, match=r"run\.json.*damaged"):
        bpg_jax.pretrain(conversations, copy, TINY)


@pytest.mark.parametrize("command", ["sample", "score", "report", "rate"])
def test_no_output_replaces_an_input_or_a_model(command, tiny_model, rated_log, tmp_path, bpg):
    model, data = (
        shutil.copytree(tiny_model, tmp_path / "m"),
        shutil.copy(rated_log, tmp_path / "r.jsonl"),
    )
    (tmp_path / "link.jsonl").symlink_to(data)
    before = {x: x.read_bytes() for x in tmp_path.rglob("*") if x.is_file()}
    given = {"rate": [], "report": [f"--model={model}", f"--baseline={model}"]}.get(
        command, [f"--model={model}"]
    )
    for out in (data, tmp_path / "link.jsonl", model / "model.json", model / "weights/x.jsonl"):
        assert bpg(command, *given, f"--data={data}", f"--out={out}", "--overwrite")[0] == 2
    assert before == {x: x.read_bytes() for x in tmp_path.rglob("*") if x.is_file()}


def test_a_flag_file_is_an_input_too(tmp_path, bpg):
    (file := tmp_path / "flags").write_text("--model=m\n--data=d\n")
    errors = bpg("sample", "--flagfile", file, f"--out={file}", "--overwrite")[2]
    assert "would replace an input" in errors


def test_every_job_that_writes_is_guarded():
    jobs = filter(inspect.isfunction, (getattr(bpg_jax, name) for name in bpg_jax.__all__))
    writers = [job for job in jobs if "out" in inspect.signature(job).parameters]
    assert len(writers) >= 12
    assert [job.__name__ for job in writers if not hasattr(job, "is_guarded")] == []


@pytest.mark.parametrize("job", ["sample", "judge", "export", "train"])
def test_a_second_run_on_one_output_is_refused(job, tiny_model, rated_log, tmp_path):
    given = [tiny_model, *[rated_log] * (job != "export"), tmp_path / "out"]
    with files.locked(tmp_path / "out"), ThreadPoolExecutor() as pool:
        error = pool.submit(getattr(bpg_jax, job), *given).exception()
    assert "Another run is using" in str(error)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"max_reply_tokens": 16', '"max_reply_tokens": 15'),
        ('"format_version": 3', '"format_version": 2'),
        ('"system": null', '"system": "x"'),
        ('"checksum"', '"check"'),
    ],
)
def test_a_changed_description_is_damaged(old, new, tiny_model, tmp_path):
    file = shutil.copytree(tiny_model, tmp_path / "m") / "model.json"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(UserError, match="damaged"):
        load_model(file.parent)


@pytest.mark.parametrize("lost", ["weights", "model.json", "tokenizer.json"])
def test_a_finished_run_that_lost_a_part_is_damaged(lost, tiny_model, conversations, tmp_path):
    copy = shutil.copytree(tiny_model, tmp_path / "m")
    files.remove(files.as_path(copy / lost))
    with pytest.raises(UserError, match="damaged"):
        bpg_jax.pretrain(conversations, copy, TINY)


def test_an_output_s_name_and_format_agree(tiny_model, conversations, tmp_path):
    with pytest.raises(UserError, match=r"End it in \.jsonl"):
        bpg_jax.sample(tiny_model, conversations, tmp_path / "replies.csv")
    with pytest.raises(UserError, match=r"End it in \.html"):
        bpg_jax.report(tiny_model, tmp_path / "report.pdf")
    result = bpg_jax.sample(tiny_model, conversations, packed := tmp_path / "replies.jsonl.gz")
    assert (
        list(map(json.loads, gzip.decompress(packed.read_bytes()).splitlines())) == result.records
    )


@pytest.mark.parametrize("job", ["sample", "score"])
def test_an_interrupted_job_resumes(job, tiny_model, conversations, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "rows_at_once", lambda *_: 64)  # A GPU would take all at once.
    run, real, sizes = getattr(bpg_jax, job), Journal.add, []
    whole = run(tiny_model, conversations).records

    def add(journal, results):
        sizes.append(len(results))
        real(journal, results)
        if len(sizes) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "add", add)
    with pytest.raises(KeyboardInterrupt):
        run(tiny_model, conversations, tmp_path / "out.jsonl")
    [journal] = tmp_path.iterdir()
    journal.write_bytes(journal.read_bytes()[:-9])  # The second batch was half written.
    run(tiny_model, conversations, tmp_path / "out.jsonl")
    assert sum(sizes) == len(whole) + sizes[1]
    assert lines(tmp_path / "out.jsonl") == whole
    assert not journal.exists()


def test_a_journal_serves_only_its_own_job(tmp_path):
    Journal(tmp_path / "out", ["seed", 0]).add({0: "a"})
    assert Journal(tmp_path / "out", ["seed", 0]).done == {0: "a"}
    assert Journal(tmp_path / "out", ["seed", 1]).done == {}


@pytest.mark.parametrize("delay", [0.4, 1.0, 3.0])
def test_ctrl_c_stops_a_command_cleanly(delay, tiny_model, conversations, tmp_path):
    command = [sys.executable, "-m", "bpg_jax", "sample", "--num_samples=1000"]
    command += [
        f"--model={tiny_model}",
        f"--data={conversations}",
        f"--out={tmp_path / 'out.jsonl'}",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        time.sleep(delay)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, errors.split()[-1], "Traceback" in errors) == (
        130,
        "Interrupted.",
        False,
    )
    assert not (tmp_path / "out.jsonl").exists()


def test_a_closed_pipe_gives_one_line(conversations):
    command = [sys.executable, "-m", "bpg_jax", "check", f"--data={conversations}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (len(process.stderr.read().splitlines()), process.wait()) == (1, 141)


@pytest.mark.parametrize(
    ("error", "phrase"),
    [
        (MemoryError(), "memory ran out"),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes"), "memory ran out"),
        (OSError(errno.ENOSPC, "No space left on device"), "disk is full"),
    ],
)
def test_running_out_blocks_no_corrected_command(
    error, phrase, conversations, tmp_path, bpg, monkeypatch
):
    def fail(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "update", fail)
        status, _, errors = bpg(
            "pretrain", f"--data={conversations}", f"--out={tmp_path}", "--hidden_size=8"
        )
    *warnings, last = errors.splitlines()
    assert (status, phrase in last, len(warnings)) == (2, True, int("memory" in phrase))
    bpg_jax.pretrain(conversations, tmp_path, TINY, steps=2)
    assert load_model(tmp_path).policy.hidden_size == TINY.hidden_size
