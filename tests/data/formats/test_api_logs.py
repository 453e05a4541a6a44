import pytest

from bpg_jax import UserError
from bpg_jax.data.reading import read_prompts, read_records
from bpg_jax.data.records import Origin
from bpg_jax.data.writing import write_records
from tests.data.data_files import assistant, brief, jsonl, read, text, user


def request(prompt, **settings):
    return {"model": "alias", "messages": [user(prompt)], "logprobs": True, **settings}


def choice(reply, tokens=(), **fields):
    content = [{"token": token, "logprob": -0.5, "bytes": None} for token in tokens]
    logprobs = {"content": content} if tokens else None
    return {"message": assistant(reply), "logprobs": logprobs, "finish_reason": "stop", **fields}


def response(name, *choices):
    return {"id": f"chatcmpl-{name}", "model": "bot", "choices": list(choices)}


def batch_input(name, body):
    return {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}


def batch_output(name, body, status=200):
    wrapped = {"status_code": status, "request_id": f"req_{name}", "body": body}
    return {"id": f"batch_req_{name}", "custom_id": name, "response": wrapped, "error": None}


def one(tmp_path, asked, answered):
    path = jsonl(tmp_path / "log.jsonl", {"request": asked, "response": answered})
    (record,), warnings = read(path, "replies")
    return record, warnings


def test_a_vllm_exchange_gives_everything_that_training_needs(tmp_path):
    answered = response("x", choice("Hi", ["Hi", ""], token_ids=[9, 2]))
    record, warnings = one(tmp_path, request("a", temperature=0.6, top_k=-1), answered)
    assert brief([record]) == [("a", "Hi", ())]
    assert (record.token_ids, record.logprobs, record.finished) == ((9, 2), (-0.5, -0.5), True)
    assert record.origin == Origin(
        model="bot", temperature=0.6, left_to_server=("top_p", "min_p", "repetition_penalty")
    )
    assert "left top_p, min_p, repetition_penalty to the server" in warnings
    write_records(tmp_path / "out.jsonl", [record.fields])
    assert read_records(tmp_path / "out.jsonl") == [record]


def test_ids_may_be_spelled_as_tokens_and_a_cut_reply_has_no_end(tmp_path):
    cut = choice("Hi", ["token_id:9"], finish_reason="length")
    record, _ = one(tmp_path, request("a"), response("x", cut))
    assert (record.token_ids, record.logprobs, record.finished) == ((9,), (-0.5,), False)


def test_logprobs_without_the_end_token_are_set_aside_when_a_character_spans_tokens(tmp_path):
    halves = choice("👍", ["\\xf0\\x9f", "\\x91\\x8d"])
    for entry, start in zip(halves["logprobs"]["content"], (0, 2), strict=True):
        entry["bytes"] = list("👍".encode()[start : start + 2])
    record, warnings = one(tmp_path, request("a"), response("x", halves))
    assert (record.completion, record.logprobs) == ("👍", None)
    assert "the end token has none" in warnings


@pytest.mark.parametrize("setting", [{"top_k": 40}, {"presence_penalty": 0.5}])
def test_logprobs_from_a_reshaped_distribution_are_set_aside(tmp_path, setting):
    record, warnings = one(tmp_path, request("a", **setting), response("x", choice("b", ["b", ""])))
    assert record.logprobs is None
    assert f"{next(iter(setting))} changed the sampling" in warnings


def test_the_completions_endpoint(tmp_path):
    logprobs = {"tokens": ["b", "</s>"], "token_logprobs": [-1.0, -2.0]}
    record, _ = one(tmp_path, {"prompt": "a"}, response("x", {"text": "b", "logprobs": logprobs}))
    assert (brief([record]), record.logprobs) == ([("a", "b", ())], (-1, -2))


def test_the_responses_endpoint(tmp_path):
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "b"}],
    }
    answered = {
        "object": "response",
        "status": "incomplete",
        "output": [{"type": "reasoning"}, said],
    }
    record, _ = one(tmp_path, {"instructions": "Be brief", "input": "a"}, answered)
    assert (brief([record]), record.finished) == ([("Be brief|a", "b", ())], False)


@pytest.mark.parametrize(
    "ratings",
    [
        "custom_id;rating\nq1;1,5\nq2;2\nq1;0\nq9;1\n",
        "id,rating\nchatcmpl-1,1.5\nchatcmpl-2,2\nchatcmpl-1,0\nchatcmpl-9,1\n",
        "id,Request ID,rating\nq2,req_q1,1.5\nq1,req_q2,2\n3,req_q1,0\n4,req_q9,1\n",
    ],
)
def test_batch_files_and_ratings_are_joined_by_id_not_by_order(tmp_path, ratings):
    asked = [batch_input(f"q{n}", request(f"a{n}")) for n in (1, 2, 3)]
    answered = [
        batch_output("q2", response(2, choice("b2"))),
        batch_output("q3", {"error": {"message": "busy"}}, status=429),
        batch_output("q1", response(1, choice("b1"))),
    ]
    records, warnings = read(
        jsonl(tmp_path / "output.jsonl", *answered),
        requests_file=str(jsonl(tmp_path / "input.jsonl", *asked)),
        ratings_file=str(text(tmp_path / "ratings.csv", ratings)),
    )
    assert brief(records) == [("a2", "b2", (2,)), ("a1", "b1", (1.5, 0))]
    assert "1 row where the request failed" in warnings
    assert "1 row of ratings whose id matches no reply" in warnings


def test_one_log_may_hold_requests_responses_and_ratings_in_any_order(tmp_path):
    lines = [
        {"id": "chatcmpl-x", "rating": "👍", "rater": "ana"},
        response("x", choice("b")),
        {"request_id": "x", "request": request("a")},
        {"request_id": "y", "request": request("never answered")},
    ]
    records, warnings = read(jsonl(tmp_path / "log.jsonl", *lines))
    assert (brief(records), records[0].raters) == ([("a", "b", (1,))], ("ana",))
    assert "1 row with no reply" in warnings


def test_a_batch_input_file_gives_prompts(tmp_path):
    path = jsonl(tmp_path / "input.jsonl", batch_input("q", request("a")))
    assert brief(read_prompts(path)) == [("a", None, ())]


def test_a_rating_must_name_one_of_several_choices(tmp_path):
    line = {"request": request("a"), "response": response("x", choice("b"), choice("c"))}
    path, ratings = jsonl(tmp_path / "log.jsonl", line), tmp_path / "ratings.csv"
    text(ratings, "id,rating\nchatcmpl-x-1,5\n")
    assert brief(read(path, ratings_file=str(ratings))[0]) == [("a", "c", (5,))]
    text(ratings, "id,rating\nchatcmpl-x,5\n")
    with pytest.raises(UserError, match=r"also names the reply at .*choice 0"):
        read(path, ratings_file=str(ratings))
    with pytest.raises(UserError, match="one rating for several choices"):
        read(jsonl(path, line | {"stars": 5}), rating_column="stars")
    line["response"]["choices"][0]["stars"] = 4
    assert brief(read(jsonl(path, line), rating_column="stars")[0]) == [("a", "b", (4,))]


def test_the_id_may_have_any_name(tmp_path):
    lines = [
        {"trace": 7, "request": request("a")},
        {"trace": 7, "response": response("x", choice("b"))},
        {"trace": "7", "rating": 2},
    ]
    records, _ = read(jsonl(tmp_path / "log.jsonl", *lines), id_column="trace")
    assert brief(records) == [("a", "b", (2,))]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([response("x", choice("b"))], "--requests_file"),
        ([batch_input("q", request("a")), batch_input("q", request("b"))], "id of another request"),
        ([{"request": request("a"), "response": response("x", {"delta": {}})}], "streamed"),
        ([{"request": request("a"), "response": response("x", {"message": 3})}], "not shaped like"),
    ],
)
def test_a_faulty_log_names_the_cause(tmp_path, lines, message):
    with pytest.raises(UserError, match=message):
        read(jsonl(tmp_path / "log.jsonl", *lines))
