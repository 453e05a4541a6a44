"""The cost of a kind of reply that grows too common."""

import numpy as np
import pytest

from bpg_jax.training.variety import overuse

YES, NO = np.array([1, 2, 9]), np.array([3, 4, 9])


@pytest.mark.parametrize("seed", range(5))
def test_it_matches_plain_loops(seed):
    chance = np.random.default_rng(seed)
    fresh, models = ([chance.integers(9, size=n) for n in chance.integers(1, 7, 12)] for _ in "ab")
    groups = np.arange(12) // 3

    def share(token, replies):
        return sum(token in reply for reply in replies) / len(replies)

    expected = []
    for reply, group in zip(fresh, groups, strict=True):
        others = [x for x, other in zip(fresh, groups, strict=True) if other != group]
        excess = sum(max(share(x, others) - share(x, models), 0) for x in set(reply))
        expected.append(excess / np.mean([len(set(x)) for x in models]))
    np.testing.assert_allclose(overuse(fresh, groups, models), expected, atol=1e-12)


def test_only_the_kind_that_has_grown_common_costs_anything():
    groups = np.arange(8) // 2
    assert not overuse([YES, NO] * 4, groups, [YES, NO]).any()
    costs = overuse([YES, NO] + [NO] * 6, groups, [YES, NO])
    assert costs[:2] == pytest.approx([0, 1 / 3])


def test_nothing_is_overused_with_one_prompt():
    assert not overuse([NO] * 4, np.zeros(4, int), [YES]).any()
