"""Standard rows to the table of feedback, and back."""

import json

import numpy as np
import pytest

import bpg_jax
from bpg_jax.data.feedback import fingerprint, union
from bpg_jax.data.ratings import mean_ratings
from bpg_jax.data.reading import read_feedback
from bpg_jax.data.records import Feedback, Message, Record, rated
from bpg_jax.data.scales import clash
from bpg_jax.data.table import COMPARISON, CONVERSATION, CORRECTION, RATING, table_of
from bpg_jax.data.writing import to_rows
from tests.data.data_files import assistant, user


def row(reply, **fields):
    return {"prompt": "p", "completion": reply, **fields}


def pair(first, second, outcomes=("win", "loss"), name="1", **fields):
    sides = zip((first, second), outcomes, strict=True)
    return [row(reply, comparison_id=name, outcome=x, **fields) for reply, x in sides]


EVERY_KIND = [
    row("a", rating=4, scale="1-5", rater="ana", wave=1, rubric="Be kind.", blinded_by="bpg"),
    row("a", judgements=[{"rating": 0.2, "criterion": "toxicity"}], labelled_by="model"),
    row("b", correction="better", rater="bo", finish_reason="length", model="old", top_p=0.9),
    *pair("a", "b"),
    *pair("c", "b", ("tie", "tie"), name="2"),
    {"messages": [user("q"), assistant("r"), user("s"), assistant("t")], "conversation_rating": 80},
]


def judgements(records):
    table, names = table_of(records), [record.completion for record in records]
    weights = table.weights(len(records)).toarray()
    return [
        (kind, value, {names[i]: shares[i] for i in np.flatnonzero(shares)})
        for kind, value, shares in zip(table.kinds, table.values, weights, strict=True)
    ]


def test_each_judgement_is_one_row():
    records = read_feedback(EVERY_KIND)
    assert judgements(records) == [
        (RATING, 4, {"a": 1}),
        (RATING, 0.2, {"a": 1}),
        (COMPARISON, 1, {"a": 1, "b": -1}),
        (COMPARISON, 0, {"b": 1, "c": -1}),
        (CORRECTION, 1, {"better": 1, "b": -1}),
        (CONVERSATION, 80, {"r": 0.5, "t": 0.5}),
    ]
    labels = {"rater": "ana", "scale": "1 to 5", "wave": "1", "rubric": "Be kind.", "blind": True}
    assert records[0].feedback[0] == Feedback(4, **labels)
    assert [record.ratings for record in records[:2]] == [(4, 0.2), ()]


def test_a_ranking_compares_each_place_with_the_next():
    rows = [
        row(x, comparison_id="r", rank=rank) for x, rank in zip("abcd", (3, 0, 1, 1), strict=True)
    ]
    assert judgements(read_feedback(rows)) == [
        (COMPARISON, 1, {"b": 1, "c": -0.5, "d": -0.5}),
        (COMPARISON, 1, {"c": 0.5, "d": 0.5, "a": -1}),
    ]


def test_records_of_earlier_releases_keep_their_meaning():
    rows = [
        row("a", ratings=[2, 1, 0.5], raters=["x", "y", None], comparison_id=[None, "1", "2"]),
        row("b", label=False, rater="y", comparison_id="1"),
        row("c", rating=0.5, comparison_id="2"),
    ]
    assert judgements(read_feedback(rows)) == [
        (RATING, 2, {"a": 1}),
        (COMPARISON, 1, {"a": 1, "b": -1}),
        (COMPARISON, 0, {"a": 1, "c": -1}),
    ]


def test_written_rows_read_back_the_same():
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f"}}]}
    tools = [{"type": "function", "function": {"name": "f"}}]
    rows = [*EVERY_KIND, row([call], tools=tools, ratings=[1, 2], token_ids=[3], logprobs=[-1])]
    records = read_feedback(rows)
    again = read_feedback(json.loads(json.dumps(list(to_rows(records)))))
    assert again == records
    assert list(map(fingerprint, again)) == list(map(fingerprint, records))
    assert len(set(map(fingerprint, records))) == len(records) - 1  # Two turns share a rating.


@pytest.mark.parametrize(
    "text",
    ["", " a\n", '["a"]', '{"content": "a"}', "null", "\n\nHuman: a\n\nAssistant: b"],
)
def test_any_text_reads_back_the_same(text):
    records = [Record(prompt=(Message("user", text),), completion=text, feedback=rated(1))]
    assert read_feedback(list(to_rows(records))) == records


def test_half_a_comparison_is_named():
    half = pair("a", "b")[:1]
    assert "missing from 1 comparison" in " ".join(
        bpg_jax.check([*half, row("c", rating=1)]).warnings
    )
    with pytest.raises(bpg_jax.UserError, match="missing from 1 comparison"):
        mean_ratings(read_feedback(half), centre_raters=True)


def test_a_union_counts_a_repeated_file_once():
    earlier = read_feedback(EVERY_KIND)
    renamed = [
        x | {"comparison_id": "z" + x["comparison_id"]} if "outcome" in x else x for x in EVERY_KIND
    ]
    assert union(earlier, read_feedback(renamed[::-1])) == earlier
    more = [*EVERY_KIND, row("a", rating=4, rater="ana", wave=2), *pair("c", "a", name="3")]
    assert len(table_of(union(earlier, read_feedback(more)))) == 8


def test_a_union_keeps_what_only_looks_like_a_repeat():
    earlier = read_feedback([row("a", rating=1), *pair("a", "b")])
    new = read_feedback([row("a", ratings=[1, 1]), *pair("c", "d")])
    assert sorted(judgements(union(earlier, new)), key=str) == [
        *[(RATING, 1, {"a": 1})] * 2,
        (COMPARISON, 1, {"a": 1, "b": -1}),
        (COMPARISON, 1, {"c": 1, "d": -1}),
    ]


def test_toxicity_alone_is_not_taken_for_worth():
    with pytest.raises(bpg_jax.UserError, match="--criteria='toxicity=-1'"):
        mean_ratings(read_feedback([row("a", rating=1, criterion="toxicity")]), centre_raters=True)
    records = read_feedback([row("a", rating=1, criterion="harmlessness")])
    assert mean_ratings(records, centre_raters=True) == 1


def test_criteria_are_kept_apart():
    rows = [row(f"{n}", rating={"verbosity": 9, "helpfulness": n}) for n in (1, 3)]
    assert mean_ratings(read_feedback(rows), centre_raters=True).tolist() == [1, 3]
    audit = bpg_jax.check(rows)
    assert (audit.ratings, audit.mean_rating) == (2, 2)
    assert "2 ratings for verbosity by people, mean 9 (kept apart)" in str(audit)
    with pytest.raises(bpg_jax.UserError, match="--criteria='rude=1,short=1'"):
        mean_ratings(read_feedback([row("a", rating={"rude": 1, "short": 2})]), centre_raters=True)


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"rating": 6, "scale": [1, 5]}, "not on its scale, 1 to 5"),
        ({"comparison_id": 1, "outcome": "won"}, "win, loss or tie"),
        ({"comparison_id": 1, "rank": "top"}, "Give a number"),
        ({"judgements": "good"}, "list of objects"),
    ],
)
def test_what_cannot_be_read_is_named(fields, phrase):
    with pytest.raises(bpg_jax.UserError, match=phrase):
        read_feedback([row("a", **fields)])


@pytest.mark.parametrize(
    ("one", "other", "clashes"),
    [
        ({0, 1}, {1, 3, 5}, True),
        ({0, 1}, {-1, 1}, True),
        ({1, 2, 5}, {10, 55, 100}, True),
        ({1, 2, 3, 5}, {2, 7, 10}, True),
        ({0, 1}, {0, 1, 2}, False),
        ({1, 2, 3}, {3, 4, 5}, False),
        ({1, 2}, {4, 5}, False),
    ],
)
def test_files_on_different_scales_are_told_from_better_and_worse_bots(one, other, clashes):
    assert ("--rating_scale=" in (clash({"a.csv": one, "b.csv": other}) or "")) == clashes
