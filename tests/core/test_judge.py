import numpy as np
import pytest
from scipy import optimize

from bpg_jax.core import judge


def radial(a, b):
    return np.exp(-((a[:, None] - b) ** 2).sum(axis=2) / 2)


@pytest.mark.parametrize("seed", range(3))
def test_with_every_reply_an_anchor_it_is_the_exact_gaussian_process(seed):
    chance = np.random.default_rng(seed)
    x, new, y = chance.normal(size=(12, 4)), chance.normal(size=(5, 4)), chance.normal(size=12)
    noise, among, cross = chance.uniform(0.1, 1, 12), radial(x, x), radial(new, x)
    fitted = judge.posterior(among, judge.rating_sums(among, y, 1 / noise))
    inverse = np.linalg.inv(among + np.diag(noise))
    np.testing.assert_allclose(cross @ fitted.dual, cross @ inverse @ y, atol=1e-10)
    expected = [1 - k @ inverse @ k for k in cross]
    np.testing.assert_allclose(judge.variances(fitted, cross, np.ones(5)), expected, atol=1e-10)


def test_anchors_that_span_the_features_give_ridge_regression_on_every_row():
    chance = np.random.default_rng(0)
    x, y, anchors = (
        chance.normal(size=(200, 3)),
        chance.normal(size=200),
        chance.normal(size=(3, 3)),
    )
    halves = [
        judge.rating_sums(x[s] @ anchors.T, y[s], np.full(100, 2.0)) for s in np.s_[:100, 100:]
    ]
    sums = judge.Sums.plus(*halves)
    ridge = np.linalg.solve(x.T @ x + 0.5 * np.eye(3), x.T @ y)
    np.testing.assert_allclose(judge.dual_weights(anchors @ anchors.T, sums) @ anchors, ridge)


@pytest.mark.parametrize("strength", [0, 2])
def test_the_fixed_point_is_the_posterior_s_maximum(strength):
    chance = np.random.default_rng(0)
    parts, scales = chance.normal(size=(2, 80, 6)), np.arange(80) % 2
    kernels, noises = parts @ parts.swapaxes(1, 2) / 6, 1 / chance.integers(1, 5, (1, 80))
    worth = (parts[0] + 0.5 * parts[1]) @ chance.normal(size=6)
    y = worth * (1 - 0.6 * scales) + chance.normal(size=80) * noises[0] ** 0.5
    first = np.array([0.2, 0.3, 0.5, 1])

    def surprise(logs):
        a, b, c, square = np.exp(logs)
        slopes = np.where(scales, square**0.5, 1)
        signal = np.outer(slopes, slopes) * (0.1 + a * kernels[0] + b * kernels[1])
        covariance = signal + np.diag(c * noises[0] + 0.02)
        from_prior = strength * (logs + first / np.exp(logs)).sum()
        return np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y) + from_prior

    best = np.exp(optimize.minimize(surprise, np.zeros(4)).x)
    prior = judge.Variances(first[:2], first[2:3], np.ones(2))
    found = judge.fit_variances(
        kernels,
        noises,
        y,
        scales=scales,
        fixed=0.1,
        prior=prior,
        strength=strength,
        floor=0.02,
        steps=80,
    )
    np.testing.assert_allclose([*found.kernels, *found.noises, found.slopes[1] ** 2], best, 2e-3)
