"""Each kind of feedback teaches the bot, and a reversed rater does not."""

import random

import numpy as np
import pytest

import bpg_jax
from tests.conftest import BRIEF, DISHES
from tests.data.data_files import assistant, user
from tests.support import lines, served


def test_ratings_of_whole_conversations_improve_the_first_turn_too(tiny_model, tmp_path):
    """A simulated guest orders twice, and minds each refusal as much."""
    chance, rows = random.Random(0), []
    for number in range(200):
        messages, wins = [], [chance.random() < 0.5 for _ in range(2)]
        for win, dish in zip(wins, chance.choices(DISHES, k=2), strict=True):
            messages += [
                user(f"table {number % 20} wants {dish}"),
                assistant(f"here is your {dish}" if win else f"no {dish} today"),
            ]
        rating = 50 * sum(wins) + chance.gauss(25, 15)
        rows.append(
            {"messages": messages, "conversation_rating": rating, "conversation_id": number}
        )
    assert not all(served(tiny_model))
    result = bpg_jax.train(tiny_model, rows, tmp_path / "out", BRIEF)
    assert (result.ratings, result.replies, all(served(tmp_path / "out"))) == (200, 400, True)
    bpg_jax.judge(tiny_model, rows, tmp_path / "judge")
    turns = [row["predicted_rating"] for row in bpg_jax.predict(tmp_path / "judge", rows).records]
    is_served = np.array(["here" in row["messages"][1]["content"] for row in rows])
    first = np.array(turns[::2])
    assert np.mean(first[is_served]) - np.mean(first[~is_served]) > 30


@pytest.mark.parametrize("kind", ["comparisons", "corrections"])
def test_comparisons_and_corrections_teach(kind, tiny_model, tmp_path):
    rows = []
    for table in range(20):
        for dish in DISHES:
            good, bad = f"here is your {dish}", f"no {dish} today"
            said = (
                {"chosen": good, "rejected": bad}
                if kind == "comparisons"
                else {"completion": bad, "correction": good}
            )
            rows.append({"prompt": f"table {table} wants {dish}"} | said)
    assert bpg_jax.train(tiny_model, rows, tmp_path, BRIEF).judge.correlation > 0.9
    assert all(served(tmp_path))


def test_the_judge_keeps_its_skill_with_one_rater_reversed(tiny_model, rated_log, tmp_path, caplog):
    def skill(reverse, **flags):
        rows = [row | {"rater": n // 20 % 5} for n, row in enumerate(lines(rated_log))]
        rows = [
            row | {"rating": 2 - row["rating"]} if reverse and row["rater"] == 1 else row
            for row in rows
        ]
        return bpg_jax.judge(
            tiny_model, rows, tmp_path / "judge", overwrite=True, **flags
        ).correlation

    honest = skill(False)
    assert "reversed" not in caplog.text
    assert skill(True) > 0.9 * honest > skill(True, weigh_raters=False)
    assert "'1' seems to have the scale reversed" in caplog.text
