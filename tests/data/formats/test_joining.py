import pytest

from bpg_jax import UserError
from tests.data.data_files import assistant, brief, jsonl, read, text, user

REPLIES = [
    {"id": 1, "sample_id": "2", "ticket": "A", "prompt": "a", "completion": "b", "rating": 0},
    {"id": 2, "sample_id": "1", "ticket": "B", "prompt": "c", "completion": "d"},
]


def joined(tmp_path, ratings, replies=REPLIES, **columns):
    ratings_file = str(text(tmp_path / "ratings.csv", ratings))
    return read(jsonl(tmp_path / "r.jsonl", *replies), ratings_file=ratings_file, **columns)[0]


@pytest.mark.parametrize(
    ("ratings", "id_column"),
    [
        ("sample_id,rating,rater\n2,4,ana\n1,5,bo\n", "id"),
        ("Ticket,sample_id,rating,rater\nA,1,4,ana\nB,2,5,bo\n", "ticket"),
        ("sample_id,rating,rater\n2,4,ana\n1,5,bo\n", "sample_id"),
    ],
)
def test_ratings_are_added_to_those_that_a_reply_has(tmp_path, ratings, id_column):
    records = joined(tmp_path, ratings, id_column=id_column)
    assert brief(records) == [("a", "b", (0, 4)), ("c", "d", (5,))]
    assert [(r.raters, r.sample_id) for r in records] == [((None, "ana"), "2"), (("bo",), "1")]


def test_a_conversations_rating_goes_to_its_last_reply(tmp_path):
    line = {"id": 7, "messages": [user("a"), assistant("b"), user("c"), assistant("d")]}
    records = joined(tmp_path, "id,stars\n7,3\n", [line], rating_column="stars")
    assert brief(records) == [("a|b|c", "d", (3,))]


@pytest.mark.parametrize(
    ("ratings", "message"),
    [
        ("id,rating\nZ,1\n", "No reply in .* has the id of a rating"),
        ("ticket,rating\nB,1\n", "ratings.csv, row 2 has no 'id'.*--id_column"),
        ("id,stars\n2,1\n", "ratings.csv, row 2 has no 'rating'.*--rating_column"),
        ("id,rating\n,1\n", "ratings.csv, row 2 has a rating but no id"),
        ("id,rating\n2,lots\n", "ratings.csv, row 2: the rating 'lots'"),
        ("id,rating\n2,\n", "ratings.csv holds no ratings"),
    ],
)
def test_a_faulty_ratings_file_names_the_cause(tmp_path, ratings, message):
    with pytest.raises(UserError, match=message):
        joined(tmp_path, ratings, REPLIES[1:])
