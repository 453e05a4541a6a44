import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from bpg_jax.core.ragged import Ragged
from bpg_jax.data.reading import read_replies
from bpg_jax.inference import readings
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.models.folder import load_model


@pytest.fixture(scope="module")
def loaded(tiny_model, conversations):
    model = load_model(tiny_model)
    return model, encode_for(model, read_replies(conversations)[:200])


@pytest.fixture
def shelf(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "bpg_jax" / "readings"


@pytest.fixture
def computed(shelf, monkeypatch):
    """The size of each chunk that goes through the model."""
    sizes, real = [], readings._computed
    monkeypatch.setattr(readings, "_computed", lambda m, x: sizes.append(len(x)) or real(m, x))
    return sizes


def test_nothing_is_read_twice_and_the_bits_are_the_same(loaded, computed):
    model, examples = loaded
    first = readings.read(model, examples.take(range(130)))
    whole = readings.read(model, examples)
    again = readings.read(model, examples)
    assert computed == [64, 64, 2, 64, 8]
    np.testing.assert_array_equal(whole.states, again.states)
    np.testing.assert_array_equal(whole.states[:128], first.states[:128])
    for found, expected in zip(again.logprobs, score_examples(model, examples), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    readings.read(dataclasses.replace(model, name="another"), examples)
    assert sum(computed[5:]) == 200


def test_a_damaged_entry_is_read_again_and_all_are_private(loaded, computed, shelf):
    before = readings.read(*loaded)
    cut, changed, *_ = entries = list(shelf.iterdir())
    cut.write_bytes(b"")
    changed.write_bytes(changed.read_bytes()[:-4] + b"oops")
    np.testing.assert_array_equal(readings.read(*loaded).states, before.states)
    assert len(computed) == 4 + 2
    assert not any(path.stat().st_mode & 0o077 for path in (shelf, *entries))


def test_the_folder_stays_small_and_need_not_exist(loaded, shelf, monkeypatch):
    monkeypatch.setattr(readings, "MOST_BYTES", 40_000)
    before = readings.read(*loaded)
    assert before.states.nbytes > 40_000 >= sum(x.stat().st_size for x in shelf.iterdir()) > 0
    monkeypatch.setenv("XDG_CACHE_HOME", str(next(shelf.iterdir())))  # A file.
    np.testing.assert_array_equal(readings.read(*loaded).states, before.states)


def test_states_are_pooled_after_each_token_whatever_the_padding_holds():
    states = jnp.array([9, -2, -4, 8, np.nan, np.nan])[:, None]
    pooled = readings.pooled_states(states, Ragged(jnp.array([3, 1]), capacity=6, longest=4))
    np.testing.assert_array_equal(pooled[..., 0], [[9, -3, -4, -2], [8, 0, 8, 0]])
