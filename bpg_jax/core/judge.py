"""The judge's mathematics: a Gaussian process on ratings, given its kernel's values.

Ratings are f(reply) plus noise, and f has a weighted sum of kernels as its covariance. f is
represented by M anchor replies (the projected process of Rasmussen and Williams, 2006, §8.3.4).
That is exact where every rated reply is an anchor. Past that, the ratings enter as running sums, so
time is linear in their number and memory constant. Use float64: the sums are ill-conditioned.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from jax.typing import ArrayLike


class Sums(NamedTuple):
    """What some ratings say about f. The sums of two sets of ratings add."""

    gram: Array  # [M, M], Σ k kᵀ / noise
    moment: Array  # [M], Σ k y / noise


class Posterior(NamedTuple):
    """Given a reply's kernel k to the anchors, f has mean k·dual, variance k₀ - kᵀ explained k."""

    dual: Array  # [M]
    explained: Array  # [M, M]


@functools.partial(jax.jit, static_argnames="rounds")
def fit_variances(
    kernels: Array, noises: Array, targets: Array, *, floor: ArrayLike, rounds: int
) -> tuple[Array, Array]:
    """The weights of kernels [K, n, n] and of diagonal noises [J, n] that make `targets` likeliest.

    With C the weighted sum plus `floor` I, and α = C⁻¹ y, MacKay's fixed point (1992) is

        w_k ← w_k (αᵀ K_k α) / tr(C⁻¹ K_k)

    The ratio is 1 where the marginal likelihood's gradient in w_k is 0.
    """
    chex.assert_shape(kernels, (None, len(targets), len(targets)))
    chex.assert_shape(noises, (None, len(targets)))

    def improve(_: Array, weights: tuple[Array, Array]) -> tuple[Array, Array]:
        of_kernels, of_noises = weights
        inverse = _inverse(
            jnp.tensordot(of_kernels, kernels, 1) + jnp.diag(of_noises @ noises + floor)
        )
        alpha = inverse @ targets
        traces = kernels.reshape(len(kernels), -1) @ inverse.ravel()
        fitted = jnp.maximum(kernels @ alpha @ alpha, 0) / jnp.maximum(traces, 1e-12)
        return of_kernels * fitted, of_noises * (noises @ alpha**2) / (noises @ inverse.diagonal())

    halves = (jnp.full(len(x), 0.5 / len(x), targets.dtype) for x in (kernels, noises))
    return jax.lax.fori_loop(0, rounds, improve, tuple(halves))


@jax.jit
def rating_sums(to_anchors: Array, targets: Array, precisions: Array) -> Sums:
    """`to_anchors` is [n, M]. A row whose precision is 0 counts for nothing."""
    chex.assert_equal_shape_prefix([to_anchors, targets, precisions], 1)
    weighted = to_anchors * precisions[:, None]
    return Sums(weighted.T @ to_anchors, targets @ weighted)


@jax.jit
def dual_weights(among_anchors: Array, sums: Sums) -> Array:
    """The posterior's `dual` alone, which is much cheaper than the whole."""
    chex.assert_equal_shape([among_anchors, sums.gram])
    return cho_solve(cho_factor(among_anchors + sums.gram), sums.moment)


@jax.jit
def posterior(among_anchors: Array, sums: Sums) -> Posterior:
    """`among_anchors` must be positive definite: add a little to its diagonal."""
    explained = _inverse(among_anchors) - _inverse(among_anchors + sums.gram)
    return Posterior(dual_weights(among_anchors, sums), explained)


@jax.jit
def variances(fitted: Posterior, to_anchors: Array, prior: Array) -> Array:
    """Of f at n replies, or at n weighted sums of replies, whose variances were `prior` [n]."""
    chex.assert_shape(to_anchors, (len(prior), len(fitted.dual)))
    return jnp.maximum(prior - ((to_anchors @ fitted.explained) * to_anchors).sum(axis=1), 0)


def _inverse(matrix: Array) -> Array:
    return cho_solve(cho_factor(matrix), jnp.eye(len(matrix), dtype=matrix.dtype))
