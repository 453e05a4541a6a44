"""`bpg collect` as a process on loopback."""

import collections
import socket

import pytest

import bpg_jax
from bpg_jax.data.reading import read_replies
from bpg_jax.rating.blind import shuffled_items
from bpg_jax.rating.collecting.dealing import deal
from experiments.benchmark import collecting as load
from experiments.study.panel import replies_on, request, task_on
from tests.support import lines


def finish(link, most=99):
    for _ in range(most):
        if not (task := task_on(page := request(link)[1])):
            break
        likes = ["Gladly" in reply for reply in replies_on(page)]
        answer = str(2 * likes[0]) if len(likes) == 1 else "ab"[likes[1]]
        assert request(link, {"task": task, "answer": answer})[0] == 303


@pytest.mark.parametrize(("raters", "overlap"), [(1, None), (3, 0.25), (5, None)])
def test_work_is_dealt_evenly_and_a_prompt_stays_with_its_raters(raters, overlap):
    rows = [{"prompt": f"{n}", "completion": reply} for n in range(120) for reply in "ab"]
    names = [f"r{n}" for n in range(raters)]
    tasks = deal(shuffled_items(read_replies(rows), 0), names, side_by_side=False, overlap=overlap)
    assert (len(tasks), len({(task.items[0].prompt, task.raters) for task in tasks})) == (240, 120)
    loads = collections.Counter(name for task in tasks for name in task.raters)
    shared = collections.Counter(
        name for task in tasks if len(set(task.raters)) == 2 for name in task.raters
    )
    assert max(loads.values()) - min(loads.values()) <= 2
    assert {shared[name] for name in names} == {0 if raters == 1 else 40}


def test_only_the_right_link_host_and_origin_get_anything(collecting):
    server = collecting()
    ana, organiser = server.links["ana"], server.links["organiser"]
    form = {"task": task_on(page := request(ana)[1]), "answer": "1"}
    assert not any(
        word in page for word in ("alpha", "omega", "ben", "<img", organiser.rpartition("/")[2])
    )
    refused = [
        (404, ana[:-1], None, {}),
        (404, ana.replace("/rate/", "/organise/"), None, {}),
        (404, organiser.replace("/organise/", "/rate/"), form, {}),
        (403, ana, None, {"Host": "elsewhere.example"}),
        (403, ana, None, {"Origin": "http://elsewhere.example"}),
        (403, ana, form, {"Origin": "null"}),
        (400, ana, form | {"answer": "3"}, {}),
        (400, ana, form | {"task": "item-0"}, {}),
        (413, ana, form | {"correction": "x" * 10_001}, {}),
        (413, ana, form | {f"{n}": "x" * 9000 for n in range(23)}, {}),
    ]
    for status, link, sent, headers in refused:
        answer = request(link, sent, **headers)
        assert (answer[0], len(answer[1]) < 80) == (status, True)
    assert server.stop().startswith("0 answers")


def test_no_verdict_shows_until_the_round_is_complete(collecting, tmp_path):
    server = collecting("--overlap=0.5")
    finish(server.links["ana"])
    finish(server.links["ben"], most=3)
    page = request(server.links["organiser"])[1]
    assert ("In progress" in page, "Better" in page, list(tmp_path.glob("rated.*.jsonl"))) == (
        True,
        False,
        [],
    )
    finish(server.links["ana"] + "?view=more")  # She cannot give the second opinions.
    assert "In progress" in request(server.links["organiser"])[1]
    finish(server.links["ben"])
    assert "Better: the candidate" in request(server.links["organiser"])[1]
    assert "--baseline=rated.alpha.jsonl" in server.stop()
    assert bpg_jax.compare("rated.alpha.jsonl", "rated.omega.jsonl").difference == pytest.approx(
        16 / 9
    )


def test_side_by_side_gives_comparisons_with_ties_for_equal_replies(collecting):
    server = collecting("--side_by_side")
    for name in ("ana", "ben"):
        finish(server.links[name])
    server.stop()
    assert bpg_jax.compare("rated.alpha.jsonl", "rated.omega.jsonl").difference == pytest.approx(
        8 / 9
    )
    assert bpg_jax.check("rated.jsonl").comparisons == 17


def test_a_round_belongs_to_its_data_and_to_one_server(collecting, bpg):
    server = collecting()
    finish(server.links["ana"], most=1)
    flags = ["--out=rated.jsonl", "--data=alpha.jsonl"]
    assert "Another `bpg collect`" in bpg("collect", *flags, "--port=0")[2]
    server.stop()
    assert "holds a round with other replies" in bpg("collect", *flags, "--port=0")[2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in bpg("collect", *flags, f"--port={taken.getsockname()[1]}")[2]
    assert (
        "replace an input"
        in bpg("collect", "--data=alpha.jsonl", "--out=alpha.jsonl", "--overwrite")[2]
    )


def test_a_chat_is_logged_with_its_probabilities(collecting, tiny_model, tmp_path):
    server = collecting(f"--model={tiny_model}", data=())
    link = server.links["ben"]
    for after, fresh in enumerate(("", "", "1")):
        for _ in range(2):
            request(link, {"message": "table 1 wants pie", "after": str(after), "fresh": fresh})
        task = task_on(request(link)[1])
        assert request(server.links["ana"], {"task": task, "answer": "0"})[0] == 400
        request(link, {"task": task, "answer": str(after)})
    server.stop()
    rows = lines(tmp_path / "rated.jsonl")
    assert [(len(row["prompt"]), row["rating"]) for row in rows] == [(1, 0), (3, 1), (1, 2)]
    assert rows[0]["conversation_id"] == rows[1]["conversation_id"] != rows[2]["conversation_id"]
    assert bpg_jax.check(rows, tiny_model).behaviour == {"logged": 3}


def test_no_acknowledged_rating_is_lost_or_doubled_by_a_kill(tmp_path):
    result = load.run(tmp_path, raters=8, ratings=400, kills=3, pause=0)
    assert (result["acknowledged"], result["lost"], result["doubled"]) == (400, 0, 0)
