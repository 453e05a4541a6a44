import pytest

from experiments.study.panel import Collecting
from tests.data.data_files import jsonl

MARKUP = "<img src=x onerror=alert(1)> &amp; {{ 7 * 7 }}"


@pytest.fixture
def collecting(tmp_path, monkeypatch):
    """Starts `bpg collect` on loopback, on two models' replies unless it is told otherwise."""
    monkeypatch.chdir(tmp_path)
    for name, opening in (("alpha", "No."), ("omega", "Gladly.")):
        rows = [
            {"prompt": f"Table {n}? {MARKUP}", "completion": f"{opening} ({n})", "model": name}
            for n in range(8)
        ]
        jsonl(
            tmp_path / f"{name}.jsonl",
            *rows,
            {"prompt": "Bye", "completion": "Bye.", "model": name},
        )
    started = []

    def start(*flags, data=("--data=alpha.jsonl", "--data=omega.jsonl")):
        started.append(Collecting("--out=rated.jsonl", "--raters=ana,ben", *data, *flags))
        return started[-1]

    yield start
    for server in started:
        if server.process.poll() is None:
            server.kill()
