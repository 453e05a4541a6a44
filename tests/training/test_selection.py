import numpy as np
import pytest

from bpg_jax.data.grouping import assign_folds
from bpg_jax.data.records import Message, Record
from bpg_jax.training import selection
from bpg_jax.training.recipe import SelectionRecipe
from bpg_jax.training.rewards import prompt_effects, rewards_of


def test_folds_keep_conversations_whole_and_are_even():
    conversations = np.random.default_rng(0).integers(90, size=1000)
    folds = assign_folds(conversations, 3, seed=1)
    assert len(set(zip(conversations, folds, strict=True))) == 90
    assert [len(set(conversations[folds == k])) for k in range(3)] == [30, 30, 30]


def test_the_error_matches_the_spread_of_a_cross_validated_score_on_noise():
    """Each fold's preferences are fitted to the other folds' ratings, which are pure noise."""
    chance, folds, scores = np.random.default_rng(0), np.arange(300) % 3, []
    for _ in range(400):
        features, rewards = chance.normal(size=(300, 40)), chance.uniform(size=300)
        fits = np.array([(rewards - 0.5)[folds != k] @ features[folds != k] for k in range(3)])
        log_ratios = 0.02 * (features * fits[folds]).sum(axis=1)
        gain = selection.held_out_gain(
            log_ratios, rewards, selection.Split(folds, *np.tile(np.arange(300), (2, 1)))
        )
        scores.append(gain.value / gain.error)
    assert np.mean(scores) == pytest.approx(0, abs=0.15)
    assert np.std(scores) == pytest.approx(1, abs=0.15)


def test_the_best_clear_epoch_is_chosen_or_none():
    def best(history, **more):
        return selection.best_epoch(history, SelectionRecipe(), **more)

    def history(*pairs):
        return [
            {"held_out_gain": gain, "held_out_z": z, "held_out_error": gain / z}
            for gain, z in pairs
        ]

    assert best(history((0.1, 4), (0.2, 3), (0.3, 1))) == 1
    assert best(history((0.1, 4), (0.11, 4))) == 0
    assert best(history((0.1, 1), (-0.2, -4))) is None
    a_little, clearly = history((0.4, 4), (0.5, 5)), history((0.4, 4), (0.5, 5), (0.6, 6))
    assert best(a_little) == 1
    assert best(a_little, sharpened_first=True) == 0
    assert best(clearly, sharpened_first=True) == 2
    clearly[2]["broke_down"] = 1
    assert best(clearly) == 1


def test_a_prompt_s_effect_ignores_the_reply_s_own_rating():
    prompts = np.repeat(np.arange(500), 4)
    chance = np.random.default_rng(0)
    easiness, quality = chance.normal(size=500)[prompts], chance.normal(size=2000)
    effects = prompt_effects(easiness + quality, prompts)
    assert np.corrcoef(effects, easiness)[0, 1] == pytest.approx(0.75**0.5, abs=0.03)
    assert abs(np.corrcoef(effects, quality)[0, 1]) < 0.07


def test_centring_removes_a_rater_s_leniency():
    records = [
        Record(prompt=(Message("user", f"{n}"),), ratings=(n % 2 + bonus,), raters=(name,))
        for name, bonus in (("harsh", 0), ("kind", 3))
        for n in range(200)
    ]
    for centre, gap in ((False, 0.75), (True, 0.07)):
        rewards = rewards_of(records, centre_raters=centre, centre_prompts=False)
        assert rewards[200:].mean() - rewards[:200].mean() == pytest.approx(gap, abs=0.01)
