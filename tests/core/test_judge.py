import numpy as np
import pytest
from scipy import optimize

from bpg_jax.core import judge


def radial(a, b):
    return np.exp(-((a[:, None] - b) ** 2).sum(axis=2) / 2)


@pytest.mark.parametrize("seed", range(3))
def test_with_every_reply_an_anchor_it_is_the_exact_gaussian_process(seed, float64, either_way):
    chance = np.random.default_rng(seed)
    x, new, y = chance.normal(size=(12, 4)), chance.normal(size=(5, 4)), chance.normal(size=12)
    noise, among, cross = chance.uniform(0.1, 1, 12), radial(x, x), radial(new, x)
    fitted = judge.posterior(among, judge.rating_sums(among, y, 1 / noise))
    inverse = np.linalg.inv(among + np.diag(noise))
    np.testing.assert_allclose(cross @ fitted.dual, cross @ inverse @ y, atol=1e-10)
    expected = [1 - k @ inverse @ k for k in cross]
    np.testing.assert_allclose(judge.variances(fitted, cross, np.ones(5)), expected, atol=1e-10)


def test_anchors_that_span_the_features_give_ridge_regression_on_every_row(float64, either_way):
    chance = np.random.default_rng(0)
    x, y, anchors = (
        chance.normal(size=(200, 3)),
        chance.normal(size=200),
        chance.normal(size=(3, 3)),
    )
    halves = [
        judge.rating_sums(x[s] @ anchors.T, y[s], np.full(100, 2.0)) for s in np.s_[:100, 100:]
    ]
    sums = judge.Sums(*(a + b for a, b in zip(*halves, strict=True)))
    ridge = np.linalg.solve(x.T @ x + 0.5 * np.eye(3), x.T @ y)
    np.testing.assert_allclose(judge.dual_weights(anchors @ anchors.T, sums) @ anchors, ridge)


def test_the_fixed_point_is_the_marginal_likelihood_s_maximum(float64):
    chance = np.random.default_rng(0)
    parts = chance.normal(size=(2, 80, 6))
    kernels, noises = parts @ parts.swapaxes(1, 2) / 6, 1 / chance.integers(1, 5, (1, 80))
    y = (parts[0] + 0.5 * parts[1]) @ chance.normal(size=6) + chance.normal(size=80) * noises[
        0
    ] ** 0.5

    def surprise(logs):
        a, b, c = np.exp(logs)
        covariance = a * kernels[0] + b * kernels[1] + np.diag(c * noises[0] + 0.02)
        return np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)

    best = np.exp(optimize.minimize(surprise, np.zeros(3)).x)
    found = judge.fit_variances(kernels, noises, y, floor=0.02, rounds=50)
    np.testing.assert_allclose(np.concatenate(found), best, rtol=1e-3)


def test_a_kernel_that_is_all_zero_does_no_harm(float64):
    y = np.random.default_rng(0).normal(size=20)
    found = judge.fit_variances(np.zeros((1, 20, 20)), np.ones((1, 20)), y, floor=0.0, rounds=5)
    np.testing.assert_allclose(np.concatenate(found), [0, np.mean(y**2)])
