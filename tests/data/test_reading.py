import json
import logging

import pytest

from bpg_jax import Columns, UserError
from bpg_jax.data.containers import text as limits
from bpg_jax.data.fields.messages import MAX_MESSAGES
from bpg_jax.data.reading import read_prompts, read_rated, read_records
from bpg_jax.data.writing import write_records
from bpg_jax.terminal import log
from tests.data.data_files import assistant, brief, jsonl, read, text, user

PLAIN = {"prompt": "a", "completion": "b"}
PARTS = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "x"}}]
PAIR = [("a", "good", (1,)), ("a", "bad", (0,))]
SHAPES = {
    "strings": (PLAIN | {"rating": 2}, [("a", "b", (2,))]),
    "several ratings": (PLAIN | {"ratings": [1, None, "3"]}, [("a", "b", (1, 3))]),
    "a label": (PLAIN | {"label": False}, [("a", "b", (0,))]),
    "a topic is no label": (PLAIN | {"label": "billing"}, [("a", "b", ())]),
    "lists": ({"prompt": [user("a")], "completion": [assistant("b")]}, [("a", "b", ())]),
    "parts": ({"prompt": [user(PARTS)], "completion": "b"}, [("a", "b", ())]),
    "a conversation": (
        {"messages": [user("a"), assistant("b", rating=1), user("c"), assistant("d")], "rating": 2},
        [("a", "b", (1,)), ("a|b|c", "d", (2,))],
    ),
    "a tool call": (
        {"messages": [user("a"), assistant(None, tool_calls=[{}]), assistant("b")]},
        [("a", "", ()), ("a|", "b", ())],
    ),
    "a pair": ({"prompt": "a", "chosen": "good", "rejected": "bad"}, PAIR),
    "a pair that holds its prompt": (
        {"chosen": [user("a"), assistant("good")], "rejected": [user("a"), assistant("bad")]},
        PAIR,
    ),
    "a pair of whole texts": (
        {"chosen": "It is great", "rejected": "It is grim"},
        [("It is", " great", (1,)), ("It is", " grim", (0,))],
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_is_read_and_survives_being_written(tmp_path, shape):
    row, expected = SHAPES[shape]
    records, _ = read(jsonl(tmp_path / "r.jsonl", row | {"shop": {"id": 7}}), "replies")
    assert brief(records) == expected
    write_records(tmp_path / "out.jsonl", (record.fields for record in records))
    again = read_records(tmp_path / "out.jsonl")
    assert again == records
    assert again[0].fields["shop"] == {"id": 7}


def test_one_json_array_reads_as_json_lines(tmp_path):
    path = text(tmp_path / "r.json", json.dumps([PLAIN, PLAIN], indent=2))
    assert [record.place for record in read_records(path)] == [f"{path}, item {n}" for n in (1, 2)]


def test_a_conversation_that_awaits_a_reply_gives_that_prompt(tmp_path):
    path = jsonl(tmp_path / "r.jsonl", {"messages": [user("a"), assistant("b"), user("c")]})
    assert [prompt for prompt, _, _ in brief(read_prompts(path))] == ["a", "a|b|c"]


def test_rows_about_one_reply_merge_but_two_draws_do_not(tmp_path):
    rows = [
        PLAIN | {"rating": 1, "rater": "ana", "sample_id": "x"},
        PLAIN | {"rating": 2, "sample_id": "y"},
        PLAIN | {"rating": 3, "sample_id": "x", "logprobs": [-1, -2]},
    ]
    first, second = read_rated(jsonl(tmp_path / "r.jsonl", *rows))
    assert (first.ratings, first.raters, first.logprobs) == ((1, 3), ("ana", None), (-1, -2))
    assert second.ratings == (2,)
    write_records(tmp_path / "out.jsonl", [first.fields, second.fields])
    assert read_rated(tmp_path / "out.jsonl") == [first, second]


@pytest.mark.parametrize(
    ("given", "words", "expected"),
    [
        (["👍", "👎🏽", "Thumbs Up", "no", True], None, (1, 0, 1, 0, 1)),
        (["Good ", "N/A", "BAD", 1], "bad=0,good=2,n/a=", (2, 0, 1)),
        (["up", -1], "up=1", (1, -1)),
        (["３", " 2,5", "1e1"], None, (3, 2.5, 10)),
    ],
)
def test_ratings_may_be_thumbs_or_words(tmp_path, given, words, expected):
    path = jsonl(tmp_path / "r.jsonl", *(PLAIN | {"rating": rating} for rating in given))
    assert read_rated(path, Columns(rating_words=words))[0].ratings == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rating": float("nan")}, "not a finite number"),
        ({"rating": 10**400}, "not a finite number"),
        ({"rating": "great"}, "--rating_words"),
        ({"ratings": [4, "👍"]}, "mix '👍' with numbers"),
        ({"ratings": [1, 2], "raters": ["ana"]}, "1 raters for 2 ratings"),
        ({"completion": {"text": "b"}}, "not text"),
        ({"completion": "\ud83d"}, "half a character"),
        ({"completion": [user("b")]}, "not one assistant message"),
        ({"prompt": [{"role": "narrator", "content": "a"}]}, "'narrator' is not known"),
        ({"prompt": [user("a")] * (MAX_MESSAGES + 1)}, "over 1,000 messages"),
        ({"token_ids": [1, -2]}, "token_ids"),
        ({"logprobs": "high"}, "logprobs"),
        ({"top_p": 90}, "top_p is 90"),
        (dict.fromkeys(map(str, range(2001))), "over 2,000 fields"),
    ],
)
def test_a_faulty_record_names_its_line(tmp_path, fields, message):
    with pytest.raises(UserError, match=f"r.jsonl, line 2: .*{message}"):
        read_records(jsonl(tmp_path / "r.jsonl", PLAIN, PLAIN | fields))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        pytest.param('{"prompt": "a", "comple', "is not valid JSON", id="cut"),
        pytest.param('"a"', "is not a JSON object", id="no object"),
        pytest.param('{"a":' * 65 + "1" + "}" * 65, "is nested more than 64", id="deep"),
        pytest.param("[" * 1_000_000, "is nested more than 64", id="bottomless"),
        pytest.param("x" * (limits.MAX_LINE + 1), "is longer than 16,000,000", id="long"),
    ],
)
def test_a_broken_or_oversized_line_is_refused(tmp_path, line, message):
    with pytest.raises(UserError, match=f"line 3 {message}"):
        read_records(text(tmp_path / "r.jsonl", f"{json.dumps(PLAIN)}\n\n{line}\n"))


def test_nesting_up_to_the_limit_is_read(tmp_path):
    line = '{"prompt": "[[", "a":' + "[" * 63 + "]" * 63 + "}"
    assert brief(read_records(text(tmp_path / "r.jsonl", line))) == [("[[", None, ())]


def test_a_path_that_is_no_data_file_is_named(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read_records(tmp_path / "missing.jsonl")
    with pytest.raises(UserError, match="is a folder"):
        read_records(tmp_path)
    with pytest.raises(UserError, match="Unpack it"):
        read_records(text(tmp_path / "r.jsonl.zip", ""))


@pytest.mark.parametrize(
    ("logprobs", "cause"),
    [
        ([-1, -9999], "unknown"),
        ([-1, None], "unknown"),
        ([0.7, 0.2], "above 0"),
        ([-1], "each token"),
    ],
)
def test_unusable_logprobs_are_set_aside_aloud(tmp_path, logprobs, cause):
    path = jsonl(tmp_path / "r.jsonl", PLAIN | {"token_ids": [5.0, 1], "logprobs": logprobs})
    (record,), warnings = read(path, "replies")
    assert (record.token_ids, record.logprobs) == ((5, 1), None)
    assert cause in warnings


def test_skipped_rows_reach_the_log(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    path = jsonl(tmp_path / "r.jsonl", PLAIN | {"rating": 1}, PLAIN)
    with caplog.at_level(logging.WARNING, log.name):
        read_rated(path)
    assert caplog.messages == [f"Skipped 1 row with no rating (first: {path}, line 2)."]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = text(tmp_path / "out.jsonl", "old")
    with pytest.raises(TypeError):
        write_records(path, [PLAIN, {"prompt": object()}])
    assert [item.read_text() for item in tmp_path.iterdir()] == ["old"]
