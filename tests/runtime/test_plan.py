"""The defaults that the hardware chooses, and running out of memory."""

import logging
import os
import re
import signal

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import bpg_jax
from bpg_jax.cli.process import repeat_exactly_on_gpus
from bpg_jax.data.batching import Packer
from bpg_jax.data.reading import read_rated, read_replies
from bpg_jax.inference import footprint, sampling
from bpg_jax.inference.scoring import encode_for
from bpg_jax.judging.folder import load_judge
from bpg_jax.models.folder import load_model
from bpg_jax.runtime import memory, plan
from bpg_jax.runtime.plan import Hardware, Plan, choose
from bpg_jax.training import footprint as training_footprint
from bpg_jax.training import steps
from bpg_jax.training.advantages import Settings
from bpg_jax.training.change import Change
from bpg_jax.training.critic import critic_setup
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.pool import Entry, Update
from bpg_jax.training.trainer import Trainer
from tests.conftest import BRIEF
from tests.models.huggingface_folders import write_model
from tests.support import weights

LAPTOP, CARD, CHIPS = Hardware("cpu", 1, 16e9), Hardware("gpu", 1, 64e9), Hardware("tpu", 8, 16e9)
SMALL, MIDDLE, LARGE = (135e6, 30), (1.7e9, 24), (8e9, 32)
ROWS = [{"prompt": f"Day {i}?", "completion": "ab"[i % 2], "rating": i % 2} for i in range(22)]
EXHAUSTED = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes."


@pytest.fixture(autouse=True)
def _whole_batches(monkeypatch):
    monkeypatch.setattr(memory, "_parts", 1)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("base"))


@pytest.mark.parametrize(
    ("hardware", "size", "given", "expected"),
    [
        (LAPTOP, SMALL, {}, ("float32", False, 16, 10)),
        (LAPTOP._replace(amx=True), SMALL, {}, ("bfloat16", False, 16, 10)),
        (LAPTOP._replace(amx=True), (1e6, 2), {}, ("float32", False, 0, 2)),
        (LAPTOP, MIDDLE, {}, ("bfloat16", False, 16, 2)),
        (LAPTOP._replace(bytes=2e9), (360e6, 32), {}, ("bfloat16", False, 16, 2)),
        (CARD, SMALL, {"dtype": None}, ("bfloat16", False, 16, 10)),
        (CARD, LARGE, {}, ("bfloat16", False, 16, 32)),
        (CARD, LARGE, {"lora_rank": 4, "dtype": "float32"}, ("float32", False, 4, 32)),
        (CARD, LARGE, {"lora_rank": 0}, ("bfloat16", False, 0, 2)),
        (CARD, LARGE, {"trainable_layers": 4}, ("bfloat16", False, 0, 4)),
        (CARD, MIDDLE, {"train_all": True}, ("bfloat16", False, 0, 2)),
        (CHIPS, LARGE, {}, ("bfloat16", True, 16, 32)),
        (CHIPS, MIDDLE, {}, ("bfloat16", False, 16, 24)),
    ],
)
def test_precision_sharding_and_adapters_follow_the_hardware(hardware, size, given, expected):
    assert choose(hardware, *size, given)[:4] == expected


def test_replies_are_replayed_unless_many_layers_are_trained():
    runs = (
        (LAPTOP, SMALL, {}),
        (LAPTOP, SMALL, {"lora_rank": 0}),
        (LAPTOP, MIDDLE, {}),
        (CARD, SMALL, {}),
    )
    assert [choose(where, *size, given).passes for where, size, given in runs] == [1, 2, 2, 1]


def test_every_device_of_a_pod_has_replies_to_learn_from():
    chosen = choose(CHIPS._replace(devices=64), *LARGE, {})
    assert chosen.batch_size >= 4 * 64
    assert chosen.step_prompts / chosen.batch_size == plan.PROMPTS / plan.BATCH
    assert {*Plan._fields} <= {*vars(bpg_jax.TrainOptions())}


def test_the_plan_is_said_and_a_resumed_run_keeps_it(base, tmp_path, monkeypatch, caplog):
    real, given = Trainer.update, {"folds": 1, "epochs": 2}

    def stopped(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return real(*arguments)

    caplog.set_level(logging.INFO, "bpg_jax")
    with monkeypatch.context() as patch:
        patch.setattr(plan, "_LARGE", 0)
        bpg_jax.train(base, ROWS, tmp_path / "whole", **given)
        assert re.match("On .*: bfloat16.*adapters of rank 16", caplog.messages[0])
        patch.setattr(Trainer, "update", stopped)
        with pytest.raises(KeyboardInterrupt):
            bpg_jax.train(base, ROWS, tmp_path / "moved", **given)
    bpg_jax.train(base, ROWS, tmp_path / "moved", **given)  # Here the model counts as small.
    assert "Resuming" in caplog.text
    np.testing.assert_equal(weights(tmp_path / "moved"), weights(tmp_path / "whole"))


def test_a_large_model_is_held_once_and_its_judge_stores_no_copy(base, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_LARGE", 0)
    bpg_jax.judge(base, ROWS, tmp_path / "judge")
    stored, plain = load_judge(tmp_path / "judge").model, load_model(base)
    assert stored.base.fingerprint == plain.name
    one, other = (x.params["embed_tokens"]["weight"] for x in (stored, plain))
    assert one.unsafe_buffer_pointer() == other.unsafe_buffer_pointer()
    assert bpg_jax.predict(tmp_path / "judge", ROWS[:2]).records


def test_amx_rounds_what_is_read_for_learning_but_no_reported_log_prob(base, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "TINY", 0)
    monkeypatch.setattr(plan, "has_amx", lambda: True)
    bpg_jax.judge(base, ROWS, tmp_path / "judge")
    assert load_judge(tmp_path / "judge").model.policy.dtype == "bfloat16"
    assert load_model(base).policy.dtype == "float32" or jax.default_backend() != "cpu"


def test_an_update_in_parts_is_the_same_update(tiny_model, conversations, monkeypatch):
    model, chance = load_model(tiny_model), np.random.default_rng(0)
    examples = encode_for(model, read_replies(conversations)[:40])
    entries = [
        Entry(prompt, reply, None, -chance.random(len(reply)), chance.normal())
        if row % 5
        else Entry(prompt, reply, imitation=1)
        for row, (prompt, reply) in enumerate(zip(examples.prompts, examples.replies, strict=True))
    ]
    setup = critic_setup(model, entries, 0.5)
    room = Packer(examples.prompts, examples.replies, 32).room
    trainer = Trainer(Change(model), steps.Method("returns"), Settings(lam=0.5), critic=setup)

    def learned():
        update = Update([entries[:20], entries[20:]], room, Rates(1e-3), 1.0)
        learner = trainer.update(trainer.new_learner(), update)
        moment = optax.tree.get(learner.optimiser, "mu")
        return [ravel_pytree(part)[0] for part in (moment, *learner.critic, learner.totals)]

    whole = learned()
    monkeypatch.setattr(memory, "_parts", 4)
    for ours, theirs in zip(learned(), whole, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * np.abs(theirs).max())


def test_a_run_that_runs_out_of_memory_goes_on_in_smaller_batches(
    tiny_model, rated_log, trained_model, tmp_path, monkeypatch, caplog
):
    real, rows = steps.update, []

    def update(*arguments):
        rows.append(arguments[4].targets.weights.size)
        learner = real(*arguments)  # Which takes its input with it.
        if len(rows) > 8 and rows[-1] >= rows[0]:
            raise jax.errors.JaxRuntimeError(EXHAUSTED)
        return learner

    monkeypatch.setattr(steps, "update", update)
    bpg_jax.train(tiny_model, rated_log, tmp_path, BRIEF, checkpoint_every=2)
    assert caplog.text.count("The memory ran out") == 1
    assert rows[-1] < rows[0]
    for name, array in weights(trained_model).items():
        np.testing.assert_allclose(weights(tmp_path)[name], array, atol=2e-4)


def test_sampling_that_runs_out_of_memory_gives_the_same_replies(tiny_model, monkeypatch):
    asked, real = [{"prompt": f"table {n} wants pie"} for n in range(20)], sampling._replies

    def drawn():
        return [row["token_ids"] for row in bpg_jax.sample(tiny_model, asked).records]

    def short(model, prompts, *rest):
        if len(prompts) > 6:
            raise MemoryError
        return real(model, prompts, *rest)

    expected = drawn()
    monkeypatch.setattr(sampling, "_replies", short)
    assert (drawn(), memory.parts()) == (expected, 4)


@pytest.mark.parametrize(
    ("present", "remedy"), [(5e4, "more or larger devices"), (3e8, "--max_prompt_tokens")]
)
def test_what_cannot_fit_is_refused_with_its_remedy(present, remedy, base, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "device_bytes", lambda: present)
    with pytest.raises(bpg_jax.UserError, match=f"GB of memory.*{remedy}"):
        bpg_jax.train(base, ROWS, tmp_path / "out", folds=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("each", "rows"), [(46_080, 128), (196_608, 16), (10**7, 1)])
def test_a_cpu_samples_fewer_rows_of_a_large_cache_and_announces_them(
    each, rows, base, monkeypatch
):
    monkeypatch.setattr(memory, "device_bytes", lambda: 1e15)
    monkeypatch.setattr(footprint, "cache_bytes", lambda _: each)
    model = load_model(base)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert footprint.rows_at_once(model, 50, 50) == rows
    examples = encode_for(model, read_rated([ROWS[0] | {"prompt": "q" * 100}]))
    needed = training_footprint.announce(model, examples, 1, sampled=128, train_all=False)
    assert needed > 1e9 + rows * each * 100


def test_an_accelerator_announces_the_replies_that_are_asked_for_not_all_that_would_fit(
    base, monkeypatch
):
    model = load_model(base)
    examples = encode_for(model, read_rated([ROWS[0] | {"prompt": "q" * 100}]))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(memory, "device_bytes", lambda: 1e15)
    monkeypatch.setattr(footprint, "row_bytes", lambda *_: 10**8)
    needed = training_footprint.announce(model, examples, 1, sampled=64, train_all=False)
    assert 6.4e9 < needed < 7e9


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "--xla_gpu_deterministic_ops=true"),
        ("--other=1", "--other=1 --xla_gpu_deterministic_ops=true"),
        ("--xla_gpu_deterministic_ops=false", "--xla_gpu_deterministic_ops=false"),
    ],
)
def test_a_gpu_repeats_exactly_unless_the_user_says_otherwise(given, expected, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", given)
    repeat_exactly_on_gpus()
    assert os.environ["XLA_FLAGS"] == expected
