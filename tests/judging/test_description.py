import dataclasses

import numpy as np
import pytest

from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Message, Record
from bpg_jax.inference.readings import Readings
from bpg_jax.judging.description import Describer
from bpg_jax.judging.measurements import MEASUREMENTS, WORD_SLOTS, measure, steps, word_rarity


def test_the_measurements_of_a_reply():
    prompt = (Message("user", "soup please"), Message("assistant", "ok"), Message("user", "Pie!"))
    record = Record(prompt=prompt, completion="Ok, pie. Pie and soup", finished=False)
    examples = Examples([record], [np.arange(9)], [np.array([5, 5, 5, 6])])
    [found] = measure(examples, [np.array([-1.0, -2, -6, -3])], np.ones(WORD_SLOTS))
    expected = [4, 0, 1, 2, 0.5, 0.25, -12, -3, -3, -6, 1, 1 / 4, 3 / 4, 3 / 4, 1 / 4]
    assert dict(zip(MEASUREMENTS, found, strict=True)) == pytest.approx(
        dict(zip(MEASUREMENTS, [*expected, np.log(9)], strict=True))
    )
    assert sorted(set(word_rarity([record]))) == pytest.approx(np.log([1, 1.5, 3]))


def test_steps_rise_between_quantiles_and_are_level_past_them():
    found = steps(np.array([-5, 1, 6, 99]), np.array([0, 2, 10]))
    np.testing.assert_array_equal(found, [[0, 0], [0.5, 0], [1, 0.5], [1, 1]])


def test_replies_are_alike_if_they_take_up_the_word_in_the_same_place():
    talk = [
        ("my lamp broke", "a lamp"),
        ("my 鞋 broke", "a 鞋"),
        ("my pen broke", "it broke"),
        ("", ""),
    ]
    records = [Record(prompt=(Message("user", asked),), completion=said) for asked, said in talk]
    examples = Examples(records, [np.arange(3)] * 4, [np.arange(2)] * 4)
    readings = Readings([np.zeros(2)] * 4, np.zeros((4, 4, 2)))
    describer = dataclasses.replace(Describer.of(examples, readings), rarity=np.ones(WORD_SLOTS))
    parts = describer(examples, readings).parts
    for name, expected in {"taken from": [2, 2, 0, 0], "put in": [2, 2, 1, 0]}.items():
        assert (parts[name] @ parts[name].T).toarray()[0].tolist() == expected


def test_a_rubric_s_words_are_found_in_any_form_and_weighed_by_their_rarity():
    said = ["Our apologies, we are late.", "I apologise.", "We agree.", ""]
    records = [Record(prompt=(Message("user", "late"),), completion=text) for text in said]
    examples = Examples(records, [np.arange(3)] * 4, [np.arange(2)] * 4)
    readings = Readings([np.zeros(2)] * 4, np.zeros((4, 4, 2)))
    told, untold = (
        Describer.of(examples, readings, rubric)(examples, readings).parts["rubric words"]
        for rubric in ("Apologize if late.", "")
    )
    np.testing.assert_allclose(told.sum(axis=1), np.log([5 / 3 * 5 / 2, 5 / 3, 1, 1]), 1e-6)
    assert not untold.nnz
