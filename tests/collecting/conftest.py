import contextlib

import pytest

from bpg_jax.data.reading import read_replies
from bpg_jax.rating.blind import Scale, Terms, shuffled_items
from bpg_jax.rating.collecting import results
from bpg_jax.rating.collecting.dealing import Plan
from bpg_jax.rating.collecting.opening import open_round
from bpg_jax.rating.collecting.options import CollectOptions
from bpg_jax.rating.collecting.server import listen, serving
from bpg_jax.rating.collecting.site import Site
from experiments.study.panel import Collecting, replies_on, request, task_on
from tests.data.data_files import jsonl

MARKUP = "<img src=x onerror=alert(1)> &amp; {{ 7 * 7 }}"
DATA = ("--data=alpha.jsonl", "--data=omega.jsonl")


def replies(prompts=8, openings=("No.", "Gladly.")):
    return [
        {"prompt": f"Table {n}? {MARKUP}", "completion": f"{opening} ({n})"}
        for n in range(prompts)
        for opening in openings
    ]


def plan_of(rows, **options):
    return Plan(shuffled_items(read_replies(rows), 0), **options)


def finish(link, most=999, likes="Gladly"):
    """Answers as a rater who likes one word, and returns the questions."""
    asked = []
    while len(asked) < most and (task := task_on(page := request(link)[1])):
        liked = [likes in reply for reply in replies_on(page)]
        answer = str(2 * liked[0]) if len(liked) == 1 else "ab"[liked[1]]
        assert request(link, {"task": task, "answer": answer})[0] == 303
        asked.append(task)
    return asked


@pytest.fixture
def collecting(tmp_path, monkeypatch):
    """Starts `bpg collect` on loopback, on two models' replies unless it is told otherwise."""
    monkeypatch.chdir(tmp_path)
    for name, opening in (("alpha", "No."), ("omega", "Gladly.")):
        rows = [*replies(openings=[opening]), {"prompt": "Bye", "completion": "Bye."}]
        jsonl(tmp_path / f"{name}.jsonl", *(row | {"model": name} for row in rows))
    started = []

    def start(*flags, data=DATA, raters=("--raters=ana,ben",)):
        started.append(Collecting("--out=rated.jsonl", *raters, *data, *flags))
        return started[-1]

    yield start
    for server in started:
        if server.process.poll() is None:
            server.kill()


class Hosted:
    """A round whose pages are served from this process, which is quicker to start."""

    def __init__(self, path, rows, raters, scale, rubric, bot, public_url, plan):
        self._path, self._rows, self._raters, self._bot = path, rows, raters, bot
        self._terms, self._plan = Terms(scale, rubric), plan_of(rows, **plan)
        self._options = CollectOptions(port=0, public_url=public_url)
        self.start()

    def start(self):
        self._stack = stack = contextlib.ExitStack()
        opened = open_round(self._path, self._terms, self._plan, self._raters)
        self.round, _ = stack.enter_context(opened)
        listener = stack.enter_context(listen(self.round, self._options))
        site = Site(self.round, self._bot)
        stack.enter_context(serving(site, listener, self._options))
        self.links = {name or "organiser": site.link(name) for name in self.round.secrets}

    def stop(self):
        self._stack.close()

    def rows(self):
        sources = {"all": read_replies(self._rows)}
        rows = results.wave_rows(self.round, self.round.waves[0], sources)["all"]
        return results.without_skips(rows + results.chat_rows(self.round))

    def given(self):
        return [(given.value, given.correction) for given in results.answers_of(self.round)]


@pytest.fixture
def hosting(tmp_path):
    started = []

    def start(rows=None, raters=("ana",), rubric="", bot=None, public_url=None, best=2, **plan):
        path, scale = str(tmp_path / f"{len(started)}.sqlite"), Scale(best=best)
        rows = rows or replies()
        started.append(Hosted(path, rows, list(raters), scale, rubric, bot, public_url, plan))
        return started[-1]

    yield start
    for hosted in started:
        hosted.stop()
