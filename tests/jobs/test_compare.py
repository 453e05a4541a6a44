import json

import numpy as np
import pytest
from scipy import stats

import bpg_jax
from tests.evaluation.logs import write_lines


def rated(ratings, **extra):
    return [
        {"prompt": f"question {number}", "completion": "answer", "rating": float(rating), **extra}
        for number, rating in enumerate(ratings)
    ]


@pytest.fixture
def compare(tmp_path):
    def run(old, new, **options):
        paths = write_lines(tmp_path / "old.jsonl", old), write_lines(tmp_path / "new.jsonl", new)
        return bpg_jax.compare(*paths, **options)

    return run


def test_the_command_pairs_by_prompt_whatever_the_order(bpg, tmp_path):
    old, new = np.random.default_rng(0).normal([[3], [4]], 1, (2, 60))
    status, out, _ = bpg(
        "compare",
        f"--baseline={write_lines(tmp_path / 'old.jsonl', rated(old))}",
        f"--candidate={write_lines(tmp_path / 'new.jsonl', rated(new)[::-1])}",
        "--json",
    )
    result, student = json.loads(out), stats.ttest_rel(new, old)
    assert (status, result["verdict"], result["more_ratings"]) == (0, "better", None)
    assert result["difference"] == pytest.approx(np.mean(new - old))
    assert result["interval"] == pytest.approx(list(student.confidence_interval()))
    assert result["t_test_p"] == pytest.approx(student.pvalue)
    assert result["wilcoxon_p"] == pytest.approx(stats.wilcoxon(new, old).pvalue)


def test_an_inconclusive_round_says_how_many_more_ratings_it_needs(compare):
    old, new = [1] * 40, [0, 2] * 19 + [2, 2]  # A gain of 0.05, with a deviation of 1.0115.
    result = compare(rated(old), rated(new))
    assert (result.verdict, result.more_ratings) == ("inconclusive", 2 * (3213 - 40))
    assert "about 6,346 more ratings" in str(result)
    assert compare(rated(old), rated(new), gap=0.5).more_ratings == 0


def test_several_replies_to_a_prompt_are_averaged_and_unpaired_ones_counted(compare):
    result = compare(rated([0, 0, 0]), rated([2, 1]) + rated([0], completion="another"))
    assert (result.pairs, result.difference) == (2, 1)
    assert "Left out 1 reply" in str(result)


def test_one_opener_in_many_conversations_gives_many_pairs(compare):
    def side(rating):
        return [row for n in range(8) for row in rated([rating], conversation_id=n)]

    assert compare(side(0), side(1)).pairs == 8


def test_conversations_named_in_one_file_only_still_pair(compare):
    new = [row | {"conversation_id": n} for n, row in enumerate(rated([1] * 8))]
    assert compare(rated([0] * 8), new).verdict == "better"


def test_unfair_comparisons_are_pointed_out(compare):
    text = str(compare(rated([0], temperature=1, rater="a"), rated([1], temperature=0, rater="b")))
    assert "differ in temperature" in text
    assert "between the raters" in text
    assert "rated blind" not in text


@pytest.mark.parametrize("ratings", [[1], [1] * 10])
def test_a_file_against_itself_is_valid_json(bpg, tmp_path, ratings):
    path = write_lines(tmp_path / "rated.jsonl", rated(ratings))
    _, out, _ = bpg("compare", f"--baseline={path}", f"--candidate={path}", "--json")
    assert (json.loads(out)["verdict"], json.loads(out)["difference"]) == ("inconclusive", 0)


def test_mistakes_are_named(compare):
    with pytest.raises(bpg_jax.UserError, match="no rated prompt in common"):
        compare(rated([1]), rated([1], prompt="another"))
    with pytest.raises(bpg_jax.UserError, match="--gap"):
        compare(rated([1]), rated([1]), gap=float("nan"))


def panel(old, new, raters, **extra):
    """`old` and `new` are [raters, prompts], with NaN where the rater did not see the reply."""
    return [
        [
            row | {"completion": f"{bot} {number}"}
            for name, ratings in zip(raters, side, strict=True)
            for number, row in enumerate(rated(ratings, rater=name, **extra))
            if not np.isnan(row["rating"])
        ]
        for bot, side in enumerate((old, new))
    ]


OLD, NEW = np.random.default_rng(0).normal([[3], [4]], 1, (2, 60))
UNSEEN = np.full(60, np.nan)


@pytest.mark.parametrize(
    ("first", "second", "phrase"),
    [
        ({"rater": "harsh"}, {"rater": "kind"}, "No rater rated both"),
        ({"rater": "ana"}, {}, "No rater rated both"),
        ({}, {"labelled_by": "model"}, "a model the other"),
        ({"scale": "0 to 9"}, {"scale": "0 to 20"}, "different scales"),
        ({"rubric": "Be strict."}, {"rubric": "Be kind."}, "different rubrics"),
        ({}, {"trained_on": True}, "trained on every one"),
    ],
)
def test_no_verdict_where_something_else_differs_with_the_bot(first, second, phrase):
    result = bpg_jax.compare(rated(OLD, **first), rated(OLD + 1, **second))
    assert (result.verdict, result.t_test_p, result.more_ratings) == ("inconclusive", None, None)
    assert phrase in result.withheld
    assert result.withheld in str(result)


def test_the_same_replies_rated_higher_show_unnamed_raters_to_differ():
    old, new = ([row | {"completion": row["prompt"]} for row in rated(x)] for x in (OLD, NEW))
    assert "very same replies" in bpg_jax.compare(old, new).withheld


def test_thumbs_are_not_set_against_stars():
    with pytest.raises(bpg_jax.UserError, match="--rating_scale="):
        bpg_jax.compare(rated([0, 1] * 10), rated([1, 5] * 10))


@pytest.mark.parametrize(("gain", "verdict"), [(0, "inconclusive"), (1, "better")])
def test_a_kind_rater_who_saw_mostly_one_bot_does_not_make_it_better(gain, verdict):
    noise, mostly = np.random.default_rng(1).normal(0, 0.3, 60), np.arange(60)
    harsh_old, harsh_new = mostly >= 10, mostly >= 50
    old = [np.where(harsh_old, OLD, np.nan), np.where(harsh_old, np.nan, OLD + 2)]
    new = [np.where(harsh_new, OLD, np.nan), np.where(harsh_new, np.nan, OLD + 2)]
    result = bpg_jax.compare(*panel(old, np.add(new, gain + noise), ["harsh", "kind"]))
    assert (result.verdict, result.withheld) == (verdict, None)
    assert result.interval[0] < gain < result.interval[1]


def test_a_reversed_rater_is_set_aside_whichever_bot_is_ahead():
    old, new = panel([OLD, OLD + 1, 7 - OLD], [NEW, NEW + 1, 7 - NEW], ["ana", "bo", "cy"])
    ahead, behind = bpg_jax.compare(old, new), bpg_jax.compare(new, old)
    assert (ahead.verdict, behind.verdict) == ("better", "worse")
    assert ahead.set_aside == behind.set_aside == ("cy",)
    assert ahead.difference == pytest.approx(np.mean(NEW - OLD))
    assert "'cy' seems to have the scale reversed" in str(ahead)
    assert "weighed as in training" in str(ahead)


@pytest.mark.parametrize("shared", [True, False])
def test_two_raters_who_contradict_each_other_give_no_verdict(shared):
    is_few = np.arange(60) < 18
    ana, bo = np.where(is_few & (not shared), np.nan, 1), np.where(is_few, 1, np.nan)
    sides = ([ana * x, bo * (7 - x)] for x in (OLD - 1, NEW))
    result = bpg_jax.compare(*panel(*sides, ["ana", "bo"]))
    assert result.verdict == "inconclusive"
    assert "contradict each other" in result.withheld


def test_people_decide_where_a_model_rated_too():
    old, new = (rated(x) + rated(-9 * x, labelled_by="model") for x in (OLD, NEW))
    result = bpg_jax.compare(old, new)
    assert (result.labelled_by, result.ratings) == ("people", 120)
    assert result.difference == pytest.approx(np.mean(NEW - OLD))
    assert "Left out 120 ratings by a model" in str(result)


def test_prompts_that_a_bot_was_trained_on_are_left_out():
    new = [row | {"trained_on": n < 20} for n, row in enumerate(rated(NEW))]
    result = bpg_jax.compare(rated(OLD), new)
    assert (result.pairs, result.trained_on) == (40, 20)
    assert result.difference == pytest.approx(np.mean((NEW - OLD)[20:]))


def test_choices_are_counted_with_their_ties():
    def side(outcomes):
        rows = enumerate(outcomes)
        return [{"prompt": n, "completion": x, "comparison_id": n, "outcome": x} for n, x in rows]

    old = side(["loss"] * 14 + ["tie"] * 4 + ["win"] * 2)
    result = bpg_jax.compare(old, side(["win"] * 14 + ["tie"] * 4 + ["loss"] * 2))
    assert (result.verdict, result.comparisons, result.differing) == ("better", 20, 16)
    assert (result.candidate_rating, result.difference) == pytest.approx((0.8, 0.6))


@pytest.mark.parametrize(("wave", "blind"), [("one", True), ("another", False)])
def test_only_one_test_of_both_bots_is_blind(wave, blind):
    old, new = rated(OLD, blinded_by="bpg", wave="one"), rated(NEW, blinded_by="bpg", wave=wave)
    assert bpg_jax.compare(old, new).blind == blind
    assert not bpg_jax.compare(rated(OLD, blind=True), rated(NEW, blind=True)).blind


@pytest.mark.parametrize("unit", [1e-200, 1e12])
def test_the_unit_changes_nothing(unit):
    half = np.where(np.arange(60) % 3, 1, np.nan)
    old, new = np.array([OLD, OLD * half + 1]), np.array([NEW * half, NEW + 1])
    plain, scaled = (bpg_jax.compare(*panel(old * x, new * x, "ab")) for x in (1, unit))
    assert (scaled.verdict, scaled.t_test_p) == ("better", pytest.approx(plain.t_test_p))
    assert np.divide(scaled.interval, unit) == pytest.approx(plain.interval)


def test_raters_who_each_give_one_rating_show_no_pattern():
    ones = np.ones(60)
    result = bpg_jax.compare(*panel([ones, 2 * ones], [UNSEEN, 2 * ones], "ab"))
    assert "no pattern" in result.withheld
