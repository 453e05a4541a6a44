"""Which replies are imitated."""

import numpy as np
import pytest

from bpg_jax.training.imitation import best_rows


@pytest.mark.parametrize("seed", range(5))
def test_an_easy_kind_of_prompt_does_not_crowd_out_a_hard_one(seed):
    chance = np.random.default_rng(seed)
    is_easy = np.arange(400) // 50 % 2 == 0
    states = chance.normal(size=(400, 12)) + 4 * is_easy[:, None]
    merits = chance.normal(size=400)
    rows = best_rows(merits + 10 * is_easy, states)
    assert 100 <= len(set(rows)) == len(rows) <= 108
    for first in (rows, rows[:32]):
        assert is_easy[first].mean() == pytest.approx(0.5, abs=0.1)
    assert merits[rows].min() > 0
    assert merits[rows[:32]].mean() > merits[rows[32:]].mean()


@pytest.mark.parametrize("count", [1, 8, 100])
def test_replies_to_one_prompt_give_their_best_quarter_in_order(count):
    worths = np.random.default_rng(0).permutation(count).astype(float)
    rows = best_rows(worths, np.ones((count, 5)))
    assert worths[rows].tolist() == list(range(count))[::-1][: max(count // 4, 1)]


def test_a_reply_of_unknown_worth_comes_last():
    worths = np.array([np.nan, 1.0, 3.0, np.nan, 2.0, 0.0, np.nan, 0.5])
    assert best_rows(worths, np.zeros((8, 3))).tolist() == [2, 4]
