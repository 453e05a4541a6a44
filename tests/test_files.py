"""The guard and the lock on outputs, and writes that outlast a crash."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from bpg_jax import Columns, UserError, files
from bpg_jax.data.containers.opening import Data
from bpg_jax.jobs.guard import guarded


@guarded
def job(data: Data, out: files.PathLike, columns=None, then=lambda: None, **flags):
    return then()


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files.write_text("d/inner/r.jsonl", "kept")
    os.symlink("d/inner", "link")


@pytest.mark.parametrize("out", ["d/inner/r.jsonl", "d", "link", "link/r.jsonl", "."])
@pytest.mark.parametrize(
    "given",
    [
        {"data": "d/inner/r.jsonl"},
        {"data": ["other", "link/r.jsonl"]},
        {"data": [{"prompt": "a"}], "rubric": "d/inner/r.jsonl"},
        {"data": None, "columns": Columns(ratings_file="d/inner/r.jsonl")},
        {"data": None, "requests_file": "d/inner/r.jsonl"},
    ],
)
def test_an_output_neither_is_nor_holds_an_input(given, out):
    with pytest.raises(UserError, match="would replace an input"):
        job(out=out, overwrite=True, **given)


def test_an_output_does_not_lie_inside_an_input():
    with pytest.raises(UserError, match="inside an input"):
        job("d", "link/new/x.jsonl")


@pytest.mark.parametrize("rubric", ["", "See https://example.org/a", "long " * 9000, "a\0b"])
def test_text_is_not_taken_for_a_path(rubric):
    assert job("d/inner", "d/inner2", system="d", rubric=rubric, then=lambda: 7) == 7


def test_a_second_run_is_refused_and_a_job_may_call_another():
    def rivals():
        job(None, "link/out")
        with ThreadPoolExecutor() as pool, pytest.raises(UserError, match="Another run"):
            pool.submit(job, None, "link/out").result()

    job(None, "d/inner/out", then=rivals)
    assert os.listdir("d/inner") == ["r.jsonl"]


def test_a_rerun_tidies_only_after_its_own_output():
    mine = [".partial-0123abcd-out/x", "out/.partial-0123abcd-model.json", ".out.lock"]
    others = [".partial-0123abcd-out2", "out/.partial-0123abcd-busy", "out/.busy.lock"]
    for name in mine + others:
        files.write_text(name, "")
    job(None, "out")
    assert [name for name in mine + others if os.path.exists(name)] == others


def test_content_is_on_the_disk_before_it_replaces_the_old(monkeypatch):
    seen, path = [], files.as_path("d/inner/r.jsonl")
    os.chmod(path, 0o600)
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(path.read_text()))
    files.write_text(path, "new")
    assert (seen, stat.S_IMODE(os.stat(path).st_mode)) == (["kept", "new"], 0o600)


def test_a_folder_is_replaced_whole_or_not_at_all():
    with pytest.raises(KeyError), files.replacing("d") as scratch:
        files.write_text(scratch / "new", {}["text"])
    assert os.listdir("d") == ["inner"]
    with files.replacing("d") as scratch:
        files.private_folder(scratch)
    assert (os.listdir("d"), sorted(os.listdir())) == (["private"], ["d", "link"])
    assert stat.S_IMODE(os.stat("d/private").st_mode) == 0o700
