import dataclasses
import json
import math

import numpy as np
import pytest

from bpg_jax.evaluation.statistics.off_policy import estimate_difference

Q, CANDIDATE = np.array([0.5, 0.3, 0.2]), np.array([0.3, 0.3, 0.4])


def draw(size, seed=0):
    """Log-ratios and noisy ratings for three possible replies. The true gain is 0.4."""
    rng = np.random.default_rng(seed)
    replies = rng.choice(3, size, p=Q)
    return np.log(CANDIDATE / Q)[replies], np.zeros(size), replies + rng.normal(0, 0.5, size)


def test_the_figures_match_a_plain_loop():
    new, _, ratings = draw(200)
    old = np.random.default_rng(1).normal(0, 0.1, 200)
    result = estimate_difference(new, old, ratings, np.arange(200))
    shares = [[math.exp(x) / sum(map(math.exp, side)) for x in side] for side in (new, old)]
    means = [sum(w * r for w, r in zip(side, ratings, strict=True)) for side in shares]
    assert result.difference == pytest.approx(means[0] - means[1])
    assert result.candidate.effective_sample_size == pytest.approx(1 / sum(np.square(shares[0])))
    assert result.kl == pytest.approx(
        sum(a * math.log(a / b) for a, b in zip(*shares, strict=True))
    )


def test_a_real_gain_is_found_and_swapping_the_models_mirrors_it():
    new, old, ratings = draw(1000)
    forward = estimate_difference(new, old, ratings, np.arange(1000))
    backward = estimate_difference(old, new, ratings, np.arange(1000))
    assert (forward.verdict, backward.verdict) == ("better", "worse")
    assert 0.3 < forward.interval[0] < 0.4 < forward.interval[1] < 0.5
    assert backward.interval == pytest.approx([-end for end in forward.interval[::-1]])


def test_constant_ratings_give_zero_width():
    new, old, _ = draw(300)
    result = estimate_difference(new, old, np.full(300, 0.7), np.arange(300))
    assert (result.verdict, result.difference, result.interval) == ("inconclusive", 0, (0, 0))


def test_shifting_the_scale_changes_nothing():
    """It would widen the interval if resamples were not renormalised."""
    new, old, ratings = draw(300)
    low, high = (estimate_difference(new, old, ratings + s, np.arange(300)) for s in (0, 1000))
    assert high.interval == pytest.approx(low.interval)


def test_copies_within_a_conversation_add_no_confidence():
    once = estimate_difference(*draw(200), np.arange(200))
    copies = [np.repeat(column, 5) for column in (*draw(200), np.arange(200))]
    assert estimate_difference(*copies).interval == pytest.approx(once.interval, rel=0.02)


def test_a_model_against_itself_is_never_better_even_if_drift_follows_the_ratings():
    _, _, ratings = draw(500)
    drift = 0.1 * (ratings - ratings.mean())
    result = estimate_difference(drift + 1e-5 * ratings, drift, ratings, np.arange(500))
    assert (result.verdict, result.difference) == ("inconclusive", 0)


def test_small_token_ratios_compound_over_a_long_reply():
    rng = np.random.default_rng(0)
    new = rng.normal(-0.005, 0.1, (200, 200)).sum(axis=1)  # A token's weights are 99% effective.
    result = estimate_difference(new, np.zeros(200), new, np.arange(200))
    assert result.verdict == "inconclusive"
    assert result.candidate.effective_sample_size < 50
    assert "effective sample size" in result.objections[0]


@pytest.mark.parametrize(
    ("size", "conversations", "shift", "cause"),
    [(600, 10, 0, "30 conversations"), (600, 600, 1, "should average 1"), (1, 1, 0, "from 1")],
)
def test_weak_logs_get_an_objection(size, conversations, shift, cause):
    new, old, ratings = draw(size)
    result = estimate_difference(new + shift, old, ratings, np.arange(size) % conversations)
    assert result.verdict == "inconclusive"
    assert cause in result.objections[0]


def test_a_handful_of_thumbs_down_gives_no_verdict():
    new, old, _ = draw(1000)
    ratings = np.ones(1000)
    ratings[np.argsort(new)[:10]] = 0  # All on replies that the candidate avoids.
    result = estimate_difference(new, old, ratings, np.arange(1000))
    assert result.interval[0] > 0
    assert result.verdict == "inconclusive"
    assert "these have 10" in result.objections[0]


def test_replies_that_the_log_cannot_show_widen_the_interval():
    new, old, ratings = draw(3000)
    ratings = np.clip(ratings, 0, 2)
    whole = estimate_difference(new, old, ratings, np.arange(3000))
    part = estimate_difference(new + np.log(0.85), old, ratings, np.arange(3000))
    assert part.interval[0] < 0.85 * whole.candidate.rating - whole.baseline.rating


@pytest.mark.parametrize("extreme", [-2000.0, 200.0, 2000.0])
def test_extreme_ratios_stay_finite(extreme):
    new, old, ratings = draw(100)
    new[0] = extreme
    result = estimate_difference(new, old, ratings, np.arange(100))
    assert "Infinity" not in (text := json.dumps(dataclasses.asdict(result)))
    assert "NaN" not in text
