import jax
import numpy as np
import pytest

from bpg_jax import TrainOptions, token_logprobs
from bpg_jax.training.losses import LossSettings, Objective, Targets, batch_loss
from bpg_jax.training.recipe import Recipe
from tests.core.reference import Tree


@pytest.mark.parametrize("loss", ["bpg", "bpg_over_length"])
def test_the_gradient_with_tempered_ratios_and_an_anchor_matches_a_plain_loop(loss):
    chance, lengths = np.random.default_rng(0), [5, 2, 3]
    logprobs, behaviour = -chance.exponential(size=(2, 3, 5))
    values, rewards = chance.uniform(size=(3, 5)), chance.uniform(size=3)
    mask = np.arange(5) < np.array(lengths)[:, None]
    powers, anchors = np.array([1, 0.1, 0]), np.array([0, 0.25, 0])
    settings = LossSettings(mean_reward=0.5, reward_deviation=0.2, mean_length=4, lam=1, clip=1)

    expected = np.zeros((3, 5))
    for row, length in enumerate(lengths):
        target = rewards[row]
        for t in reversed(range(length)):
            ratio = min(1, np.exp(logprobs[row, t] - behaviour[row, t]) ** powers[row])
            weight = ratio * (target - values[row, t])
            expected[row, t] = -weight / (4 if loss == "bpg" else length) / 0.2 - anchors[row] / 4
            target = values[row, t] + weight

    targets = Targets(rewards, np.ones(3), anchors, powers, *[None] * 3)
    gradient = jax.grad(
        lambda x: batch_loss(Objective(loss), settings, targets, x * mask, behaviour, values, mask)
    )(logprobs)
    assert np.asarray(gradient) == pytest.approx(expected, abs=1e-5)


def expected_gradient(tree, recipe):
    """Of the batch loss that `recipe` trains with, over every reply that π could write."""
    rows, values = len(tree.replies), np.random.default_rng(0).uniform(size=len(tree.states))
    targets = Targets(tree.rewards, tree.chances, np.zeros(rows), np.ones(rows), *[None] * 3)
    settings = LossSettings(lam=recipe.lam, clip=recipe.clip)
    objective, behaviour = Objective(recipe.loss, recipe.trace), np.log(tree.along(tree.q))

    def loss(logits):
        logprobs = jax.vmap(token_logprobs)(logits[tree.visited], tree.tokens, tree.mask)
        parts = logprobs, behaviour * tree.mask, values[tree.visited], tree.mask
        return batch_loss(objective, settings, targets, *parts)

    return -jax.grad(loss)(jax.numpy.asarray(tree.logits))


@pytest.mark.parametrize("seed", range(3))
def test_on_its_own_replies_the_default_follows_the_true_gradient_whatever_the_critic(seed):
    tree = Tree(seed)
    tree.q = tree.pi
    tree.chances = np.where(tree.mask, tree.along(tree.q), 1).prod(axis=1)
    with jax.enable_x64():
        default = expected_gradient(tree, Recipe.of(TrainOptions()))
        divided = expected_gradient(tree, Recipe.of(TrainOptions(divide_by_length=True)))
    true = tree.gradient()
    np.testing.assert_allclose(default, true, atol=1e-14)
    assert np.vdot(divided, true) < 0.995 * np.linalg.norm(divided) * np.linalg.norm(true)


def test_only_the_paper_divides_by_length():
    presets = [Recipe.of(TrainOptions(preset=name)).loss for name in ("default", "paper")]
    assert presets == ["bpg", "bpg_over_length"]
