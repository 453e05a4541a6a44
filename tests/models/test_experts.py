"""Tiles of tokens against a float64 loop over each token's experts."""

import jax
import numpy as np
import pytest

from bpg_jax.models.transformer.experts import Tiles

EXPERTS = 5
CHANCE = np.random.default_rng(0)
ROUTINGS = {
    "at random": np.array([CHANCE.permutation(EXPERTS)[:2] for _ in range(23)]),
    "all alike": np.tile([4, 1], (23, 1)),
    "the most padding": np.array([[0, 1]] * 17 + [[2, 3]] + [[2, 4]] * 5),
}


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("routing", ROUTINGS)
def test_outputs_and_gradients_are_those_of_each_token_s_own_experts(routing, platform):
    chosen, chance = ROUTINGS[routing], np.random.default_rng(1)
    x, weights, shares, cotangent = (
        chance.normal(size=shape) for shape in [(23, 3), (EXPERTS, 4, 3), (23, 2), (23, 4)]
    )

    def mixture(x, weights):
        tiles = Tiles.of(chosen, EXPERTS, platform)
        return tiles.mixed(tiles.times(x[tiles.tokens], weights, "float32", platform), shares)

    @jax.jit
    def with_gradients(x, weights):
        output, backward = jax.vjp(mixture, x, weights)
        return output, *backward(cotangent.astype("float32"))

    output, d_x, d_weights = np.zeros((23, 4)), np.zeros_like(x), np.zeros_like(weights)
    for (token, place), expert in np.ndenumerate(chosen):
        output[token] += shares[token, place] * weights[expert] @ x[token]
        d_x[token] += shares[token, place] * cotangent[token] @ weights[expert]
        d_weights[expert] += shares[token, place] * np.outer(cotangent[token], x[token])
    for ours, expected in zip(with_gradients(x, weights), (output, d_x, d_weights), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_work_follows_the_active_experts():
    chosen = np.array([np.random.default_rng(row).permutation(128)[:8] for row in range(2048)])
    tiles = jax.jit(Tiles.of, static_argnums=(1, 2))(chosen, 128, "cpu")
    assert tiles.used * tiles.tokens.shape[1] < 1.5 * chosen.size  # All experts would make it 16.
