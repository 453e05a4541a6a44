"""The documented calibration, at one size. The seeds are fixed, so the figures are too."""

import pytest

from experiments.calibration import Setting, run_compare, run_evaluate
from experiments.panels import LENIENT, REVERSED, run_panel


def test_evaluate_covers_the_truth_and_finds_a_real_gain():
    level = run_evaluate(Setting("level", 0.0), 500, logs=400, seed=0)
    ahead = run_evaluate(Setting("ahead", 0.1), 500, logs=400, seed=0)
    assert 0.92 <= level["coverage"] <= 0.98
    assert 0.92 <= ahead["coverage"] <= 0.98
    assert level["better"] <= 0.05
    assert ahead["better"] >= 0.9


def test_compare_covers_the_truth_and_finds_a_real_gain():
    level = run_compare(Setting("level", 0.0), 500, logs=400, seed=0)
    ahead = run_compare(Setting("ahead", 0.2), 500, logs=200, seed=0)
    assert 0.92 <= level["coverage"] <= 0.98
    assert level["better"] <= 0.05
    assert ahead["better"] >= 0.9


@pytest.mark.parametrize("panel", LENIENT[-3:], ids=lambda panel: panel.name)
def test_a_kinder_rater_does_not_make_a_bot_better(panel):
    found = run_panel(panel, 0.0, tests=20, seed=0)
    assert found["better"] + found["worse"] <= 0.1


def test_a_reversed_rater_costs_no_more_than_their_absence():
    found = run_panel(REVERSED[1], 0.4, tests=30, seed=0)
    assert found["worse"] == 0
    assert found["better"] >= found["honest alone"] - 0.1 >= 0.3
