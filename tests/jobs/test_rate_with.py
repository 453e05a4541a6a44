"""A function as rater, and a model behind a stand-in server on loopback."""

import http.server
import json
import threading

import pandas as pd
import pytest

import bpg_jax
from bpg_jax import ModelRater, Scale, UserError
from bpg_jax.rating.chat_server import ChatServer
from bpg_jax.rating.model_rater import read_rating
from tests.data.data_files import jsonl, user
from tests.support import lines

ROWS = [{"prompt": f"Question {n}?", "completion": f"Reply {n}.", "rating": 9} for n in range(12)]


def said(content, finish_reason="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}]}


def refusal(message, status=400, **fields):
    return status, {"error": {"message": message, "type": "invalid_request_error", **fields}}


@pytest.fixture
def server():
    """It answers with `server.answer(reply)`: a text, an HTTP status, or a status and a body.

    `server.objects(path, headers, body)` may refuse the request first.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            running.requests.append((body, self.headers["authorization"]))
            answer = running.objects(self.path, self.headers, body) or running.answer(
                json.loads(body["messages"][-1]["content"])["reply"]
            )
            if not isinstance(answer, tuple):
                answer = refusal("Not now.", answer) if isinstance(answer, int) else said(answer)
            self.send_response(answer[0])
            self.send_header("content-type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(answer[1]).encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.url = [], f"http://127.0.0.1:{running.server_port}/v1"
        running.objects, running.answer = lambda *_: None, lambda reply: "Rating: 1"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def test_a_function_rates_each_record_in_order():
    rows = [ROWS[0], {"prompt": [user("Hi")], "completion": "Hello"}, ROWS[1]]
    asked = []

    def length(prompt, reply):
        asked.append(prompt)
        return len(reply) if reply != "Reply 1." else float("nan")

    result = bpg_jax.rate_with(length, pd.DataFrame(rows))
    assert asked == ["Question 0?", [user("Hi")], "Question 1?"]
    assert ([row["rating"] for row in result.records], result.unreadable) == ([8, 5, None], 1)
    assert "model-labelled" in str(bpg_jax.compare(result, result))
    with pytest.raises(UserError, match="Return a number"):
        bpg_jax.rate_with(lambda prompt, reply: "good", rows)
    with pytest.raises(UserError, match="raised ZeroDivisionError"):
        bpg_jax.rate_with(lambda prompt, reply: 1 / 0, rows)


def test_a_function_s_ratings_carry_what_is_known_of_them():
    rows = [{"prompt": "Hi", "completion": "Hello", "wave": 3}]
    [row] = bpg_jax.rate_with(lambda *_: 4, rows, rater="rule", rubric="Greet.", best=5).records
    labels = {"rater": "rule", "scale": "0 to 5", "labelled_by": "model", "rubric": "Greet."}
    assert row == rows[0] | {"rating": 4} | labels
    assert "scale" not in bpg_jax.rate_with(lambda *_: 4, rows).records[0]
    with pytest.raises(UserError, match="not on the scale"):
        bpg_jax.rate_with(lambda *_: 4, rows, best=3)


@pytest.mark.parametrize(
    ("answer", "rating"),
    [
        ("2", 2),
        ("It gives 1 fact.\n**Rating:** 1.5", 1.5),
        ('{"score": 0}', 0),
        ("Rating: 0, or rather, Rating: 2/2", 2),
        ("Rating: 1/10", None),
        ("Rating: 7", None),
        ("Rating: 1 or 2", None),
        ("I would give it 1 of my 2 thumbs", None),
    ],
)
def test_an_answer_is_read_or_counted_as_unreadable(answer, rating):
    assert read_rating(answer, Scale()) == rating


def test_a_model_is_retried_and_its_round_goes_to_compare(server, bpg, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-host")
    jsonl(tmp_path / "old.jsonl", *ROWS)
    jsonl(
        tmp_path / "new.jsonl",
        *(row | {"completion": "Better " + row["completion"]} for row in ROWS),
    )
    troubles = {"Reply 1.": [429, 503], "Reply 2.": ["I cannot say."]}
    server.answer = lambda x: (
        troubles[x].pop() if troubles.get(x) else f"Rating: {2 * ('Better' in x)}"
    )
    flags = [f"--rater_url={server.url}", "--rater_model=critic", "--rubric=Be fair.", "--json"]
    result = json.loads(
        bpg("rate", "--data=old.jsonl", "--data=new.jsonl", "--out=r.jsonl", *flags)[1]
    )
    assert (result["rated"], result["unreadable"], len(server.requests)) == (23, 1, 26)
    body, key = server.requests[0]
    assert (body["temperature"], "Be fair." in body["messages"][0]["content"], key) == (
        0,
        True,
        "Bearer none",
    )
    verdict = bpg("compare", "--baseline=r.old.jsonl", "--candidate=r.new.jsonl")[1]
    assert (verdict[:6], "model-labelled" in verdict) == ("Better", True)


def test_a_model_resumes_after_its_server_fails(server, tmp_path):
    rater = ModelRater(server.url, "critic", "Be fair.", at_once=1, retries=0)
    server.answer = lambda reply: 500 if reply == "Reply 5." else "1"
    with pytest.raises(UserError, match="then resumes"):
        bpg_jax.rate_with(rater, ROWS, tmp_path / "r.jsonl")
    server.answer = lambda reply: "2"
    bpg_jax.rate_with(rater, ROWS, tmp_path / "r.jsonl")
    assert [row["rating"] for row in lines(tmp_path / "r.jsonl")] == [1] * 5 + [2] * 7


def test_no_readable_answer_is_an_error_that_blocks_nothing(server, tmp_path):
    rater = ModelRater(server.url, "critic", "Be fair.")
    server.answer = lambda reply: "Lovely."
    with pytest.raises(UserError, match=r"None of the 12 .*Lovely"):
        bpg_jax.rate_with(rater, ROWS, tmp_path / "r.jsonl")
    server.answer = lambda reply: "1"
    assert bpg_jax.rate_with(rater, ROWS, tmp_path / "r.jsonl").unreadable == 0


def test_a_reasoning_model_gets_no_setting_that_it_refuses(server):
    def objects(path, headers, body):
        if "max_tokens" in body:
            text = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            return refusal(text, param="max_tokens", code="unsupported_parameter")
        if body.get("temperature", 1) != 1:
            text = "Unsupported value: 'temperature' does not support 0 with this model."
            return refusal(text, param="temperature", code="unsupported_value")

    server.objects = objects
    result = bpg_jax.rate_with(ModelRater(server.url, "o3", "Be fair.", at_once=1), ROWS)
    assert {(x["rating"], x["scale"], x["rubric"]) for x in result.records} == {
        (1, "0 to 2", "Be fair.")
    }
    assert len(server.requests) == 1 + 12
    asked = [user('{"reply": ""}')]
    answer = ChatServer(server.url, "o3").answer(asked, temperature=0, max_tokens=99)
    assert (answer, server.requests[-1][0]["max_completion_tokens"]) == (("Rating: 1", True), 99)


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Rating: 0"}]}


@pytest.mark.parametrize(
    ("answer", "rating"),
    [
        (said([{"type": "text", "text": "Rating:"}, THOUGHT, {"type": "text", "text": " 2"}]), 2),
        (said("Rating: 2", reasoning="Rating: 0"), 2),
        (said("<think>Rating: 0</think>2"), 2),
        (said(None, "length", reasoning="Rating: 0, unless"), None),
        (said([THOUGHT], "length"), None),
        (said("<think>Rating: 0, unless"), None),
    ],
)
def test_thoughts_are_never_read_as_the_rating(server, answer, rating):
    server.answer, rater = lambda reply: answer, ModelRater(server.url, "critic", "Be fair.")
    if rating is None:
        with pytest.raises(UserError, match="cut off mid-thought"):
            bpg_jax.rate_with(rater, ROWS[:1])
    else:
        assert rater("Hi", "Hello") == rating


def test_a_refusal_is_shown_and_asked_again_under_the_same_rubric(server, bpg, tmp_path):
    data, out = jsonl(tmp_path / "old.jsonl", *ROWS), tmp_path / "r.jsonl"
    command = ["rate", f"--data={data}", f"--out={out}", f"--rater_url={server.url}"]
    command += ["--rater_model=critic", "--rubric=Be fair."]
    too_long = refusal("This model's maximum context length is 8 tokens.")
    server.answer = lambda reply: too_long if reply == "Reply 5." else "1"
    status, _, errors = bpg(*command)
    assert (status, len(lines(out))) == (2, 11)
    assert all(text in errors for text in ("1 reply got no answer", "line 6", "is 8 tokens."))
    assert "already exists" in bpg(*command[:-1], "--rubric=Be harsh.")[2]
    server.answer = lambda reply: "2"
    assert (bpg(*command)[0], len(server.requests)) == (0, 13)
    assert [row["rating"] for row in lines(out)] == [1] * 5 + [2] + [1] * 6
    bpg(*command[:-1], "--rubric=Be harsh.", "--overwrite")
    assert {(row["rating"], row["rubric"]) for row in lines(out)} == {(2, "Be harsh.")}


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions"])
def test_an_address_from_azure_works(server, monkeypatch, ending):
    monkeypatch.setenv("BPG_RATER_API_KEY", "made-up")
    base, query = "/openai/deployments/critic", "?api-version=2024-10-21"
    wanted = (f"{base}/chat/completions{query}", "made-up")
    server.objects = lambda path, headers, _: (path, headers["api-key"]) != wanted and 404
    url = server.url.removesuffix("/v1") + base + ending + query
    assert ModelRater(url, "critic", "Be fair.")("Hi", "Hello") == 1
