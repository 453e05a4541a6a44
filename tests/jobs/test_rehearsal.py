"""The default `train`: which evidence leads where, and what holds rehearsal back."""

import dataclasses
import json

import numpy as np
import pytest

import bpg_jax
from bpg_jax import TrainOptions
from bpg_jax.data.reading import read_rated
from bpg_jax.data.writing import write_records
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.models.folder import load_model
from bpg_jax.training.pipeline import improve
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rounds import rewards_among_siblings
from tests.conftest import BOTH, BRIEF, DISHES
from tests.jobs.test_train import rewritten, served, without_q
from tests.support import lines, weights


def improved(model, data, options=BRIEF, **rehearsal):
    start, recipe = load_model(model), Recipe.of(options)
    rules = dataclasses.replace(recipe.rehearsal, **rehearsal)
    recipe = dataclasses.replace(recipe, rehearsal=rules)
    return start, improve(start, encode_for(start, read_rated(data)), recipe, cache_gb=1)


def test_with_logged_probabilities_it_learns_from_both(stubborn, tmp_path):
    result = bpg_jax.train(*stubborn, tmp_path, BOTH)
    assert (result.learned_from, result.verdict) == (["log", "rehearsal"], "inconclusive")
    assert all(served(tmp_path))
    history = lines(tmp_path / "metrics.jsonl")
    assert [row["epoch"] for row in history] == list(range(1, len(history) + 1))
    assert history[result.selected_epoch - 1]["round"] == result.rehearsal.kept_round


def test_rehearsal_that_adds_nothing_leaves_the_log_s_result(trained_model, trained_on_log):
    result = json.loads((trained_model / "run.json").read_text())["result"]
    assert (result["learned_from"], result["verdict"]) == (["log"], "better")
    assert (result["rehearsal"]["kept_round"], result["rehearsal"]["stopped_by"]) == (0, "no gain")
    np.testing.assert_equal(weights(trained_model), weights(trained_on_log))


def test_without_them_it_rehearses_and_gives_a_forecast_but_no_verdict(
    tiny_model, bare_log, rehearsed_model
):
    result = bpg_jax.train(tiny_model, bare_log, rehearsed_model, BRIEF)
    assert (result.learned_from, result.improved) == (["rehearsal"], True)
    assert result.verdict == "inconclusive"
    assert "a forecast, not a verdict" in str(result)
    assert all(served(rehearsed_model))
    # Being served is rated 1.8 and being refused 0.2, and nearly every greedy reply has changed.
    assert result.rehearsal.expected_gain == pytest.approx(1.6, abs=0.4)
    before, after = weights(tiny_model), weights(rehearsed_model)
    moved = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    trainable = {name for name in before if name.startswith(("decoder_top", "output"))}
    assert moved == trainable - {"output/log_scale"}


def test_rehearsal_knows_q_exactly(tiny_model, bare_log):
    """With one update a round, the policy that is trained is the one that wrote the replies."""
    _, outcome = improved(tiny_model, bare_log, TrainOptions(rounds=2, batch_size=512))
    for row in outcome.rehearsed.history:
        assert (row["ratio_mean"], row["ratio_max"]) == pytest.approx((1, 1), abs=1e-4)
    first, second = (row["distance"] for row in outcome.rehearsed.history)
    assert abs(first) < 1e-5 < abs(second)


def test_it_rehearses_on_the_prompts_that_it_is_given(tiny_model, bare_log, tmp_path, bpg):
    prompts, out = tmp_path / "prompts.jsonl", tmp_path / "out"
    asked = [f"table {number} table wants {dish}" for number in range(5) for dish in DISHES]
    write_records(prompts, [{"messages": [{"role": "user", "content": text}]} for text in asked])
    flags = [f"--model={tiny_model}", f"--data={bare_log}", f"--out={out}", f"--prompts={prompts}"]
    assert "for rehearsal" in bpg("train", *flags, "--folds=1")[2]
    assert not out.exists()
    assert json.loads(bpg("train", *flags, "--rounds=6", "--json")[1])["rehearsal"]["kept_round"]
    examples = json.loads((out / "review.json").read_text())["examples"]
    assert examples
    assert {example["prompt"][0][1] for example in examples} <= set(asked)
    write_records(prompts, lines(prompts)[1:])
    assert "differs in: prompts" in bpg("train", *flags, "--rounds=6")[2]


def test_a_stock_reply_is_not_kept(tiny_model, rated_log, tmp_path):
    """The rater wants soup, whatever was ordered."""
    data = rewritten(
        rated_log,
        tmp_path / "r.jsonl",
        lambda row: without_q(row) | {"rating": int("soup" in row["completion"])},
    )
    options = TrainOptions(rounds=12, learning_rate=0.01, bias_learning_rate=4, penalty=0)
    _, outcome = improved(tiny_model, data, options)
    last = outcome.rehearsed.history[-1]
    assert (last["broke_down"], last["kept"], outcome.rehearsed.stopped_by) == (1, 0, "breakdown")
    assert last["judge_gain"] > 2 * last["judge_error"] > 0  # The judge alone would keep it.
    assert len({reply.text for reply in outcome.replies}) >= 5


def test_it_stops_at_the_distance_that_the_judge_has_earned(tiny_model, bare_log):
    start, outcome = improved(tiny_model, bare_log, TrainOptions(rounds=12), most_distance=1e-4)
    assert (outcome.rehearsed.stopped_by, len(outcome.rehearsed.history)) == ("distance", 1)
    assert outcome.model is start


def test_a_gain_that_the_judge_doubts_is_not_kept(tiny_model, bare_log):
    start, outcome = improved(tiny_model, bare_log, caution=1000.0)
    assert (outcome.rehearsed.stopped_by, len(outcome.rehearsed.history)) == ("no gain", 3)
    assert outcome.model is start


def test_the_penalty_and_unrated_replies_hold_it_near_the_start(
    tiny_model, bare_log, conversations, tmp_path
):
    def distance(name, options, **more):
        bpg_jax.train(tiny_model, bare_log, tmp_path / name, options, **more)
        return lines(tmp_path / name / "metrics.jsonl")[2]["distance"]

    free = distance("free", TrainOptions(rounds=12))
    assert distance("penalised", TrainOptions(rounds=12, penalty=300)) < free / 3
    assert (
        distance("mixed", TrainOptions(rounds=12, ml_weight=30), ml_data=conversations) < free / 3
    )


def test_flags_about_a_guessed_q_still_train_on_the_log(tiny_model, bare_log):
    _, outcome = improved(tiny_model, bare_log, TrainOptions(rounds=1, epochs=2, anchor=0.5))
    assert len(outcome.from_log.history) == 2


@pytest.mark.parametrize(
    "flags", [{"rounds": 0}, {"folds": 1}, {"preset": "paper", "folds": 3}, {"method": "topr"}]
)
def test_these_flags_mean_no_judge(flags, tiny_model, rated_log):
    _, outcome = improved(tiny_model, rated_log, TrainOptions(epochs=1, **flags))
    assert (outcome.judge, outcome.rehearsed, len(outcome.from_log.history)) == (None, None, 1)


def test_a_run_keeps_the_constants_that_it_began_with():
    recipe = Recipe.of(TrainOptions())
    begun = json.loads(json.dumps(recipe.as_json()))
    assert Recipe.of(TrainOptions(), begun) == recipe
    begun["recipe"]["rehearsal"]["small"]["rounds"] = 7
    assert Recipe.of(TrainOptions(), begun).rehearsal_size(is_large=False).rounds == 7


def test_rewards_ignore_what_replies_to_one_prompt_share():
    scores = np.random.default_rng(0).uniform(size=(50, 4))
    rewards = rewards_among_siblings(scores)
    np.testing.assert_allclose(rewards_among_siblings(9 * scores + np.arange(50)[:, None]), rewards)
    np.testing.assert_allclose(rewards.mean(axis=1), 0.5)
    np.testing.assert_array_equal(rewards.argsort(axis=1), scores.argsort(axis=1))
    np.testing.assert_array_equal(rewards_among_siblings(np.ones((2, 4))), 0.5)


def test_the_best_replies_from_elsewhere_are_learned_though_the_bot_never_draws_them(tiny_model):
    said = {"today your {} is here": 2, "here is your {}": 1, "no {} today": 0}
    rows = [
        {"prompt": f"table {table} wants {dish}", "completion": form.format(dish), "rating": rating}
        for table in range(20)
        for dish in DISHES
        for form, rating in said.items()
    ]

    def logprob_of_the_best(best_share):
        small = dataclasses.replace(Recipe.of(BRIEF).rehearsal.small, best_share=best_share)
        start, outcome = improved(tiny_model, rows, small=small)
        best = encode_for(start, read_rated(rows[::3]))
        return np.mean([row.sum() for row in score_examples(outcome.model, best)])

    assert logprob_of_the_best(0.25) > logprob_of_the_best(0) + 5
