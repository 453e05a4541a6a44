"""People take `bpg improve` through two waves and the blind test, and its process is killed."""

import collections
import json
import subprocess
import time

import pytest

from experiments.study.panel import persist, replies_on, request, task_on
from experiments.study.processes import BPG
from tests.collecting import test_browser
from tests.collecting.test_browser import browser, pause, until, visit  # noqa: F401
from tests.support import lines

pytestmark = test_browser.pytestmark


@pytest.fixture
def start(tiny_model, conversations, tmp_path):
    """Each call kills the process before it."""
    flags = {"model": tiny_model, "prompts": conversations, "out": tmp_path / "out", "port": 0}
    flags |= {"raters": "ana,ben", "ratings": 80, "test_ratings": 24, "rounds": 3}
    command = [*BPG, "improve", "--learning_rate=0.003", *(f"--{k}={x}" for k, x in flags.items())]
    processes = []

    def kill():
        for process in processes:
            process.kill()
            process.communicate()
        processes.clear()

    def launch():
        kill()
        processes.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        links = [process.stdout.readline().strip().partition(": ") for _ in range(3)]
        return process, {name: link for name, _, link in links}

    yield launch
    kill()


def test_no_rating_is_lost_doubled_or_asked_twice(start, visit, tmp_path):  # noqa: F811
    process, links = start()
    page, given = visit(links["ana"]), collections.defaultdict(list)

    def next_wave():
        """However long training takes. Ana's page then moves on by itself."""
        while not task_on(request(links["ben"])[1]):
            time.sleep(0.2)
        until(page, "main", "Skip")

    def rate_share():
        """Ben answers by plain requests and then Ana in the browser, until neither has more."""
        wave = page.input_value("[name=task]").partition("@")[2]
        while (task := task_on(shown := persist(links["ben"])[1])) and task.endswith(wave):
            value = 2 * ("here" in replies_on(shown)[0])
            assert request(links["ben"], {"task": task, "answer": str(value)})[0] == 303
            given["ben"].append((task, value))
        while page.locator(".reply").count():
            task, value = page.input_value("[name=task]"), 2 * ("here" in page.inner_text(".reply"))
            if task.partition("@")[2] != wave:
                break
            pause(page)
            page.keyboard.type(str(value))
            pause(page, 400)
            given["ana"].append((task, value))
            test_browser.done(page, len(given["ana"]))
            yield

    collections.deque(rate_share())
    next_wave()
    for number, _ in enumerate(rate_share()):  # It opens as training on the first wave begins.
        if number == 2:
            process, same = start()
            assert same == links
    next_wave()
    organiser = request(links["organiser"])[1]
    assert all(x in organiser for x in ("blind test is being", "not a verdict", "before and after"))
    collections.deque(rate_share())
    assert "Better" in process.communicate(timeout=120)[0]

    work = tmp_path / "out/private/waves"
    learned = [row for wave in (1, 2) for row in lines(work / f"{wave}.rated.jsonl")]
    tested = {(row["rater"], row["sample_id"]): row for row in lines(work / "test.rated.jsonl")}
    assert 70 <= len(learned) <= 80
    assert len(tested) <= 24
    assert len({row["sample_id"] for row in learned}) < len(learned)  # Some went to both raters.
    for name, answers in given.items():
        assert len(dict(answers)) == len(answers)
        kept = [row["rating"] for row in (*learned, *tested.values()) if row["rater"] == name]
        assert sorted(kept) == sorted(value for _, value in answers)
    remembered = lines(tmp_path / "out/private/feedback.jsonl")
    assert sum(len(row.get("ratings", [0])) for row in remembered) == len(learned)
    assert json.loads((work / "state.json").read_text())["test_ratings"] == len(tested)
