import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bpg_jax.core.products import product


def rounded(x):
    return np.asarray(x).astype(jnp.bfloat16).astype(float)


@pytest.mark.parametrize("rows", [1, 7, 130])
def test_bfloat16_rounds_every_operand_forward_and_backward_and_no_result(rows):
    chance = np.random.default_rng(rows)
    x, weight, cotangent = (
        chance.normal(size=shape).astype(np.float32)
        for shape in ((2, rows, 48), (48, 33), (2, rows, 33))
    )
    y, pull = jax.vjp(lambda a, b: product("...i,io->...o", a, b, "bfloat16"), x, weight)
    d_x, d_weight = jax.jit(pull)(cotangent)
    x, weight, cotangent = map(rounded, (x, weight, cotangent))
    np.testing.assert_allclose(y, x @ weight, atol=1e-4)
    np.testing.assert_allclose(d_x, cotangent @ weight.T, atol=1e-4)
    np.testing.assert_allclose(d_weight, x.reshape(-1, 48).T @ cotangent.reshape(-1, 33), atol=1e-4)
