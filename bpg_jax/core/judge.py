"""The judge's mathematics: a Gaussian process on ratings, given its kernel's values.

Ratings are f(reply) plus noise, and f has a weighted sum of kernels as its covariance. f is
represented by M anchor replies (the projected process of Rasmussen and Williams, 2006, §8.3.4).
That is exact where every rated reply is an anchor. Past that, the ratings enter as running sums, so
time is linear in their number and memory constant.

The sums are ill-conditioned, and every size differs from one fit to the next. So this is NumPy in
float64 on the host, and nothing is compiled.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg


class Variances(NamedTuple):
    """Targets have the covariance S (fixed + Σ w_k K_k) S + Σ v_j diag(noise_j) + floor I."""

    kernels: np.ndarray  # [K], the w_k
    noises: np.ndarray  # [J], the v_j
    slopes: np.ndarray  # [scales]. S has each target's on its diagonal. The first is 1.


class Sums(NamedTuple):
    """What some ratings say about f. The sums of two sets of ratings add."""

    gram: np.ndarray  # [M, M], Σ k kᵀ / noise
    moment: np.ndarray  # [M], Σ k y / noise

    def plus(self, other: "Sums", times: float = 1) -> "Sums":
        return Sums(self.gram + times * other.gram, self.moment + times * other.moment)


class Posterior(NamedTuple):
    """Given a reply's kernel k to the anchors, f has mean k·dual, variance k₀ - kᵀ explained k."""

    dual: np.ndarray  # [M]
    explained: np.ndarray  # [M, M]


def fit_variances(
    kernels: np.ndarray,  # [K, n, n]
    noises: np.ndarray,  # [J, n]
    targets: np.ndarray,  # [n]
    *,
    scales: np.ndarray,  # [n], the number of each target's scale
    fixed: np.ndarray | float,
    prior: Variances,
    strength: float,
    floor: float,
    steps: int,
) -> Variances:
    """The likeliest variances, if `strength` effects had already been seen at the `prior`'s sizes.

    With C the covariance and α = C⁻¹ y, the fit has used γ = w tr(C⁻¹ K) of a kernel's degrees of
    freedom, on effects whose squares sum to w² αᵀ K α. MacKay's fixed point (1992) is their ratio.
    With the prior's ν effects of variance w₀ it is

        w ← (w² αᵀ K α + ν w₀) / (γ + ν)

    which stands still where the log-likelihood, less ν/2 (log w + w₀/w), is level. A noise follows
    the same rule. A squared slope has the same prior, and the slope's log takes a Newton step,
    with a bound on the Fisher information as the curvature. The prior keeps a few noisy ratings
    from ruling a kernel out, which would make the judge sure about all that the kernel describes.
    """

    def improved(
        now: np.ndarray, first: np.ndarray, fit: np.ndarray, used: np.ndarray
    ) -> np.ndarray:
        return (now**2 * fit + strength * first) / np.maximum(now * used + strength, 1e-12)

    found, flat, is_alike = prior, kernels.reshape(len(kernels), -1), scales[:, None] == scales
    for _ in range(steps):
        slopes = found.slopes[scales]
        outer = np.outer(slopes, slopes)
        signal = outer * (fixed + (found.kernels.astype(flat.dtype) @ flat).reshape(outer.shape))
        precision = inverse(signal + np.diag(found.noises @ noises + floor))
        alpha = precision @ targets
        fit, used = (
            flat @ (outer * x).ravel().astype(flat.dtype)
            for x in (np.outer(alpha, alpha), precision)
        )
        shared = precision * signal
        rise, fall, own = (
            np.bincount(scales, x, len(found.slopes))
            for x in (alpha * (signal @ alpha), shared.sum(axis=1), (shared * is_alike).sum(axis=1))
        )
        gradient = rise - fall + strength * (found.slopes**-2 - 1)
        moves = np.clip(gradient / (np.abs(fall) + own + 2 * strength + 1), -0.5, 0.5)
        found = Variances(
            improved(found.kernels, prior.kernels, fit.clip(0), used.clip(0)),
            improved(found.noises, prior.noises, noises @ alpha**2, noises @ precision.diagonal()),
            found.slopes * np.exp(np.append(0, moves[1:])),
        )
    return found


def rating_sums(to_anchors: np.ndarray, targets: np.ndarray, precisions: np.ndarray) -> Sums:
    """`to_anchors` is [n, M]. A row whose precision is 0 counts for nothing."""
    weighted = to_anchors * np.sqrt(precisions)[:, None]
    return Sums(weighted.T @ weighted, (targets * precisions) @ to_anchors)


def dual_weights(among_anchors: np.ndarray, sums: Sums) -> np.ndarray:
    """The posterior's `dual` alone, which is much cheaper than the whole."""
    return linalg.cho_solve(linalg.cho_factor(among_anchors + sums.gram), sums.moment)


def posterior(among_anchors: np.ndarray, sums: Sums) -> Posterior:
    """`among_anchors` must be positive definite: add a little to its diagonal."""
    explained = inverse(among_anchors) - inverse(among_anchors + sums.gram)
    return Posterior(dual_weights(among_anchors, sums), explained)


def variances(fitted: Posterior, to_anchors: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Of f at n replies, or at n weighted sums of replies, whose variances were `prior` [n]."""
    return np.maximum(prior - (to_anchors @ fitted.explained * to_anchors).sum(axis=1), 0)


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix."""
    half = linalg.lapack.dpotri(linalg.cholesky(matrix))[0]
    return half + np.triu(half, 1).T
