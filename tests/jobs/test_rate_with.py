"""A function as rater, and a model behind a stand-in server on loopback."""

import http.server
import json
import threading

import pandas as pd
import pytest

import bpg_jax
from bpg_jax import ModelRater, Scale, UserError
from bpg_jax.rating.model_rater import read_rating
from tests.data.data_files import jsonl, user
from tests.support import lines

ROWS = [{"prompt": f"Question {n}?", "completion": f"Reply {n}.", "rating": 9} for n in range(12)]


@pytest.fixture
def server():
    """It answers each request with `server.answer(reply)`: a text, or an HTTP status."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            running.requests.append((body, self.headers["authorization"]))
            answer = running.answer(json.loads(body["messages"][1]["content"])["reply"])
            choice = {"message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
            self.send_response(answer if isinstance(answer, int) else 200)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.url = [], f"http://127.0.0.1:{running.server_port}/v1"
        threading.Thread(target=running.serve_forever, daemon=True).start()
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


@pytest.mark.parametrize(
    ("answer", "rating"),
    [
        ("2", 2),
        ("It gives 1 fact.\n**Rating:** 1.5", 1.5),
        ('{"score": 0}', 0),
        ("<think>Rating: 0</think>Rating: 2/2", 2),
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
    troubles = {"Reply 1.": [429, 503], "Reply 2.": ["I cannot say."], "Reply 3.": [400]}
    server.answer = lambda x: (
        troubles[x].pop() if troubles.get(x) else f"Rating: {2 * ('Better' in x)}"
    )
    flags = [f"--rater_url={server.url}", "--rater_model=critic", "--rubric=Be fair.", "--json"]
    result = json.loads(
        bpg("rate", "--data=old.jsonl", "--data=new.jsonl", "--out=r.jsonl", *flags)[1]
    )
    assert (result["rated"], result["unreadable"], len(server.requests)) == (22, 2, 26)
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
