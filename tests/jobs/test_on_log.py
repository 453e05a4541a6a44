"""`train` with no judge: the paper's method and the baselines, on the rated replies themselves."""

import dataclasses
import json
import random

import jax
import numpy as np
import pytest

import bpg_jax
from bpg_jax import RunOptions, TrainOptions
from bpg_jax.data.writing import write_records
from bpg_jax.models.folder import load_model
from bpg_jax.training import steps
from tests.conftest import LOG_ALONE, TINY
from tests.support import lines, rewritten, served, weights, without_q

ONE_EPOCH = TrainOptions(epochs=1, folds=1)
RECKLESS = TrainOptions(method="filtered", learning_rate=0.02, penalty=0, epochs=1)


def test_the_greedy_reply_changes_and_only_the_top_layer_moves(tiny_model, trained_on_log):
    assert all(served(trained_on_log))
    result = json.loads((trained_on_log / "run.json").read_text())["result"]
    assert (result["improved"], result["verdict"], result["alarms"]) == (True, "inconclusive", [])
    assert result["behaviour"] == {"logged": 400}
    before, after = weights(tiny_model), weights(trained_on_log)
    moved = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    assert moved == {name for name in before if name.startswith(("decoder_top", "output"))}
    checks = lines(trained_on_log / "metrics.jsonl")
    assert min(row["critic_error"] / row["constant_error"] for row in checks) < 0.96


def test_train_all_moves_the_lower_layers_too(tiny_model, rated_log, tmp_path):
    bpg_jax.train(tiny_model, rated_log, tmp_path, ONE_EPOCH, train_all=True)
    before, after = weights(tiny_model), weights(tmp_path)
    assert all((before[name] != after[name]).any() for name in before)


@pytest.mark.parametrize("cache_gb", [0, 1e-9])
def test_features_in_memory_on_disk_or_recomputed_are_alike(
    cache_gb, tiny_model, rated_log, trained_on_log, tmp_path, caplog
):
    caplog.set_level("INFO", "bpg_jax")
    bpg_jax.train(tiny_model, rated_log, tmp_path, LOG_ALONE, run=RunOptions(cache_gb=cache_gb))
    assert ("they are kept in" in caplog.text) == bool(cache_gb)
    for name, array in weights(trained_on_log).items():
        np.testing.assert_allclose(weights(tmp_path)[name], array, atol=1e-4, err_msg=name)


def test_random_ratings_return_the_starting_model(tiny_model, rated_log, tmp_path):
    chance = random.Random(0)
    data = rewritten(rated_log, lambda row: row | {"rating": chance.random()})
    assert bpg_jax.train(tiny_model, data, tmp_path, LOG_ALONE).improved is False
    np.testing.assert_equal(weights(tmp_path), weights(tiny_model))


@pytest.mark.parametrize("method", ["opg", "rwr", "topr"])
def test_a_baseline_learns_an_easy_task(method, tiny_model, rated_log, tmp_path, caplog):
    assert bpg_jax.train(tiny_model, rated_log, tmp_path, method=method, epochs=2).improved
    assert ("can collapse" in caplog.text) == (method == "opg")
    assert all(served(tmp_path))


@pytest.fixture
def silence_pleases(rated_log):
    def change(row):
        silent = "here" in row["completion"]
        reply = "" if silent else row["completion"]
        return without_q(row) | {"completion": reply, "rating": int(silent)}

    return rewritten(rated_log, change)


def test_an_epoch_that_falls_silent_is_passed_over(tiny_model, silence_pleases, tmp_path):
    result = bpg_jax.train(tiny_model, silence_pleases, tmp_path, RECKLESS)
    assert result.held_out_z > 4
    assert (result.improved, result.passed_over) == (False, [1])
    assert "No epoch was fit to keep" in str(result)
    np.testing.assert_equal(weights(tmp_path), weights(tiny_model))


def test_an_unchecked_run_that_falls_silent_says_so(tiny_model, silence_pleases, tmp_path):
    result = bpg_jax.train(tiny_model, silence_pleases, tmp_path, RECKLESS, folds=1)
    assert (result.improved, result.selected_epoch) == (None, 1)
    assert "now are empty, up from 0%" in str(result)


def test_the_paper_preset_checks_nothing_and_says_so(tiny_model, rated_log, tmp_path):
    result = bpg_jax.train(tiny_model, rated_log, tmp_path, preset="paper", epochs=2)
    assert (result.improved, result.verdict, result.selected_epoch) == (None, "inconclusive", 2)
    assert "Nothing was held out" in str(result)


def test_logged_at_a_temperature_the_first_ratios_are_one(tiny_model, conversations, tmp_path):
    drawn = bpg_jax.sample(tiny_model, conversations, temperature=0.6).records
    data = [row | {"label": "here" in row["completion"]} for row in drawn]
    bpg_jax.train(tiny_model, data, tmp_path, ONE_EPOCH, accumulate=0)
    [metrics] = lines(tmp_path / "metrics.jsonl")
    assert (metrics["ratio_mean"], metrics["ratio_max"]) == pytest.approx((1, 1), abs=1e-4)
    assert metrics["clipped_fraction"] == 0


def test_q_comes_from_the_log_then_the_behaviour_model_then_the_start(
    tiny_model, trained_on_log, rated_log, tmp_path
):
    rows = lines(rated_log)
    data = rows[:100] + [without_q(row) for row in rows[100:]]
    once = dataclasses.replace(ONE_EPOCH, accumulate=0)
    plain = bpg_jax.train(tiny_model, data, tmp_path / "a", once)
    named = bpg_jax.train(tiny_model, data, tmp_path / "b", once, behaviour_model=trained_on_log)
    assert plain.behaviour == {"logged": 100, "starting_model": 300}
    assert named.behaviour == {"logged": 100, "behaviour_model": 300}
    assert lines(tmp_path / "a/metrics.jsonl")[0]["ratio_max"] == pytest.approx(1, abs=1e-4)
    assert lines(tmp_path / "b/metrics.jsonl")[0]["ratio_max"] > 2


def test_only_replies_with_an_unknown_q_are_tempered_and_anchored(tiny_model, rated_log, tmp_path):
    def name_of(name, data, **flags):
        bpg_jax.train(tiny_model, data, tmp_path / name, ONE_EPOCH, **flags)
        return load_model(tmp_path / name).name

    assert name_of("a", rated_log) == name_of("b", rated_log, ratio_power=1, anchor=0)
    bare = rewritten(rated_log, without_q)
    assert (
        len({name_of("c", bare), name_of("d", bare, ratio_power=1), name_of("e", bare, anchor=0)})
        == 3
    )


def test_likelihood_on_unrated_data_holds_the_model_back(
    tiny_model, conversations, rated_log, tmp_path
):
    for weight in (0.0, 20.0):
        options = TrainOptions(epochs=2, folds=1, ml_weight=weight)
        bpg_jax.train(tiny_model, rated_log, tmp_path / f"{weight}", options, ml_data=conversations)
    free, held = (lines(tmp_path / name / "metrics.jsonl")[-1]["kl"] for name in ("0.0", "20.0"))
    assert held < free / 5


def test_a_lopsided_split_stays_finite(tiny_model, rated_log, tmp_path):
    rows = [row | {"rating": int(index % 100 == 0)} for index, row in enumerate(lines(rated_log))]
    bpg_jax.train(tiny_model, rows, tmp_path, ONE_EPOCH)
    assert all(np.isfinite(array).all() for array in weights(tmp_path).values())


def test_bfloat16_keeps_float32_weights_and_compiles_one_update(tiny_model, rated_log, tmp_path):
    compiled = steps.update._cache_size()
    bpg_jax.train(tiny_model, rated_log, tmp_path, LOG_ALONE, dtype="bfloat16")
    assert steps.update._cache_size() == compiled + 1
    assert {leaf.dtype.name for leaf in jax.tree.leaves(load_model(tmp_path).params)} == {"float32"}
    assert all(served(tmp_path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row | {"rating": 1}, "no pattern"),
        (lambda row: row | {"rating": float("nan")}, "r.jsonl, line 1"),
        (lambda row: row | {"conversation_id": "one"}, "--folds=1"),
        (lambda row: without_q(row) | {"completion": "soup " * 99}, "--max_reply_tokens"),
    ],
)
def test_unusable_ratings_are_refused_before_anything_is_written(
    change, message, tiny_model, rated_log, tmp_path, bpg
):
    write_records(data := tmp_path / "r.jsonl", rewritten(rated_log, change))
    flags = ("--model", tiny_model, "--data", data, "--out", tmp_path / "o", "--rounds=0")
    status, _, errors = bpg("train", *flags)
    assert (status, message in errors) == (2, True), errors
    assert not (tmp_path / "o").exists()


def test_a_behaviour_model_needs_the_same_tokenizer(tiny_model, conversations, rated_log, tmp_path):
    bpg_jax.pretrain(conversations, tmp_path / "m", TINY, steps=1, vocab_size=20)
    with pytest.raises(bpg_jax.UserError, match="another tokenizer"):
        bpg_jax.train(tiny_model, rated_log, tmp_path / "out", behaviour_model=tmp_path / "m")
    assert not (tmp_path / "out").exists()
