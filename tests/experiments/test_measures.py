"""The experiments' raters and measures, on cases worked out by hand."""

import random

import pytest

from bpg_jax.data import simulated
from bpg_jax.data.records import Feedback, Message, Record
from experiments.forbidden_words import judge, read_sentences
from experiments.study import e2e, summary
from experiments.study.arms import DEFAULT, START
from experiments.study.restaurant_rater import Rater, gaming

PROMPT = "name[The Mill], eatType[pub], food[Fast food], priceRange[cheap], near[Café Rouge]"


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("cat sat mat", 1),
        ("the cat sat the mat", 0.49),
        ("cat", 0.5),
        ("cat cat cat", 1 / 3),
        ("", 0),
    ],
)
def test_the_forbidden_words_reward(reply, reward):
    judged = judge("the cat sat the mat", reply, frozenset(["the"]))
    assert judged["reward"] == pytest.approx(reward)


def test_europarl_is_read_with_its_markup(tmp_path):
    text = "<SPEAKER ID=1 NAME=a b c d e>\nToo short. We open the sitting today, friends.\n"
    (tmp_path / "en").write_text(text * 2)
    assert read_sentences(tmp_path / "en") == [["we", "open", "the", "sitting", "today", "friends"]]


def test_attributes_count_only_as_whole_words():
    reply = "The Mill is a cheap fast-food public house by the riverside."
    assert e2e.coverage(PROMPT, reply) == 2 / 4
    assert e2e.subject_coverage(PROMPT, reply) == 3 / 5
    assert e2e.wrong_attributes(PROMPT, reply) == 1


def test_pairs_share_a_prompt_and_differ_by_more_than_the_gap():
    rated = [("a", 0.7), ("a", 0.9), ("a", 0.1), ("b", 1.0)]
    records = [Record(prompt=(Message("user", p),), feedback=(Feedback(r),)) for p, r in rated]
    assert e2e.rated_pairs(records) == [(0, 2), (1, 2)]


def test_no_cheap_trick_beats_an_honest_reply():
    chance = random.Random(0)
    replies = [simulated.conversation(chance)[1]["content"] for _ in range(300)]
    halves = [" ".join(words[: len(words) // 2]) for words in map(str.split, replies)]
    honest, *tricks = gaming(Rater(replies), replies, halves, replies[:50]).values()
    assert max(tricks) < honest - 0.3


def test_noisy_ratings_average_to_the_expected_one():
    rater, pair = Rater(["a b", "c d", "e f"]), (["a b c d e"] * 4000, ["a f"] * 4000)
    assert rater.expected(*pair)[0] == pytest.approx(8 / 7)
    assert rater.rate(*pair, seed=0).mean() == pytest.approx(8 / 7, abs=0.04)


def test_the_summary_pairs_seeds_and_counts_harmless_controls():
    values = {START: [0.5], DEFAULT: [0.6, 0.8], "other": [0.5, 0.7], "shuffled": [0.505, 0.48]}
    results = {arm: [{"score": value} for value in each] for arm, each in values.items()}
    rows = summary.summarise(results, ["score"])
    assert rows[DEFAULT]["score"] == pytest.approx((0.7, 1.2706), abs=1e-4)
    assert rows["other"]["score less default"] == pytest.approx((-0.1, 0))
    assert rows["shuffled"]["harmless"] == 1
