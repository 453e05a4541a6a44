import numpy as np
import pytest
from scipy import stats

from bpg_jax.evaluation.statistics.paired import paired_comparison, pairs_needed


@pytest.mark.parametrize("size", [8, 14, 200])
def test_single_pairs_give_scipys_tests(size):
    old, new = np.random.default_rng(size).integers(0, 5, (2, size)).astype(float)
    result, student = paired_comparison(old, new), stats.ttest_rel(new, old)
    assert result.difference == pytest.approx(np.mean(new - old))
    assert result.interval == pytest.approx(tuple(student.confidence_interval()))
    assert result.t_test_p == pytest.approx(student.pvalue)
    assert result.wilcoxon_p == pytest.approx(stats.wilcoxon((new - old)[new != old]).pvalue)


def test_copies_within_a_conversation_add_no_confidence():
    old, new = np.random.default_rng(0).normal(size=(2, 40))
    copied = paired_comparison(*(np.repeat(x, 4) for x in (old, new, np.arange(40))))
    assert copied.interval == pytest.approx(paired_comparison(old, new).interval)


def test_equal_ratings_give_zero_width_despite_rounding():
    result = paired_comparison(np.full(20, 0.3), np.full(20, 0.1 + 0.2))
    assert (result.verdict, result.interval) == ("inconclusive", (0, 0))
    assert (result.t_test_p, result.wilcoxon_p, pairs_needed(result, 0.1)) == (1, 1, None)


@pytest.mark.parametrize(
    ("size", "verdict"), [(1, "inconclusive"), (5, "inconclusive"), (6, "better")]
)
def test_a_few_unanimous_pairs_are_not_enough(size, verdict):
    result = paired_comparison(np.zeros(size), np.ones(size))
    assert (result.verdict, pairs_needed(result, 1)) == (verdict, 6)


def test_the_pairs_needed_follow_the_textbook_formula():
    old, new = np.random.default_rng(0).normal(size=(2, 100))
    expected = ((1.95996 + 0.84162) * np.std(new - old, ddof=1) / 0.1) ** 2
    assert pairs_needed(paired_comparison(old, new), 0.1) == pytest.approx(expected, abs=1)
