"""The checks for hardware that the tests do not have."""

import json

from experiments.benchmark import random_run, shapes


def test_an_8b_update_with_no_flags_fits_one_card_and_what_was_announced():
    found = shapes.planned_memory("8B", shapes.MACHINES["card"], sample=False)
    assert 16 < found["gb"]["update"] < found["announced_gb"] < found["limit_gb"]


def test_the_run_on_random_weights_gives_its_figures(capsys):
    random_run.run("tiny", prompt=6, reply=4)
    figures = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [figure["step"] for figure in figures if "step" in figure] == [1, 2, 3, 4]
    assert any("tokens_a_second" in figure for figure in figures)
    assert figures[-1] == {"same_bits_twice": True}
