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
from tests.conftest import BRIEF, TINY
from tests.support import lines, weights

PROMPTS = ["table 3 wants soup", "table 7 wants tart", "table 12 wants pie"]
ONE_EPOCH = TrainOptions(epochs=1, folds=1)
RECKLESS = TrainOptions(method="filtered", learning_rate=0.02, penalty=0, epochs=1)


def served(model):
    return ["here is your" in bpg_jax.Conversation(model).reply(prompt) for prompt in PROMPTS]


def rewritten(source, path, change):
    write_records(path, [change(row) for row in lines(source)])
    return path


def without_q(row):
    return {name: row[name] for name in ("prompt", "completion", "rating", "sample_id")}


def test_the_greedy_reply_changes_to_the_one_that_raters_like(tiny_model, trained_on_log):
    assert not any(served(tiny_model))
    assert all(served(trained_on_log))
    result = json.loads((trained_on_log / "run.json").read_text())["result"]
    assert (result["improved"], result["verdict"], result["alarms"]) == (True, "better", [])
    assert result["behaviour"] == {"logged": 400}


def test_frozen_weights_are_bit_identical_and_the_rest_move(tiny_model, trained_model):
    before, after = weights(tiny_model), weights(trained_model)
    moved = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    assert moved == {name for name in before if name.startswith(("decoder_top", "output"))}


def test_train_all_moves_the_lower_layers_too(tiny_model, rated_log, tmp_path):
    bpg_jax.train(tiny_model, rated_log, tmp_path, dataclasses.replace(ONE_EPOCH, train_all=True))
    before, after = weights(tiny_model), weights(tmp_path)
    assert all((before[name] != after[name]).any() for name in before)


@pytest.mark.parametrize("cache_gb", [0, 1e-9])
def test_features_in_memory_on_disk_or_recomputed_are_alike(
    cache_gb, tiny_model, rated_log, trained_model, tmp_path, caplog
):
    caplog.set_level("INFO", "bpg_jax")
    bpg_jax.train(tiny_model, rated_log, tmp_path, BRIEF, run=RunOptions(cache_gb=cache_gb))
    assert ("they are kept in" in caplog.text) == bool(cache_gb)
    for name, array in weights(trained_model).items():
        np.testing.assert_allclose(weights(tmp_path)[name], array, atol=1e-4, err_msg=name)


def test_the_rating_scale_does_not_matter(tiny_model, rated_log, trained_model, tmp_path):
    data = rewritten(
        rated_log, tmp_path / "r.jsonl", lambda r: r | {"rating": 50 * r["rating"] - 7}
    )
    bpg_jax.train(tiny_model, data, tmp_path / "out", BRIEF)
    for name, array in weights(trained_model).items():
        np.testing.assert_allclose(weights(tmp_path / "out")[name], array, atol=1e-5)


def test_random_ratings_return_the_starting_model_and_say_so(tiny_model, rated_log, tmp_path):
    chance = random.Random(0)
    data = rewritten(rated_log, tmp_path / "r.jsonl", lambda r: r | {"rating": chance.random()})
    result = bpg_jax.train(tiny_model, data, tmp_path / "out")
    assert (result.improved, result.selected_epoch) == (False, 0)
    assert "starting model, unchanged" in str(result)
    np.testing.assert_equal(weights(tmp_path / "out"), weights(tiny_model))


@pytest.mark.parametrize("method", ["bpg_nis", "opg", "filtered", "rwr", "topr"])
def test_each_baseline_learns_an_easy_task(method, tiny_model, rated_log, tmp_path, caplog):
    options = TrainOptions(method=method, epochs=2)
    assert bpg_jax.train(tiny_model, rated_log, tmp_path, options).improved
    assert ("can collapse" in caplog.text) == (method in ("bpg_nis", "opg"))
    assert all(served(tmp_path))


@pytest.fixture
def silence_pleases(rated_log, tmp_path):
    def change(row):
        silent = "here" in row["completion"]
        reply = "" if silent else row["completion"]
        return without_q(row) | {"completion": reply, "rating": int(silent)}

    return rewritten(rated_log, tmp_path / "r.jsonl", change)


def test_an_epoch_that_falls_silent_is_passed_over(tiny_model, silence_pleases, tmp_path):
    result = bpg_jax.train(tiny_model, silence_pleases, tmp_path / "out", RECKLESS)
    assert result.held_out_z > 5
    assert (result.improved, result.verdict, result.passed_over) == (False, "inconclusive", [1])
    assert "Passed over epoch 1" in str(result)
    np.testing.assert_equal(weights(tmp_path / "out"), weights(tiny_model))
    bpg_jax.report(tmp_path / "out", tmp_path / "report.html")
    assert "No epoch was fit to keep" in (tmp_path / "report.html").read_text()


def test_an_unchecked_run_that_falls_silent_says_so(tiny_model, silence_pleases, tmp_path):
    options = dataclasses.replace(RECKLESS, folds=1)
    result = bpg_jax.train(tiny_model, silence_pleases, tmp_path / "out", options)
    assert (result.selected_epoch, result.verdict) == (1, "inconclusive")
    assert "now are empty, up from 0%" in str(result)
    bpg_jax.report(tmp_path / "out", tmp_path / "report.html")
    assert "Its likeliest replies broke down" in (tmp_path / "report.html").read_text()


def test_the_paper_preset_checks_nothing_and_says_so(tiny_model, rated_log, tmp_path):
    result = bpg_jax.train(tiny_model, rated_log, tmp_path, TrainOptions(preset="paper", epochs=2))
    assert (result.improved, result.verdict, result.selected_epoch) == (None, "inconclusive", 2)
    options = json.loads((tmp_path / "run.json").read_text())["options"]
    assert (options["trace"], options["lam"], options["penalty"]) == ("paper", 0.5, 0)


def test_the_gtd_critic_predicts_held_out_ratings(tiny_model, rated_log, tmp_path):
    bpg_jax.train(tiny_model, rated_log, tmp_path, TrainOptions(critic="gtd", epochs=1, rounds=0))
    [metrics] = lines(tmp_path / "metrics.jsonl")
    assert metrics["critic_error"] < 0.9 * metrics["constant_error"]


def test_logged_at_a_temperature_the_first_ratios_are_one(tiny_model, conversations, tmp_path):
    bpg_jax.sample(
        tiny_model, conversations, tmp_path / "s.jsonl", bpg_jax.Decoding(temperature=0.6)
    )
    data = rewritten(
        tmp_path / "s.jsonl",
        tmp_path / "r.jsonl",
        lambda r: r | {"label": "here" in r["completion"]},
    )
    bpg_jax.train(tiny_model, data, tmp_path / "out", dataclasses.replace(ONE_EPOCH, accumulate=0))
    [metrics] = lines(tmp_path / "out/metrics.jsonl")
    assert (metrics["ratio_mean"], metrics["ratio_max"]) == pytest.approx((1, 1), abs=1e-4)
    assert metrics["clipped_fraction"] == 0


def test_q_comes_from_the_log_then_the_behaviour_model_then_the_start(
    tiny_model, trained_model, rated_log, tmp_path
):
    rows = lines(rated_log)
    write_records(data := tmp_path / "r.jsonl", rows[:100] + [without_q(row) for row in rows[100:]])
    once = dataclasses.replace(ONE_EPOCH, accumulate=0)
    plain = bpg_jax.train(tiny_model, data, tmp_path / "a", once)
    named = bpg_jax.train(tiny_model, data, tmp_path / "b", once, behaviour_model=trained_model)
    assert plain.behaviour == {"logged": 100, "starting_model": 300}
    assert named.behaviour == {"logged": 100, "behaviour_model": 300}
    assert lines(tmp_path / "a/metrics.jsonl")[0]["ratio_max"] == pytest.approx(1, abs=1e-4)
    assert lines(tmp_path / "b/metrics.jsonl")[0]["ratio_max"] > 2


def test_only_replies_with_an_unknown_q_are_tempered_and_anchored(tiny_model, rated_log, tmp_path):
    bare = rewritten(rated_log, tmp_path / "r.jsonl", without_q)

    def differs(name, data, change, **more):
        outs = tmp_path / f"{name}-a", tmp_path / f"{name}-b"
        for out, options in zip(
            outs, (ONE_EPOCH, dataclasses.replace(ONE_EPOCH, **change)), strict=True
        ):
            bpg_jax.train(tiny_model, data, out, options, **more)
        return load_model(outs[0]).name != load_model(outs[1]).name

    both = {"ratio_power": 1, "anchor": 0}
    assert not differs("logged", rated_log, both)
    assert not differs("named", bare, both, behaviour_model=tiny_model)
    assert differs("power", bare, {"ratio_power": 1})
    assert differs("anchor", bare, {"anchor": 0})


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
    write_records(tmp_path / "r.jsonl", rows)
    bpg_jax.train(tiny_model, tmp_path / "r.jsonl", tmp_path / "out", ONE_EPOCH)
    assert all(np.isfinite(array).all() for array in weights(tmp_path / "out").values())


def test_bfloat16_keeps_float32_weights_and_compiles_one_step_a_stage(
    tiny_model, rated_log, tmp_path
):
    compiled = steps.update._cache_size()
    bpg_jax.train(
        tiny_model, rated_log, tmp_path, TrainOptions(dtype="bfloat16", epochs=3, rounds=4)
    )
    assert steps.update._cache_size() == compiled + 2
    assert {leaf.dtype.name for leaf in jax.tree.leaves(load_model(tmp_path).params)} == {"float32"}
    assert all(served(tmp_path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row | {"rating": 1}, "no signal"),
        (lambda row: row | {"rating": float("nan")}, "line 1"),
        (lambda row: row | {"conversation_id": "one"}, "--folds=1"),
        (lambda row: without_q(row) | {"completion": "soup " * 99}, "--max_reply_tokens"),
    ],
)
def test_unusable_ratings_are_refused_before_anything_is_written(
    change, message, tiny_model, rated_log, tmp_path, bpg
):
    data = rewritten(rated_log, tmp_path / "r.jsonl", change)
    status, _, errors = bpg("train", "--model", tiny_model, "--data", data, "--out", tmp_path / "o")
    assert status == 2
    assert message in errors
    assert "r.jsonl" in errors
    assert not (tmp_path / "o").exists()


def test_a_behaviour_model_needs_the_same_tokenizer(tiny_model, conversations, rated_log, tmp_path):
    bpg_jax.pretrain(
        conversations, tmp_path / "m", dataclasses.replace(TINY, steps=1, vocab_size=20)
    )
    with pytest.raises(bpg_jax.UserError, match="another tokenizer"):
        bpg_jax.train(tiny_model, rated_log, tmp_path / "out", behaviour_model=tmp_path / "m")
    assert not (tmp_path / "out").exists()


def test_other_work_is_never_overwritten(tiny_model, rated_log, trained_model, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    for out, message in [(tmp_path, "other files"), (tiny_model, "another run")]:
        with pytest.raises(bpg_jax.UserError, match=message):
            bpg_jax.train(tiny_model, rated_log, out)
    with pytest.raises(bpg_jax.UserError, match="differs in: epochs, rounds"):
        bpg_jax.train(tiny_model, rated_log, trained_model, TrainOptions(epochs=1))
    assert bpg_jax.train(
        tiny_model, rated_log, trained_model, BRIEF
    ).improved  # The same run is read back.
