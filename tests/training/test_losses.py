import jax
import numpy as np
import pytest

from bpg_jax.training.losses import LossSettings, Objective, Targets, batch_loss


def test_the_gradient_with_tempered_ratios_and_an_anchor_matches_a_plain_loop():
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
            expected[row, t] = -weight / length / 0.2 - anchors[row] / 4
            target = values[row, t] + weight

    targets = Targets(rewards, np.ones(3), anchors, powers, *[None] * 3)
    gradient = jax.grad(
        lambda x: batch_loss(
            Objective("bpg_over_length"), settings, targets, x * mask, behaviour, values, mask
        )
    )(logprobs)
    assert np.asarray(gradient) == pytest.approx(expected, abs=1e-5)
