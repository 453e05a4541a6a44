import json
import random
import shutil

import numpy as np
import pytest

import bpg_jax
from bpg_jax.data.writing import write_records
from tests.support import lines


@pytest.fixture(scope="module")
def judged(tiny_model, rated_log, tmp_path_factory):
    """Two simulated raters, each wrong one time in ten, who give 50 for being served, else 10."""
    folder, chance = tmp_path_factory.mktemp("judge"), random.Random(0)
    rows = [
        row | {"rater": name, "rating": 10 + 40 * (served(row) != (chance.random() < 0.1))}
        for row in lines(rated_log)
        for name in ("one", "two")
    ]
    write_records(folder / "rated.jsonl", rows)
    shutil.copytree(tiny_model, folder / "bot")
    result = bpg_jax.judge(folder / "bot", folder / "rated.jsonl", folder / "judge")
    shutil.rmtree(folder / "bot")  # The judge's folder stands alone.
    return result


def served(row):
    return "here" in row["completion"]


def test_it_says_how_good_it_is_and_what_raters_like(judged):
    assert (judged.replies, judged.ratings, judged.trusted) == (400, 800, True)
    assert judged.single_correlation == pytest.approx(0.8, abs=0.06)
    assert judged.agreement == pytest.approx(0.64, abs=0.08)
    assert "here" in judged.rewarded
    assert judged.punished.keys() & {"no", "today"}
    assert "A second rater manages" in str(judged)


def test_predictions_keep_the_records_and_the_ratings_scale(judged, conversations, tmp_path, bpg):
    flags = [f"--judge={judged.out}", f"--data={conversations}", f"--out={tmp_path}/p.jsonl"]
    assert json.loads(bpg("predict", *flags, "--json")[1])["replies"] == 400
    rows = lines(tmp_path / "p.jsonl")
    ratings = np.array([row.pop("predicted_rating") for row in rows])
    errors = np.array([row.pop("predicted_error") for row in rows])
    assert rows == lines(conversations)
    assert np.abs(ratings - [46 if served(row) else 14 for row in rows]).mean() < 3
    assert 0 < errors.min() <= errors.mean() < 5


def test_a_strange_reply_gets_more_doubt(judged, tmp_path):
    texts = ["no soup today", "tart tart your wants table no no pie is", ""]
    write_records(
        tmp_path / "r.jsonl", [{"prompt": "table 1 wants soup", "completion": t} for t in texts]
    )
    bpg_jax.predict(judged.out, tmp_path / "r.jsonl", tmp_path / "p.jsonl")
    usual, *strange = (row["predicted_error"] for row in lines(tmp_path / "p.jsonl"))
    assert usual < min(strange)


def test_a_judge_of_noise_says_so_and_names_no_taste(tiny_model, rated_log, tmp_path, bpg):
    chance, data = random.Random(0), tmp_path / "r.jsonl"
    write_records(data, [row | {"rating": chance.random()} for row in lines(rated_log)])
    _, printed, _ = bpg("judge", f"--model={tiny_model}", f"--data={data}", f"--out={tmp_path}/j")
    assert "no better than chance" in printed
    assert "Words" not in printed
    flags = [f"--judge={tmp_path}/j", f"--data={data}", f"--out={tmp_path}/p.jsonl"]
    assert "no better than chance" in bpg("predict", *flags)[2]


def test_nothing_is_overwritten_but_a_judge_and_that_only_when_asked(
    judged, tiny_model, rated_log, tmp_path
):
    with pytest.raises(bpg_jax.UserError, match="other work"):
        bpg_jax.judge(tiny_model, rated_log, tiny_model, overwrite=True)
    with pytest.raises(bpg_jax.UserError, match="would replace an input"):
        bpg_jax.predict(judged.out, rated_log, rated_log, overwrite=True)
    shutil.copytree(judged.out, copy := tmp_path / "copy")
    with pytest.raises(bpg_jax.UserError, match="--overwrite"):
        bpg_jax.judge(tiny_model, rated_log, copy)
    assert bpg_jax.judge(copy / "model", rated_log, copy, overwrite=True).ratings == 400
    assert bpg_jax.predict(copy, rated_log, tmp_path / "p.jsonl").mean_predicted_rating < 2


def test_a_damaged_or_wrong_folder_is_named(judged, tiny_model, rated_log, tmp_path):
    shutil.copytree(judged.out, copy := tmp_path / "copy")
    arrays = bytearray((copy / "judge.safetensors").read_bytes())
    arrays[-1] ^= 1
    (copy / "judge.safetensors").write_bytes(arrays)
    for folder, message in ((copy, "damaged"), (tiny_model, "not a judge's folder")):
        with pytest.raises(bpg_jax.UserError, match=message):
            bpg_jax.predict(folder, rated_log, tmp_path / "p.jsonl")


@pytest.mark.parametrize(
    ("change", "message"), [({"rating": 1}, "no signal"), ({"conversation_id": "a"}, "one conv")]
)
def test_unusable_ratings_are_refused(change, message, tiny_model, rated_log, tmp_path):
    write_records(tmp_path / "r.jsonl", [row | change for row in lines(rated_log)])
    with pytest.raises(bpg_jax.UserError, match=message):
        bpg_jax.judge(tiny_model, tmp_path / "r.jsonl", tmp_path / "judge")
    assert not (tmp_path / "judge").exists()
