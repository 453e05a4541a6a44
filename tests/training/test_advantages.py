"""The one loss, under each way of making advantages, against plain loops and enumeration."""

import jax
import numpy as np
import pytest

from bpg_jax import TrainOptions, token_logprobs
from bpg_jax.training.advantages import Rewarded, Settings, relative
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.steps import Method, Targets, batch_loss
from tests.core.reference import Tree

LENGTHS = np.array([5, 2, 3, 4])
SETTINGS = Settings(mean_length=4, lam=1, clip=1, mean_reward=0.5, reward_deviation=0.2)


def plain_advantages(name, logprobs, behaviour, reward, values):
    ratios = np.minimum(1, np.exp(logprobs - behaviour))
    if name == "group":
        return ratios * reward
    if name == "filtered":
        return np.full(len(ratios), float(reward > 0))
    if name == "rwr":
        return np.full(len(ratios), np.exp(reward))
    if name == "topr":
        taper = 1 if reward > 0 else min(1, np.exp(logprobs.sum() - behaviour.sum()))
        return np.full(len(ratios), taper * reward)
    target, found = 0.5 + 0.2 * reward, np.zeros(len(ratios))
    for t in reversed(range(len(ratios))):
        found[t] = ratios[t] * (target - values[t])
        target = values[t] + found[t]
    return found / 0.2


@pytest.mark.parametrize(
    ("name", "divide"),
    [(name, False) for name in ("group", "returns", "filtered", "rwr", "topr")]
    + [("returns", True)],
)
def test_the_gradient_matches_a_plain_loop(name, divide):
    """The second row is imitated as well, and the last has no reward."""
    chance, mask = np.random.default_rng(0), np.arange(5) < LENGTHS[:, None]
    logprobs, behaviour = -chance.exponential(size=(2, 4, 5)) * mask
    values, rewards = chance.uniform(size=(4, 5)), np.array([1.5, -0.5, -1, 0])
    rewarded, imitation = np.array([1, 1, 1, 0]), np.array([0, 0.25, 0, 2])

    expected = np.zeros((4, 5))
    for row, n in enumerate(LENGTHS):
        parts = logprobs[row, :n], behaviour[row, :n], rewards[row], values[row, :n]
        earned = rewarded[row] * plain_advantages(name, *parts) * (4 / n if divide else 1)
        expected[row, :n] = -0.5 * (earned + imitation[row]) / 4

    targets = Targets(None, rewarded, rewards, imitation, np.zeros(4), None, None, np.full(4, 0.5))
    method = Method(name, divide_by_length=divide)
    gradient = jax.grad(
        lambda x: batch_loss(
            method, SETTINGS, targets, Rewarded(x, behaviour, rewards, values, mask)
        )
    )(logprobs)
    assert np.asarray(gradient) == pytest.approx(expected, abs=1e-5)


def test_a_kept_reply_is_pulled_back_only_where_it_has_become_less_likely():
    """The gradient is that of π/q - 1 - log π/q where π < q, and 0 elsewhere."""
    chance, mask = np.random.default_rng(0), np.arange(5) < LENGTHS[:, None]
    logprobs, behaviour = -chance.exponential(size=(2, 4, 5))
    logprobs[0] = behaviour[0]
    zeros, keeping = np.zeros(4), np.array([2, 2, 0.5, 0])
    targets = Targets(None, zeros, zeros, zeros, keeping, None, None, np.ones(4))

    def loss(x):
        replies = Rewarded(x, behaviour, zeros, np.zeros((4, 5)), mask)
        return batch_loss(Method("group"), SETTINGS, targets, replies)

    def distance(x):
        drop = np.minimum(x - behaviour, 0)
        return keeping[:, None] * mask * (np.exp(drop) - 1 - drop) / SETTINGS.mean_length

    expected = (distance(logprobs + 1e-6) - distance(logprobs - 1e-6)) / 2e-6
    assert np.asarray(jax.grad(loss)(logprobs)) == pytest.approx(expected, abs=1e-5)


def expected_gradient(tree, **flags):
    """Of the loss that these flags train with, over every reply that π could write."""
    recipe, rows = Recipe.of(TrainOptions(**flags)), len(tree.replies)
    values = np.random.default_rng(0).uniform(size=len(tree.states))[tree.visited]
    targets = Targets(None, np.ones(rows), None, *np.zeros((2, rows)), None, None, tree.chances)
    settings = Settings(1, recipe.lam, recipe.clip, mean_reward=0.3, reward_deviation=1)
    behaviour = np.log(tree.along(tree.q)) * tree.mask

    def loss(logits):
        logprobs = jax.vmap(token_logprobs)(logits[tree.visited], tree.tokens, tree.mask)
        replies = Rewarded(logprobs, behaviour, tree.rewards - 0.3, values, tree.mask)
        return batch_loss(recipe.compiled, settings, targets, replies)

    return -jax.grad(loss)(jax.numpy.asarray(tree.logits))


@pytest.mark.parametrize("seed", range(2))
def test_on_its_own_replies_it_follows_the_true_gradient_whatever_the_baseline(seed):
    tree = Tree(seed)
    tree.q = tree.pi
    tree.chances = np.where(tree.mask, tree.along(tree.q), 1).prod(axis=1)
    true = tree.gradient()
    with jax.enable_x64():
        for flags in ({}, {"critic": "gtd"}, {"rounds": 0}):
            np.testing.assert_allclose(expected_gradient(tree, **flags), true, atol=1e-14)
        divided = expected_gradient(tree, rounds=0, divide_by_length=True)
    assert np.vdot(divided, true) < 0.995 * np.linalg.norm(divided) * np.linalg.norm(true)


def test_relative_rewards_ignore_the_unit_and_what_a_prompt_s_replies_share():
    rewards, groups = np.random.default_rng(0).uniform(size=200), np.arange(200) // 4
    found = relative(rewards, groups)
    np.testing.assert_allclose(relative(9 * rewards + groups, groups), found)
    np.testing.assert_allclose(found.reshape(-1, 4).sum(axis=1), 0, atol=1e-12)
    assert found.std() == pytest.approx(1)
    np.testing.assert_array_equal(relative(np.ones(8), groups[:8]), 0)
    unknown = relative(np.array([1, np.nan, 3, np.nan]), np.array([0, 0, 0, 1]))
    np.testing.assert_allclose(unknown, [-(2**0.5), 0, 2**0.5, 0])
