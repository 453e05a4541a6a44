"""A round's file: damaged, out of date, of another rubric, or from an earlier release."""

import io
import pathlib
import shutil

import pytest

import bpg_jax
from bpg_jax import UserError
from bpg_jax.data.reading import read_rated
from experiments.benchmark import collecting as load
from experiments.study.panel import Collecting, request
from tests.collecting.conftest import finish
from tests.support import lines

DATA = ["old.jsonl", "new.jsonl"]


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The files that release af45de7 wrote with `write_released.py`."""
    shutil.unpack_archive(pathlib.Path(__file__).with_name("af45de7.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    """But for those that SQLite makes while it reads."""
    return {x.name: x.read_bytes() for x in folder.iterdir() if not x.name.endswith("-shm")}


def test_a_killed_round_of_the_release_goes_on_with_the_same_links(released):
    then = lines(released / "killed.jsonl")
    server = Collecting("--data=old.jsonl", "--data=new.jsonl", "--out=killed.jsonl")
    try:
        assert server.links["ana"].endswith((released / "link.txt").read_text())
        assert [len(finish(server.links[name])) for name in ("ana", "ben")] == [9 - 2, 9 - 3]
    finally:
        assert "18 answers" in server.stop()
    now = lines(released / "killed.jsonl")
    assert all(any(old.items() <= new.items() for new in now) for old in then)
    assert sum(row.get("correction") == "Yes, at once." for row in now) == 2
    assert not list(released.glob("*-wal"))


def test_a_complete_round_of_the_release_gives_the_same_comparisons(released):
    def places(path):
        return [(x.completion, sorted(y[:4] for y in x.feedback)) for x in read_rated(path)]

    then = sorted(places("chosen.jsonl"))
    for _ in range(2):  # From the release's file, and then from today's.
        bpg_jax.collect(DATA, "chosen.jsonl", side_by_side=True, close=True)
        assert sorted(places("chosen.jsonl")) == then
    assert [row.get("outcome") for row in lines(released / "chosen.new.jsonl")] == [
        *["win"] * 4,
        None,
        *["win"] * 3,
        "tie",
    ]


@pytest.mark.parametrize("sheet", ["sheet.csv", "sheet.xlsx"])
def test_a_sheet_of_the_release_is_read(released, sheet):
    bpg_jax.rate(DATA, "now.jsonl", sheets=sheet, worst=-1, rubric="Be glad.")
    assert [row["rating"] for row in lines(released / "now.jsonl")] == [0] * 5 + [2] * 4 + [0]


def test_the_terminal_goes_on_from_the_release(released, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("2\n" * 99))
    assert bpg_jax.rate(DATA, "terminal.jsonl", rater="ana").rated == 9
    assert sorted(x.ratings[0] for x in read_rated("terminal.jsonl")) == [1] * 3 + [2] * 6


DAMAGE = {
    "empty": lambda content: b"",
    "slightly cut": lambda content: content[:-9],
    "a page short": lambda content: content[:-4096],
    "a zeroed page": lambda content: content[:8192] + bytes(4096) + content[12288:],
    "all zeros": lambda content: bytes(len(content)),
}


@pytest.mark.parametrize("is_migrated", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_round_is_refused_and_nothing_changes(released, damage, is_migrated):
    if is_migrated:
        bpg_jax.collect(DATA, "chosen.jsonl", side_by_side=True, close=True)
    path = released / "chosen.round.sqlite"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    before = contents(released)
    with pytest.raises(UserError, match="is damaged"):
        bpg_jax.collect(DATA, "chosen.jsonl", side_by_side=True, close=True, overwrite=True)
    assert contents(released) == before


def test_a_changed_answer_is_noticed(released):
    bpg_jax.collect(DATA, "killed.jsonl", close=True)
    path = released / "killed.round.sqlite"
    path.write_bytes(path.read_bytes().replace(b'"value": 2.0', b'"value": 1.0'))
    with pytest.raises(UserError, match="checksum"):
        bpg_jax.collect(DATA, "killed.jsonl", close=True)


def test_ratings_that_the_round_lacks_are_never_replaced(released):
    (released / "killed.round.sqlite-wal").unlink()
    shutil.copy("old.jsonl", "chosen.ndjson")  # Unrelated, but for its name.
    before = contents(released)
    with pytest.raises(UserError, match=r"killed.jsonl holds 3 answers that .* -wal"):
        bpg_jax.collect(DATA, "killed.jsonl", close=True, overwrite=True)
    with pytest.raises(UserError, match="ndjson holds 4 answers that"):
        bpg_jax.collect(DATA, "chosen.ndjson", side_by_side=True, close=True)
    assert contents(released) == before


def test_answers_belong_to_their_rubric(collecting, tmp_path):
    server = collecting("--rubric=Is it kind?", "--criterion=tone")
    finish(server.links["ana"], most=2)
    server.kill()
    shutil.copy("rated.round.sqlite", "copy.round.sqlite")  # The one file is the whole round.
    data = ["alpha.jsonl", "omega.jsonl"]
    with pytest.raises(UserError, match="another rubric"):
        bpg_jax.collect(data, "copy.jsonl", rubric="Is it brief?", close=True)
    assert bpg_jax.collect(data, "copy.jsonl", close=True).answers == 2
    labels = {x[2:-1] for record in read_rated("copy.jsonl") for x in record.feedback}
    assert labels == {("rating", "ana", "0 to 2", "tone", False, "1", "Is it kind?", True)}
    anew = collecting("--rubric=Is it brief?", "--overwrite")
    assert request(server.links["ana"].replace(f":{server.port}/", f":{anew.port}/"))[0] == 404
    assert (anew.stop()[:9], lines(tmp_path / "rated.jsonl")) == ("0 answers", [])


def test_no_acknowledged_rating_is_lost_or_doubled_by_a_kill(tmp_path):
    result = load.run(tmp_path, raters=8, ratings=200, kills=2, pause=0)
    assert (result["acknowledged"], result["lost"], result["doubled"]) == (200, 0, 0)
