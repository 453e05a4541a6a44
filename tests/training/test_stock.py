import numpy as np
import pytest

from bpg_jax.data.records import Message, Record
from bpg_jax.training.stock import stockness


def stock(*exchanges):
    records = [Record(prompt=(Message("user", a),), completion=b) for a, b in exchanges]
    return stockness(records, np.ones(2**16))


def test_only_a_reply_that_is_both_common_and_unspecific_is_stock():
    found = stock(
        ("soup", "Happy to help."),
        ("pie", "Happy to help!"),
        ("stew", "Happy to help with stew."),
        ("tart", "Certainly."),
        ("curry", ""),
    )
    assert found == pytest.approx([1, 1, 0, 0, 0])


def test_replies_to_one_prompt_may_be_alike():
    assert stock(("soup", "Yes."), ("soup", "Yes.")) == pytest.approx([0, 0])
