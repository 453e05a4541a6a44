import numpy as np
import pytest

from bpg_jax import TrainOptions, UserError
from bpg_jax.data.grouping import assign_folds
from bpg_jax.training.held_out import held_out_gain, prompt_effects
from bpg_jax.training.loop import Check, State
from bpg_jax.training.recipe import Recipe


def test_folds_keep_conversations_whole_and_are_even():
    conversations = np.random.default_rng(0).integers(90, size=1000)
    folds = assign_folds(conversations, 3, seed=1)
    assert len(set(zip(conversations, folds, strict=True))) == 90
    assert [len(set(conversations[folds == k])) for k in range(3)] == [30, 30, 30]


def test_the_error_of_the_held_out_score_matches_its_spread_on_noise():
    chance, rows = np.random.default_rng(0), np.arange(200)
    draws = [held_out_gain(*chance.normal(size=(2, 200)), rows // 2, rows // 4) for _ in range(500)]
    scores = [gain / error for gain, error in draws]
    assert (np.mean(scores), np.std(scores)) == pytest.approx((0, 1), abs=0.12)


@pytest.mark.parametrize(
    ("checks", "kept", "stopped_after"),
    [
        ([(1, True), (3, True), (2, True)], 2, None),
        ([(1, True), (3, False), (2, True)], 3, None),
        ([(1, True), (1.1, True), (1.25, True)], 3, None),
        ([(1, True), (1.1, True)], 1, None),
        ([(1, False), (2, False)], None, None),
        ([(2, True), (2, True), (1, True), (2, True), (9, True)], 1, 4),
    ],
)
def test_the_best_fit_weights_are_kept_until_nothing_gains(checks, kept, stopped_after):
    state = State(None, None, None, None)
    for step, (score, is_fit) in enumerate(checks, 1):
        state.average, state.step = step, step
        state.history.append({"step": step})
        state.select(Check(score, is_fit, {}, margin=0.2), patience=3)
        if state.stopped_by:
            break
    assert (state.kept, state.best and state.best["step"]) == (kept, kept)
    assert (state.step if state.stopped_by else None) == stopped_after


def test_a_prompt_s_effect_ignores_the_reply_s_own_rating():
    prompts = np.repeat(np.arange(500), 4)
    chance = np.random.default_rng(0)
    easiness, quality = chance.normal(size=500)[prompts], chance.normal(size=2000)
    effects = prompt_effects(easiness + quality, prompts)
    assert np.corrcoef(effects, easiness)[0, 1] == pytest.approx(0.75**0.5, abs=0.03)
    assert abs(np.corrcoef(effects, quality)[0, 1]) < 0.07


@pytest.mark.parametrize("course", [{}, {"rounds": 0}, {"preset": "paper"}, {"method": "topr"}])
def test_giving_every_default_changes_nothing(course):
    recipe = Recipe.of(TrainOptions(**course))
    spelled_out = Recipe.of(TrainOptions(**vars(recipe)))
    assert (spelled_out, spelled_out.changes) == (recipe, course)


@pytest.mark.parametrize(
    "flags",
    [
        {"anchor": 0.5},
        {"folds": 5},
        {"rounds": 3, "folds": 1},
        {"critic": "group", "rounds": 0},
        {"lam": 0.5, "critic": "group"},
        {"clip": 3.0, "method": "rwr"},
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(flags):
    with pytest.raises(UserError, match=f"^--{next(iter(flags))}"):
        Recipe.of(TrainOptions(**flags))
