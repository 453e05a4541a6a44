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


def test_best_of_keeps_the_judge_s_favourites_with_no_logprobs(judged, tiny_model, tmp_path, bpg):
    write_records(asked := tmp_path / "p.jsonl", [{"prompt": "table 1 wants soup"}] * 40)
    every = bpg_jax.sample(tiny_model, asked, num_samples=6).records
    flags = [f"--model={tiny_model}", f"--data={asked}", f"--out={tmp_path}/b.jsonl"]
    bpg("sample", *flags, "--num_samples=2", "--best_of=3", f"--judge={judged.out}")
    kept = lines(tmp_path / "b.jsonl")
    drawn, picked = (
        np.array([row["predicted_rating"] for row in bpg_jax.predict(judged.out, rows).records])
        for rows in (every, kept)
    )
    np.testing.assert_allclose(picked, drawn.reshape(-1, 3).max(axis=1), rtol=1e-3)
    assert np.mean([served(row) for row in kept]) > np.mean([served(row) for row in every]) + 0.2
    assert all(row["reshaped_by"] == "best_of" and "logprobs" not in row for row in kept)
    assert not {row["sample_id"] for row in kept} & {row["sample_id"] for row in every}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"best_of": 2}, "needs a --judge"),
        ({"judge": "j"}, "nothing to choose"),
        ({"best_of": 0}, "out of range"),
        ({"best_of": 2, "judge": "j", "temperature": 0}, "every draw is the same"),
    ],
)
def test_a_best_of_that_would_choose_nothing_is_refused(given, message):
    with pytest.raises(bpg_jax.UserError, match=message):
        bpg_jax.sample("bot", [{"prompt": "Hi"}], **given)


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
    (tmp_path / "notes.txt").touch()
    with pytest.raises(bpg_jax.UserError, match="other work"):
        bpg_jax.judge(tiny_model, rated_log, tmp_path, overwrite=True)
    with pytest.raises(bpg_jax.UserError, match="would replace an input"):
        bpg_jax.predict(judged.out, rated_log, rated_log, overwrite=True)
    shutil.copytree(judged.out, copy := tmp_path / "copy")
    with pytest.raises(bpg_jax.UserError, match="--overwrite"):
        bpg_jax.judge(tiny_model, rated_log, copy)
    assert bpg_jax.judge(tiny_model, rated_log, copy, overwrite=True).ratings == 400
    assert bpg_jax.predict(copy, rated_log, tmp_path / "p.jsonl").mean_predicted_rating < 2


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("judge.json", b'"lowest": 10', b'"lowest": 11'),
        ("private/text.json", b"here", b"hare"),
        ("private/judge.safetensors", b"\x80?", b"\x80>"),
    ],
)
def test_a_changed_number_is_named_as_damage(name, old, new, judged, rated_log, tmp_path):
    path = shutil.copytree(judged.out, tmp_path / "copy") / name
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(bpg_jax.UserError, match="damaged"):
        bpg_jax.predict(tmp_path / "copy", rated_log)


def test_users_words_are_private_and_a_wrong_folder_is_named(
    judged, tiny_model, rated_log, tmp_path
):
    copy = shutil.copytree(judged.out, tmp_path / "copy")
    assert sorted(path.name for path in copy.iterdir()) == ["judge.json", "model", "private"]
    assert "here" not in (copy / "judge.json").read_text()
    assert not (copy / "private").stat().st_mode & 0o077
    shutil.rmtree(copy / "private")
    for folder, message in ((copy, "lost its private/"), (tiny_model, "not a judge's folder")):
        with pytest.raises(bpg_jax.UserError, match=message):
            bpg_jax.predict(folder, rated_log)


def test_a_scorecard_counts_only_conversations_that_the_judge_never_saw(judged, rated_log):
    rows = [{"prompt": x["prompt"], "completion": x["completion"]} for x in lines(rated_log)[:60]]
    rows = [row | {"rating": int(served(row))} for row in rows]
    assert bpg_jax.predict(judged.out, rows).scorecard is None
    new = [row | {"prompt": f"table {n} soup"} for n, row in enumerate(rows[:40])]
    result = bpg_jax.predict(judged.out, rows + new)
    assert result.scorecard.replies == 40
    assert list(result.scorecard.correlations) == ["judge", "length", "TF-IDF"]
    for value, low, high in result.scorecard.correlations.values():
        assert 0.5 < low <= value <= high < 1.001
    assert "1.00 to 1.00); the judge is behind" in str(result)  # Here length tells all.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda n: {"rating": 1}, "no signal"),
        (lambda n: {"rating": n % 2, "rater": "ab"[n % 2]}, "no pattern"),
        (lambda n: {"conversation_id": f"{n % 5}"}, "5 conversations.*at least 15"),
    ],
)
def test_unusable_ratings_are_refused(change, message, tiny_model, rated_log, tmp_path):
    rows = [row | change(n) for n, row in enumerate(lines(rated_log))]
    with pytest.raises(bpg_jax.UserError, match=f"(?i){message}"):
        bpg_jax.judge(tiny_model, rows, tmp_path / "judge")
    assert not (tmp_path / "judge").exists()
