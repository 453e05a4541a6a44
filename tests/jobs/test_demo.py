import dataclasses
import json

from bpg_jax.jobs import demo
from tests.support import lines


def test_the_demo_improves_the_bot_on_prompts_that_it_never_saw(bpg, tmp_path, monkeypatch):
    """At about half of its size."""
    monkeypatch.setattr(demo, "_BOT", dataclasses.replace(demo._BOT, steps=300))
    monkeypatch.setattr(
        demo, "_LOOP", {"ratings": 160, "waves": 2, "test_ratings": 128, "rounds": 4}
    )
    result = json.loads(bpg("demo", "--out", tmp_path, "--json")[1])
    assert result["after"] - result["before"] >= 0.3
    assert {row["wave"] for row in lines(tmp_path / "rated.jsonl")} == {1, 2}
    rated, unseen = (
        {str(row["prompt"]) for row in lines(tmp_path / n)} for n in ("rated.jsonl", "after.jsonl")
    )
    assert not rated & unseen
    files = [f"--baseline={tmp_path}/before.jsonl", f"--candidate={tmp_path}/after.jsonl"]
    assert (
        json.loads(bpg("compare", *files, "--json")[1])["verdict"] == result["verdict"] == "better"
    )
    assert (tmp_path / "report.html").exists()
    assert json.loads(bpg("demo", "--out", tmp_path, "--json")[1]) == result
    assert "another --seed" in bpg("demo", "--out", tmp_path, "--seed=1")[2]


def test_it_refuses_a_folder_with_other_work(bpg, tmp_path):
    (tmp_path / "rated.jsonl").write_text("mine")
    assert bpg("demo", "--out", tmp_path)[0] == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
