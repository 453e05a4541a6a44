import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bpg_jax
from tests.core.reference import Tree


def expected_update(tree, values, lam, trace):
    """The mean over all of q's replies of BPG's update, without its 1/T."""
    loss = jax.vmap(functools.partial(bpg_jax.bpg_loss, lam=lam, clip=np.inf, trace=trace))

    def total(logits):
        logprobs = jax.vmap(bpg_jax.token_logprobs)(logits[tree.visited], tree.tokens, tree.mask)
        behaviour = np.log(tree.along(tree.q))
        each = loss(logprobs, behaviour, tree.rewards, values[tree.visited], tree.mask)
        return -(tree.chances * tree.mask.sum(axis=1) * each).sum()

    return jax.grad(total)(jnp.asarray(tree.logits))


@pytest.mark.parametrize("lam", [0.0, 0.5, 1.0])
def test_with_true_values_the_update_is_the_gradient(lam, float64, either_way):
    tree = Tree(0)
    actual = expected_update(tree, tree.values(tree.pi), lam, "paper")
    np.testing.assert_allclose(actual, tree.gradient(), atol=1e-14)


def test_only_at_lambda_one_do_wrong_values_leave_it_unbiased(float64, either_way):
    tree = Tree(1)
    values = np.random.default_rng(0).uniform(size=len(tree.states))
    np.testing.assert_allclose(
        expected_update(tree, values, 1.0, "paper"), tree.gradient(), atol=1e-14
    )
    assert np.abs(expected_update(tree, values, 0.5, "paper") - tree.gradient()).max() > 1e-3


@pytest.mark.parametrize("trace", ["paper", "truncated"])
def test_on_policy_at_lambda_one_it_is_reinforce(trace, float64, either_way):
    logprobs, values = np.log([0.5, 0.1, 0.9]), np.array([0.2, 0.6, 0.4])
    gradient = jax.grad(bpg_jax.bpg_loss)(
        logprobs, logprobs, 0.7, values, np.ones(3, bool), lam=1.0, clip=5.0, trace=trace
    )
    np.testing.assert_allclose(gradient, -(0.7 - values) / 3, atol=1e-15)


@pytest.mark.parametrize("junk", [np.nan, -np.inf, -9999.0])
@pytest.mark.parametrize("trace", ["paper", "truncated"])
def test_padding_reaches_neither_loss_nor_gradient(junk, trace, either_way):
    def run(fill):
        logprobs, behaviour, values = (
            np.array([*row, fill, fill])
            for row in ([-1, -200, -0.1], [-2, 0, -200], [0.2, 0.5, 0.4])
        )
        return jax.value_and_grad(bpg_jax.bpg_loss)(
            logprobs, behaviour, 1.0, values, np.arange(5) < 3, lam=0.5, clip=5.0, trace=trace
        )

    (loss, gradient), (clean_loss, clean_gradient) = run(junk), run(0.0)
    assert np.isfinite([loss, *gradient]).all()
    assert loss == clean_loss
    np.testing.assert_array_equal(gradient, clean_gradient)
