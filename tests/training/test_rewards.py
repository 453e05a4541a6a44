"""How a judge's doubt and stock replies enter the reward, and how often a function is called."""

from types import SimpleNamespace

import numpy as np
import pytest

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Message, Record
from bpg_jax.judging.observations import RatingScale
from bpg_jax.training.advantages import relative
from bpg_jax.training.rewards import FunctionReward, JudgeReward

# Two replies to each of three prompts: a sure lead, a slight one, and a tie with an unknown reply.
WORTHS = np.array([1.5, 0.5, 1.05, 0.95, 1.0, 1.0])
DOUBTS = np.array([0.2, 0.2, 0.2, 0.2, 0.1, 0.5])
GROUPS = np.arange(6) // 2
HELLO, BYE = np.array([1]), np.array([2])


def six_hellos(*, has_written):
    judge = SimpleNamespace(
        describe=lambda *_: None,
        worth=lambda _: WORTHS,
        doubts=lambda *_: DOUBTS,
        scale=RatingScale(1.0, 0.5, 0.0, 2.0),
        summary=SimpleNamespace(information=100),
    )
    record = Record(prompt=(Message("user", "Hi"),), completion="Hello")
    replies = Examples([record] * 6, [], [HELLO] * 6)
    reward = JudgeReward(judge, replies, has_written=has_written)
    return reward, SimpleNamespace(examples=replies, readings=None)


def pushes(*, has_written):
    reward, replies = six_hellos(has_written=has_written)
    _, terms = reward.terms(replies, GROUPS, [HELLO])
    return np.sign(relative(sum(terms.values()), GROUPS).round(6)).tolist()


def test_the_better_known_of_two_equal_replies_is_favoured():
    assert pushes(has_written=False) == [1, -1, 1, -1, 1, -1]


def test_what_people_wrote_is_given_up_only_for_a_sure_lead():
    assert pushes(has_written=True) == [1, -1, 0, 0, 0, 0]


def test_a_check_charges_half_of_what_rl_does_for_stock_replies_on_the_ratings_scale():
    reward, replies = six_hellos(has_written=True)
    charges = reward.terms(replies, GROUPS, [HELLO, BYE])[1]["overuse"]
    assert charges.max() < 0
    assert reward.sameness(replies, [HELLO, BYE]) == pytest.approx(-charges.mean() / 2 * 0.5)
    assert reward.sameness(replies, [HELLO]) == 0


def test_stock_replies_cost_nothing_where_nobody_wrote_what_is_usual():
    reward, replies = six_hellos(has_written=False)
    assert "overuse" not in reward.terms(replies, GROUPS, [HELLO, BYE])[1]
    assert reward.sameness(replies, [HELLO, BYE]) == 0


def test_a_function_is_asked_about_each_reply_once():
    asked = []
    reward = FunctionReward(lambda x: asked.append(x.completion) or len(x.completion))
    records = [Record(prompt=(Message("user", "Hi"),), completion=x) for x in ("a", "bb", "a")]
    for _ in range(2):
        assert reward.assured(Examples(records, [], [])).tolist() == [1, 2, 1]
    assert asked == ["a", "bb"]
