import numpy as np
import pytest

from bpg_jax.data import audit
from bpg_jax.data.ratings import leniency, mean_ratings, winsorised
from bpg_jax.data.records import Feedback, Record
from bpg_jax.data.table import table_of


def rated(*ratings, raters=(), reply=None, **labels):
    named = zip(ratings, raters or [None] * len(ratings), strict=True)
    feedback = tuple(Feedback(x, rater=name, **labels) for x, name in named)
    return Record(prompt=(), completion=reply, feedback=feedback)


def test_a_wild_rating_moves_to_the_nearest_tame_one():
    values = np.array([*range(1, 101), 150, 111111], float)
    np.testing.assert_array_equal(winsorised(values), [*range(1, 101), 150, 150])


@pytest.mark.parametrize("values", [[0] * 99 + [100], [5] * 98 + [4, 1], [100] * 98 + [50, 1]])
def test_rare_ratings_on_the_scale_are_not_outliers(values):
    np.testing.assert_array_equal(winsorised(np.array(values, float)), values)


@pytest.mark.parametrize("unit", [1e-200, 1, 1e9])
def test_outliers_are_the_same_in_any_unit(unit):
    values = np.array([1] * 95 + [2, 3, 5, 9999], float)
    np.testing.assert_allclose(winsorised(values * unit) / unit, [1] * 95 + [2, 3, 5, 5])


def test_a_gain_is_kept_when_each_bot_had_its_own_rater():
    records = [rated(n % 2, raters=["ana"], reply=f"old {n}") for n in range(40)]
    records += [rated(1 + n % 2, raters=["bo"], reply=f"new {n}") for n in range(40)]
    found = mean_ratings([*records, rated()], centre_raters=True)
    np.testing.assert_array_equal(found, [*(x.ratings[0] for x in records), np.nan])


def test_shared_replies_show_leniency():
    shared = [rated(n % 3, n % 3 + 1, raters=["Ana", "bo"], reply=f"{n}") for n in range(98)]
    alone = [rated(1, raters=["ana "], reply="a"), rated(2, raters=["bo"], reply="b")]
    found = mean_ratings([*shared, *alone], centre_raters=True)[-2:]
    np.testing.assert_allclose(found, [1.49, 1.51])
    assert mean_ratings([*shared, *alone], centre_raters=False)[-2:].tolist() == [1, 2]


@pytest.mark.parametrize("unit", [1, 1e-200])
def test_leniency_is_ridge_regression_with_a_term_for_each_reply(unit):
    chance = np.random.default_rng(0)
    replies, who, values = np.repeat(range(30), 2), chance.integers(6, size=60), chance.random(60)
    design = np.hstack([np.eye(6)[who], np.eye(30)[replies]])
    penalty = np.diag([2] * 6 + [0] * 30)
    offsets = np.linalg.solve(design.T @ design + penalty, design.T @ values)[who]
    pairs = zip(values.reshape(-1, 2) * unit, who.astype(str).reshape(-1, 2).tolist(), strict=True)
    table = table_of([rated(*x, raters=names) for x, names in pairs])
    np.testing.assert_allclose(leniency(table, table.values) / unit, offsets - offsets.mean())


def test_each_scale_keeps_its_meaning():
    stars = [rated(x, scale="1 to 5") for x in (1, 4, 5)]
    thumbs = [rated(x, scale="0 to 1") for x in (0, 1)]
    assert mean_ratings([*stars, *thumbs], centre_raters=False).tolist() == [1, 4, 5, 1, 5]


def test_a_model_counts_only_where_no_person_rated():
    def both(person, model):
        return Record(prompt=(), feedback=(Feedback(person), Feedback(model, by_model=True)))

    records = [both(1, 90), both(5, 10), rated(90, by_model=True), rated(10, by_model=True)]
    assert mean_ratings(records, centre_raters=False).tolist() == [1, 5, 5, 1]


def test_agreement_is_the_share_of_variance_due_to_the_reply():
    chance = np.random.default_rng(0)
    records = [rated(*chance.normal(chance.normal(), 3**0.5, 2 + n % 3)) for n in range(4000)]
    correlation, replies = audit.agreement(table_of([*records, rated(0)]))
    assert (correlation, replies) == (pytest.approx(1 / (1 + 3), abs=0.03), 4000)


def test_agreeing_with_oneself_is_not_agreement():
    ratings = table_of([rated(n, n, raters=("ana", "ana")) for n in range(5)])
    assert audit.agreement(ratings) == (None, 0)
    assert audit.repeated_ratings(ratings) == 5


@pytest.mark.parametrize(
    ("records", "phrase"),
    [
        ([rated()], "No reply is rated"),
        ([rated(3)] * 300, "no signal"),
        ([rated(1)] * 297 + [rated(0)] * 3, "99.0% of the ratings are 1"),
        ([rated(1)] * 280 + [rated(0)] * 20, "harder prompts"),
        ([rated(0)] * 280 + [rated(1)] * 20, "Add good replies"),
        ([rated(n % 2, raters=[f"{n % 2}"]) for n in range(300)], "no pattern"),
        ([rated(0), rated(1)], "Only 2 rated replies"),
        ([rated(n % 100) for n in range(300)] + [rated(5000)], "the furthest 5000"),
        ([rated(0, 1)] * 300, "barely agree"),
    ],
)
def test_each_weakness_has_one_warning(records, phrase):
    (warning,) = audit.rating_warnings(records)
    assert phrase in warning


def test_sound_ratings_have_no_warning():
    assert audit.rating_warnings([rated(n % 3, n % 3) for n in range(300)]) == []


def test_an_outlier_does_not_flatten_the_histogram():
    bars = audit.histogram(np.array([*range(101), 111111], float))
    assert list(bars.values()) == [10] * 9 + [12]
    assert list(bars)[-1] == "90 to 111111"
