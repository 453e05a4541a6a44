import numpy as np
import pytest

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Feedback, Message, Record
from bpg_jax.inference.readings import Readings
from bpg_jax.judging import kernels
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.judging.recipe import JudgeRecipe
from tests.judging.simulated import Replies, ratings

NEW = Replies(200, 1)


@pytest.fixture(scope="module")
def judge():
    known = Replies(300, 0)
    return known.judge(ratings(known.worth + known.noise()))


@pytest.mark.parametrize("anchors", [2048, 100])
def test_it_averages_the_noise_out_and_knows_its_own_error(anchors):
    known = Replies(300, 0)
    judge = known.judge(ratings(known.worth + known.noise()), recipe=JudgeRecipe(anchors=anchors))
    values, errors = judge.predict(NEW.seen_by(judge))
    assert np.std(values - NEW.worth) < 0.33
    assert np.mean(np.abs(values - NEW.worth) < 2 * errors) > 0.9
    assert errors.mean() < 0.5


def test_a_conversation_s_own_ratings_never_foretell_it():
    """Each reply is there three times with one random rating, which leave-one-out would find."""
    known, given = Replies(60, 0, copies=3), np.random.default_rng(1).normal(size=60).repeat(3)
    assert not known.judge(ratings(given), conversations=np.arange(180) // 3).summary.trusted
    assert known.judge(ratings(given)).summary.trusted


def test_one_reply_just_past_the_rest_does_not_decide_the_worth_of_that_length():
    """Most logged replies are cut at one length, and one that ended there is a token longer."""
    known, new = Replies(300, 0), Replies(50, 1)
    known.ids = [ids if len(ids) < 4 else np.resize(ids, 6) for ids in known.ids]
    known.ids[0] = np.resize(known.ids[0], 7)
    given = np.array([2.0 * (len(ids) < 4) for ids in known.ids]) + known.noise(0.5)
    given[0] = 2
    judge = known.judge(ratings(given))
    new.ids = [np.resize(ids, 7) for ids in new.ids]
    assert judge.worth(new.seen_by(judge)).mean() < 0.3


def test_a_reply_far_outside_the_rated_range_gets_no_credit_and_keeps_its_blame(judge):
    looping = Replies(200, 1)
    looping.ids = [np.tile(ids, 12) for ids in looping.ids]
    worth = judge.worth(looping.seen_by(judge)) - judge.scale.mean
    assert worth.max() < 1e-3
    assert worth[looping.worth < 0].mean() < -0.5
    assert judge.worth(NEW.seen_by(judge))[NEW.worth > 0].mean() > 0.7


def test_noise_is_seldom_trusted():
    known = Replies(80, 0)
    summaries = [known.judge(ratings(known.noise())).summary for _ in range(20)]
    assert sum(summary.trusted for summary in summaries) <= 1


def test_the_doubt_about_a_gain_does_not_average_out_over_copies_of_one_reply(judge):
    replies = NEW.seen_by(judge)
    one, many = (judge.gain(replies.take([0] * n), replies.take([1] * n)) for n in (1, 30))
    assert many == pytest.approx(one)
    assert one[0] == pytest.approx(np.diff(judge.predict(replies.take([0, 1])).value)[0])
    assert one[1] > 0.01
    assert judge.gain(replies, replies) == pytest.approx((0, 0), abs=1e-6)


def test_doubts_are_about_differences_within_a_group(judge):
    replies = NEW.seen_by(judge).take([0, 2, 1, 2, 3])
    doubts = judge.doubts(replies, np.array([7, 3, 7, 3, 5]))
    half = judge.gain(replies.take([0]), replies.take([2]))[1] / 2
    np.testing.assert_allclose(doubts, [half, 0, half, 0, 0], atol=1e-6)
    variances = judge.covariance(replies, np.eye(5)).diagonal() * judge.scale.deviation**2
    np.testing.assert_allclose(variances, judge.predict(replies).error ** 2, rtol=1e-5)


def test_every_kernel_is_a_covariance_and_knows_its_diagonal(judge):
    scaled = judge.scaling(NEW.seen_by(judge).take(np.arange(20)))
    for name in JudgeRecipe().kernels:
        whole = kernels.kernel({name: 2}, scaled, scaled)
        np.testing.assert_allclose(kernels.own_kernel({name: 2}, scaled), whole.diagonal(), 1e-5)
        assert np.linalg.eigvalsh(whole).min() > -1e-5


def lookups(count, seed):
    """Each prompt holds two new words. Its state says which is wanted, and a reply takes one."""
    chance = np.random.default_rng(seed)
    wanted, taken = chance.integers(2, size=(2, count))
    states = chance.normal(size=(count, 4, 4)).astype(np.float32)
    states[:, 0] += 3 * wanted[:, None]
    is_right = wanted == taken
    records = [
        Record(
            prompt=(Message("user", f"room a{seed}x{n} and price b{seed}x{n} today"),),
            completion=f"{'ab'[taken[n]]}{seed}x{n}",
            feedback=(Feedback(is_right[n] + chance.normal(0, 0.5)),),
        )
        for n in range(count)
    ]
    ids = list(np.arange(count)[:, None] + count * seed)
    return Examples(records, ids, ids), Readings([-np.ones(1)] * count, states), is_right


def test_it_learns_that_the_part_to_take_up_depends_on_what_is_asked():
    judge = fit_judge(*lookups(200, 0)[:2])
    *unseen, is_right = lookups(200, 1)
    assert np.corrcoef(judge.worth(judge.describe(*unseen)), is_right)[0, 1] > 0.8
