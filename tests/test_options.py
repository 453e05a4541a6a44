import pathlib

import numpy as np
import pytest

from bpg_jax import Columns, Decoding, UserError
from bpg_jax.options import overridden


@pytest.mark.parametrize(
    ("group", "given"),
    [
        (Columns(), {"prompt_column": 3}),
        (Columns(), {"prompt_column": None}),
        (Decoding(), {"temperature": "0.7"}),
        (Decoding(), {"max_tokens": 2.5}),
        ({"prompt_column": "a"}, {}),
    ],
)
def test_a_wrong_type_is_named(group, given):
    with pytest.raises(UserError, match=next(iter(given), "dict")):
        overridden(given, group)


def test_numpy_s_numbers_and_paths_will_do():
    assert Decoding(temperature=0, top_p=np.float32(1), max_tokens=np.int64(3)).max_tokens == 3
    assert Columns(ratings_file=pathlib.Path("a"), system=None).ratings_file.name == "a"
