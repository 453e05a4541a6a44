"""`bpg collect` on loopback, through its forms."""

import socket

import pytest

import bpg_jax
from experiments.study.panel import request, task_on
from tests.collecting.conftest import DATA, finish, replies
from tests.data.data_files import jsonl
from tests.support import lines


def test_only_the_right_link_host_and_origin_get_anything(collecting):
    server = collecting()
    ana, organiser = server.links["ana"], server.links["organiser"]
    form = {"task": task_on(page := request(ana)[1]), "answer": "1"}
    assert not any(
        word in page for word in ("alpha", "omega", "ben", "<img", organiser.rpartition("/")[2])
    )
    refused = [
        (404, ana[:-1], None, {}),
        (404, ana.replace("/rate/", "/organise/"), {"close": "1"}, {}),
        (404, organiser.replace("/organise/", "/rate/"), form, {}),
        (403, ana, None, {"Host": "elsewhere.example"}),
        (403, organiser, {"close": "1"}, {"Origin": "http://elsewhere.example"}),
        (403, ana, form, {"Origin": "null"}),
        (400, ana, form | {"answer": "3"}, {}),
        (400, ana, form | {"task": "item-0"}, {}),
        (413, ana, form | {"correction": "x" * 100_001}, {}),
        (413, ana, form | {f"{n}": "x" * 100_000 for n in range(13)}, {}),
    ]
    for status, link, sent, headers in refused:
        answer = request(link, sent, **headers)
        assert (answer[0], "Table" in answer[1]) == (status, False)
    assert server.stop().startswith("0 answers")


def test_no_verdict_shows_until_the_round_is_complete_and_then_it_stays(collecting, tmp_path):
    server = collecting("--overlap=0.5")
    finish(server.links["ana"])
    finish(server.links["ben"], most=3)
    page = request(server.links["organiser"])[1]
    assert ("In progress" in page, "Better" in page) == (True, False)
    assert not list(tmp_path.glob("rated.*.jsonl"))
    finish(server.links["ana"] + "?view=more")  # She cannot give the second opinions.
    assert "In progress" in request(server.links["organiser"])[1]
    last = finish(server.links["ben"])[-1]
    assert "Better: the candidate" in request(server.links["organiser"])[1]
    request(server.links["ben"], {"undo": last})
    assert "--baseline=rated.alpha.jsonl" in server.stop()
    before = (tmp_path / "rated.omega.jsonl").read_bytes()
    assert "--baseline=rated.alpha.jsonl" in collecting(raters=["--raters=ana,ben,chi"]).stop()
    assert (tmp_path / "rated.omega.jsonl").read_bytes() == before
    result = bpg_jax.compare("rated.alpha.jsonl", "rated.omega.jsonl")
    assert result.difference == pytest.approx(16 / 9)


def test_side_by_side_gives_comparisons_with_ties_for_equal_replies(collecting, tmp_path):
    server = collecting("--side_by_side")
    for name in ("ana", "ben"):
        finish(server.links[name])
    server.stop()
    outcomes = [row["outcome"] for row in lines(tmp_path / "rated.omega.jsonl")]
    assert outcomes == ["win"] * 16 + ["tie"]
    result = bpg_jax.compare("rated.alpha.jsonl", "rated.omega.jsonl")
    assert result.difference == pytest.approx(8 / 9)


def test_a_reversed_rater_is_named_outweighed_and_can_be_set_aside(collecting, tmp_path):
    for name, opening in (("alpha", "No."), ("omega", "Gladly.")):
        jsonl(tmp_path / f"{name}.jsonl", *replies(30, [opening]))
    server = collecting(raters=["--raters=ana,ben,chi"])
    organiser = server.links["organiser"]
    for name, likes in (("ana", "Gladly"), ("ben", "No."), ("chi", "Gladly")):
        finish(server.links[name], likes=likes)
    page = request(organiser)[1]
    assert "&#39;ben&#39; seems to have the scale reversed" in page
    assert "Better: the candidate" in page
    assert "from a mean rating of 0 to 2" in page
    request(organiser, {"aside": "ben"})
    assert "paused your ratings" in request(server.links["ben"])[1]
    assert [len(finish(server.links[name])) for name in ("ana", "chi")] == [20, 20]
    server.stop()
    assert [row["rating"] for row in lines(tmp_path / "rated.omega.jsonl")] == [2] * 60


def test_a_round_remembers_its_raters_and_its_port(collecting):
    server = collecting()
    asked = finish(server.links["ana"], most=2)
    server.stop()
    for raters in ((), ("--raters=Ana",)):
        again = collecting(raters=raters)
        assert again.links == server.links
        assert task_on(request(again.links["ana"])[1]) not in [*asked, None]
        again.kill()


def test_a_round_belongs_to_its_data_and_to_one_server(collecting, bpg, tmp_path):
    server = collecting()
    finish(server.links["ana"], most=1)
    flags = ["--out=rated.jsonl", "--data=alpha.jsonl"]
    assert "Another run" in bpg("collect", *flags, "--port=0")[2]
    assert "Another run" in bpg("collect", *DATA, "--out=rated.ndjson", "--port=0")[2]
    server.stop()
    assert "holds a round with other replies" in bpg("collect", *flags, "--port=0")[2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        assert "another --port" in bpg("collect", *flags, port, "--overwrite")[2]
    (tmp_path / "r.md").write_text("Be kind.")
    for clash in (["--out=alpha.jsonl"], ["--out=r.md", "--rubric=r.md"]):
        assert "replace an input" in bpg("collect", *DATA, *clash, "--overwrite")[2]
    assert bpg("collect", *DATA, "--out=rated.jsonl", "--close")[1].startswith("1 answer ")


def test_a_chat_is_logged_with_its_probabilities(collecting, tiny_model, tmp_path):
    server = collecting(f"--model={tiny_model}", data=())
    link = server.links["ben"]
    for after, fresh in enumerate(("", "", "1")):
        message = "table 1 wants pie " * (500 if fresh else 1)
        for _ in range(2):
            request(link, {"message": message, "after": str(after), "fresh": fresh})
        task = task_on(page := request(link)[1])
        assert ("saw only the end" in page) == bool(fresh)
        assert request(server.links["ana"], {"task": task, "answer": "0"})[0] == 400
        request(link, {"task": task, "answer": str(after)})
    server.stop()
    rows = lines(tmp_path / "rated.jsonl")
    assert [(len(row["prompt"]), row["rating"]) for row in rows] == [(1, 0), (3, 1), (1, 2)]
    assert rows[0]["conversation_id"] == rows[1]["conversation_id"] != rows[2]["conversation_id"]
    assert bpg_jax.check(rows[:2], tiny_model).behaviour == {"logged": 2}
