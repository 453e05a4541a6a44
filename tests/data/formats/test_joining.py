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
        ("id,mark\n2,1\n", "ratings.csv, row 2 has no 'rating'.*--rating_column=mark"),
        ("id,rating\n,1\n", "ratings.csv, row 2 has a rating but no id"),
        ("id,rating\n2,lots\n", "ratings.csv, row 2: the rating 'lots'"),
        ("id,rating\n2,\n", "ratings.csv holds no ratings"),
    ],
)
def test_a_faulty_ratings_file_names_the_cause(tmp_path, ratings, message):
    with pytest.raises(UserError, match=message):
        joined(tmp_path, ratings, REPLIES[1:])


TURNS = "Chat,Turn,prompt,completion\nx,1,a,b\nx,2,c,d\ny,1,e,f\n"


@pytest.mark.parametrize(
    ("ratings", "columns"),
    [
        ("chat,turn,rating\nx,2,5\ny,1,3\n", {}),
        ("chat,turn,rating\nx,2,5\ny,1,3\n", {"id_column": "Chat, Turn"}),
        ("prompt,completion,rating\nc,d,5\ne,f,3\n", {}),
    ],
)
def test_ratings_join_on_several_columns(tmp_path, ratings, columns):
    apart = text(tmp_path / "ratings.csv", ratings)
    records, _ = read(text(tmp_path / "r.csv", TURNS), ratings_file=str(apart), **columns)
    assert brief(records) == [("a|b|c", "d", (5,)), ("e", "f", (3,))]


def test_a_column_that_names_two_replies_is_refused(tmp_path):
    apart = str(text(tmp_path / "ratings.csv", "chat,turn,rating\nx,2,5\n"))
    with pytest.raises(UserError, match=r"also names the reply.*--id_column=chat,turn"):
        read(text(tmp_path / "r.csv", TURNS), ratings_file=apart, id_column="chat")


SCORES = (
    "id,traceId,source,name,dataType,value,stringValue,authorUserId\n"
    "s1,1,API,thumbs,BOOLEAN,1,True,\ns2,2,ANNOTATION,thumbs,CATEGORICAL,0,good,ana\n"
    "s3,2,EVAL,toxicity,NUMERIC,0.5,,\ns4,2,API,topic,CATEGORICAL,0,fees,\n"
)
TRACES = [{"id": n, "input": f"q{n}", "output": f"a{n}"} for n in (1, 2)]


@pytest.mark.parametrize("columns", [{}, {"id_column": "traceId", "rating_column": "value"}])
def test_scores_keep_their_criterion_rater_and_origin(tmp_path, columns):
    found = [
        (record.completion, x.value, x.criterion, x.rater, x.by_model)
        for record in joined(tmp_path, SCORES, TRACES, **columns)
        for x in record.feedback
    ]
    assert found == [
        ("a1", 1, "thumbs", None, False),
        ("a2", 1, "thumbs", "ana", False),
        ("a2", 0.5, "toxicity", None, True),
    ]


@pytest.mark.parametrize("ratings", [SCORES, "id,thumbs,toxicity\n2,1,0.5\n"])
def test_criteria_that_are_kept_apart_are_weighed_once(tmp_path, ratings):
    *_, record = joined(tmp_path, ratings, TRACES, criteria="thumbs=3,toxicity=-1")
    found = [(x.criterion, x.value) for x in record.feedback]
    assert found == [(None, 0.625), ("thumbs", 1), ("toxicity", 0.5)]


def test_a_name_beside_a_score_may_be_a_person(tmp_path):
    records = joined(tmp_path, "id,name,score\n1,Ana,4\n2,Bo,5\n", TRACES)
    assert [x.criterion for record in records for x in record.feedback] == [None, None]
