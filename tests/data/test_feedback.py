"""Whole conversations, comparisons, corrections, criteria, and raters who go wrong."""

import random

import pytest

import bpg_jax
from bpg_jax.data.ratings import mean_ratings
from bpg_jax.data.reading import read_feedback, read_rated
from experiments.feedback import five_raters
from tests.data.data_files import assistant, brief, read, user

CHAT = [user("a"), assistant("b"), user("c"), assistant("d")]


def test_a_conversation_s_rating_is_one_rating_of_all_its_turns():
    rows = [
        {"messages": CHAT, "conversation_rating": 80},
        {"messages": CHAT[2:], "conversation_rating": 20},
    ]
    audit = bpg_jax.check(rows)
    assert (audit.replies, audit.ratings, audit.mean_rating, audit.skipped) == (3, 2, 50, {})
    plain = [{"messages": CHAT, "rating": 80}]
    assert [bpg_jax.check(plain, whole_conversations=x).replies for x in (False, True)] == [1, 2]
    with pytest.raises(bpg_jax.UserError, match="only whole conversations"):
        read_rated(rows)


def test_comparisons_and_corrections_are_not_ratings():
    rows = [
        {"prompt": "p", "chosen": "x", "rejected": "y"},
        {"prompt": "p", "response_a": "y", "response_b": "z", "winner": "tie"},
        {"prompt": "p", "completion": "z", "correction": "w"},
    ]
    records = read_feedback(rows)
    assert [record.completion for record in records] == list("xyzw")
    audit = bpg_jax.check(rows)
    assert (audit.comparisons, audit.ties, audit.corrections, audit.ratings) == (2, 1, 1, 0)
    assert "w" not in [record.completion for record in read_rated(rows)]  # No bot wrote it.


def test_other_kinds_join_the_scale_of_the_plain_ratings():
    stars = [{"prompt": f"{n}", "completion": "s", "rating": n} for n in (1, 5)]
    wholes = [
        {"messages": [user(f"{n}"), assistant("w")], "conversation_rating": n} for n in (40, 90)
    ]
    rows = [*stars, *wholes, {"prompt": "p", "chosen": "x", "rejected": "y"}]
    assert mean_ratings(read_feedback(rows), centre_raters=True).tolist() == [1, 5, 1, 5, 4, 2]


def test_criteria_are_weighed():
    row, parts = {"prompt": "p", "completion": "c"}, {"Helpful": 5, "rude": 1}
    for rows in ([row | parts], [row | {"rating": parts}]):
        assert brief(read(rows, criteria="helpful=3,rude=-1")[0]) == [("p", "c", (3.5, 5, 1))]
    assert "no overall rating" in read([row | parts, row | {"rude": 1}], criteria="helpful,rude")[1]
    with pytest.raises(bpg_jax.UserError, match="No row has the criterion 'kind'"):
        read([row | parts], criteria="helpful,kind")


def faults(rows):
    return {report.name: report.fault for report in bpg_jax.check(rows).by_rater if report.fault}


@pytest.mark.parametrize("overlap", [0, 0.3, 1])
@pytest.mark.parametrize("seed", range(4))
def test_a_reversed_rater_is_named_and_no_other(seed, overlap):
    assert faults(five_raters(seed, 500, overlap, reverse=True)) == {f"{seed}": "reversed"}
    assert faults(five_raters(seed, 500, overlap, reverse=False)) == {}


@pytest.mark.parametrize("fault", ["constant", "random"])
def test_a_careless_rater_is_named(fault):
    chance, rows = random.Random(0), five_raters(0, 500, 1, reverse=False)
    for row in (row for row in rows if row["rater"] == "3"):
        row["rating"] = 2 if fault == "constant" else chance.randrange(3)
    assert faults(rows) == {"3": fault}


def test_of_two_who_disagree_neither_is_named():
    rows = [
        {"prompt": f"{n}", "completion": "c", "ratings": [n % 2, 1 - n % 2], "raters": ["a", "b"]}
        for n in range(60)
    ]
    audit = bpg_jax.check(rows)
    assert [(x.fault, round(x.agreement)) for x in audit.by_rater] == [(None, -1), (None, -1)]
    assert "barely agree" in " ".join(audit.warnings)


def test_a_rater_who_picks_the_worse_side_is_named():
    chance, rows = random.Random(0), []
    for number in range(200):
        good = chance.choice("ab")
        for rater in chance.sample(range(5), 2):
            is_right = (chance.random() < 0.9) != (rater == 2)
            winner = good if is_right else "ab".replace(good, "")
            rows.append(
                {
                    "prompt": f"{number}",
                    "response_a": "x",
                    "response_b": "y",
                    "winner": winner,
                    "rater": rater,
                }
            )
    assert faults(rows) == {"2": "reversed"}
