"""Leniency, scales, kinds, criteria and model raters are terms of the fit."""

import numpy as np
import pytest

from bpg_jax.data.records import Feedback
from bpg_jax.errors import UserError
from tests.judging.simulated import Replies, comparisons, ratings

NEW, EVEN = Replies(200, 1), np.arange(200) % 2 == 0


def effect(judge, token):
    """What the judge expects a token to add."""
    design = np.c_[np.ones(200), np.transpose([NEW.has(x) for x in range(12)])]
    return np.linalg.lstsq(design, judge.worth(NEW.seen_by(judge)))[0][1 + token]


def test_replies_with_more_votes_count_for_more():
    known = Replies(200, 0)
    many = np.arange(200) % 4 == 0
    votes = [known.worth + known.noise(2) for _ in range(40)]
    counted = known.judge(*(ratings(x, many | (n == 0)) for n, x in enumerate(votes)))
    blind = known.judge(ratings(np.where(many, np.mean(votes, axis=0), votes[0])))
    assert NEW.error_of(counted) < 0.85 * NEW.error_of(blind)


def test_a_better_bot_s_gain_survives_having_a_rater_of_its_own():
    known = Replies(200, 0)
    is_new = known.worth + known.noise(0.3) > 0  # The better bot writes token 0 more often.
    given = known.worth + known.noise(0.4)
    judge = known.judge(ratings(given, is_new, rater="ana"), ratings(given, ~is_new, rater="bo"))
    found, true = (
        x[is_new].mean() - x[~is_new].mean()
        for x in (judge.worth(known.seen_by(judge)), known.worth)
    )
    assert found > 0.75 * true > 0.6


@pytest.mark.parametrize(("kindness", "gain"), [(1.5, 0), (0, 1.5)])
def test_shared_replies_tell_a_kind_rater_from_a_better_bot(kindness, gain):
    known = Replies(200, 0)
    is_new, shared = known.has(5) > 0, np.arange(200) < 30
    worth = known.worth + gain * is_new
    judge = known.judge(
        ratings(worth + kindness + known.noise(0.4), is_new | shared, rater="ana"),
        ratings(worth + known.noise(0.4), ~is_new | shared, rater="bo"),
    )
    assert effect(judge, 5) == pytest.approx(gain, abs=0.3)


def test_thumbs_add_to_stars_and_results_are_in_stars():
    known, is_starred = Replies(400, 0), np.arange(400) < 201
    stars = ratings(3 + known.worth + known.noise(1.2), is_starred, scale="stars")
    thumbs = ratings(known.worth + known.noise(0.3) > -0.3, ~is_starred, scale="thumbs")
    both = known.judge(stars, thumbs)
    assert both.predict(NEW.seen_by(both)).value.mean() == pytest.approx(3, abs=0.3)
    assert NEW.error_of(both) < 0.9 * NEW.error_of(known.judge(stars))


def test_comparisons_and_ties_are_differences():
    known, pairs = Replies(300, 0), np.arange(300) // 2
    judge = known.judge(comparisons(known.worth + known.noise(0.3), tie=0.5), conversations=pairs)
    assert judge.summary.trusted
    values = judge.predict(NEW.seen_by(judge)).value
    assert np.corrcoef(values, NEW.worth)[0, 1] > 0.85
    assert 0 <= values.min() < 0.3 < 0.7 < values.max() <= 1


def test_a_conversation_s_rating_is_shared_out_among_its_turns():
    known, chats = Replies(300, 0), np.arange(300) // 3
    means = known.worth.reshape(-1, 3).mean(axis=1)[chats]
    given = [Feedback(x, f"{chat}", "conversation") for x, chat in zip(means, chats, strict=True)]
    assert NEW.error_of(known.judge(given, conversations=chats)) < 0.3


def test_criteria_are_learned_apart_and_combined_by_their_weights():
    known = Replies(200, 0)
    helpful = ratings(known.has(0) + known.noise(0.1), EVEN, criterion="Polite")
    rude = ratings(2 * known.has(1) + known.noise(0.1), ~EVEN, criterion="rude")
    judge = known.judge(helpful, rude, criteria={"polite": 1, "rude": -3})
    expected = (NEW.has(0) - 6 * NEW.has(1)) / 4
    assert np.abs(judge.predict(NEW.seen_by(judge)).value - expected).mean() < 0.1
    assert judge.summary.trusted
    assert "w1" in judge.summary.punished
    for criteria, message in ((None, "Weigh them"), ({"kind": 1}, "'Polite', 'rude'")):
        with pytest.raises(UserError, match=message):
            known.judge(helpful, rude, criteria=criteria)


def test_a_model_s_ratings_count_as_far_as_they_foretell_people_s():
    known = Replies(300, 0)
    people = ratings(known.worth + known.noise(), np.arange(300) < 50)
    sound, biased = (
        known.judge(people, ratings(10 * x + known.noise(), by_model=True))
        for x in (known.worth, known.has(5))
    )
    alone = NEW.error_of(known.judge(people))
    assert NEW.error_of(sound) < 0.6 * alone
    assert NEW.error_of(biased) < 1.15 * alone


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_changes_nothing(unit):
    known = Replies(100, 0)
    given = 5 + known.worth + known.noise(0.3)
    plain, scaled = (known.judge(ratings(given * x)) for x in (1, unit))
    replies, groups = NEW.seen_by(plain), np.arange(200) // 4

    def figures(judge):
        gain = judge.gain(replies.take(EVEN), replies.take(~EVEN))
        tastes = judge.summary.rewarded["w0"]
        return np.hstack([*judge.predict(replies), judge.doubts(replies, groups), gain, tastes])

    np.testing.assert_allclose(figures(scaled) / unit, figures(plain), rtol=1e-4)
    assert scaled.summary.z == pytest.approx(plain.summary.z, rel=1e-4)


def test_raters_who_never_vary_show_no_pattern_even_if_each_has_a_bot():
    known = Replies(100, 0)
    is_new = known.has(5) > 0
    judge = known.judge(
        ratings(np.ones(100), is_new, rater="ana"),
        ratings(np.zeros(100), ~is_new, rater="bo"),
        weigh_raters=False,
    )
    assert (judge.summary.trusted, judge.summary.z) == (False, 0)


@pytest.mark.parametrize("told", ["new", ""])
def test_ratings_under_an_old_rubric_count_as_far_as_they_foretell_the_new(told):
    known, is_new = Replies(300, 0), np.arange(300) >= 250
    new = ratings(known.worth + known.noise(), is_new, rubric="new")
    alike, opposed = (
        known.judge(ratings(x + known.noise(0.5), ~is_new, rubric="old"), new, rubric=told)
        for x in (known.worth, -known.worth)
    )
    assert NEW.error_of(alike) < 0.75 * NEW.error_of(known.judge(new))
    assert effect(opposed, 0) > 0.5


def test_the_rubric_that_is_named_counts_unless_its_ratings_tell_nothing():
    known = Replies(200, 0)
    first, second = ratings(known.worth, EVEN, rubric="a"), ratings(known.has(5), ~EVEN, rubric="b")
    assert effect(known.judge(first, second, rubric="a"), 0) == pytest.approx(1, abs=0.15)
    assert effect(known.judge(first, second), 0) == pytest.approx(0, abs=0.15)
    assert effect(known.judge(first, ratings(np.zeros(200), ~EVEN, rubric="b")), 0) > 0.3
