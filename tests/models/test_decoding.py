"""The sampler, at each of its paces, against reading whole replies."""

import types

import jax
import numpy as np
import pytest

from bpg_jax.inference import choosing, sampling
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.token_loop import Pace, lanes_of
from bpg_jax.models.policy import Batch, Model
from tests.models.huggingface_folders import random_params
from tests.models.test_transformer import POLICY, ragged

PLAIN, SNUG, STRIDING = Pace(16, 4, False, 1), Pace(2, 4, True, 1), Pace(16, 4, False, 8)
EVEN = [[1, 2, 3, 4, 5, 6]] * 4 + [[1, 2, 3, 4, 7]] * 4 + [[1, 2, 3, 4, 5, 6, 1, 8]] * 3
UNEVEN = [[1, 2, 3]] * 9 + [[9], [1, 2, 4], [2, 2, 3, 1]]


@pytest.fixture(scope="module")
def model():
    tokenizer = types.SimpleNamespace(end_ids=(0,), decode=str, thinking=False)
    return Model(POLICY, random_params(POLICY), tokenizer, "random")


def sample(model, prompts, pace, monkeypatch, rows=16, temperature=2):
    monkeypatch.setattr(Pace, "of", lambda *_, **__: pace)
    monkeypatch.setattr(sampling, "rows_at_once", lambda *_: rows)
    monkeypatch.setattr(sampling, "_OPENING_UNIT", 2)
    ids, decoding = (
        [np.array(x, np.int32) for x in prompts],
        Decoding(max_tokens=21, temperature=temperature),
    )
    return sampling.sample_from_ids(model, ids, decoding, seed=1, keep_trunk=True)


@jax.jit
def read(params, batch):
    features, states = POLICY.trunk_and_states(params, batch)
    logits = POLICY.head(params, features, batch) @ POLICY.output_layer(params).kernel.T
    logprobs = jax.nn.log_softmax(logits / 2)[np.arange(len(logits)), batch.reply_ids]
    return logprobs, *features, states


@pytest.mark.parametrize(("prompts", "pace"), [(EVEN, SNUG), (EVEN, STRIDING), (UNEVEN, PLAIN)])
def test_decoding_equals_reading_the_whole_reply(prompts, pace, model, monkeypatch):
    replies = sample(model, prompts, pace, monkeypatch)
    lengths = [len(reply.token_ids) for reply in replies]
    assert np.median(lengths) < 16 < max(lengths)  # So the batch narrows and the cache grows.
    assert all(0 not in x.token_ids[:-1] and x.finished == (x.token_ids[-1] == 0) for x in replies)
    batch = Batch(*ragged(prompts), *ragged([reply.token_ids for reply in replies]))
    logprobs, prompt, features, states = map(np.asarray, read(model.params, batch))
    found = zip(*((x.logprobs, x.trunk.reply, x.trunk.states) for x in replies), strict=True)
    for parts, expected in zip(found, (logprobs, features, states), strict=True):
        np.testing.assert_allclose(np.concatenate(parts), expected[: sum(lengths)], atol=1e-5)
    for reply, start in zip(replies, np.asarray(batch.prompts.starts), strict=True):
        context = reply.trunk.prompt[:-1]  # A prompt's last token is its reply's first input.
        np.testing.assert_allclose(context, prompt[start : start + len(context)], atol=1e-5)


def test_replies_depend_on_neither_the_pace_nor_the_batch_size(model, monkeypatch):
    first, *others = (
        [reply.token_ids for reply in sample(model, EVEN, pace, monkeypatch, rows)]
        for pace, rows in [(SNUG, 16), (STRIDING, 16), (PLAIN, 4)]
    )
    assert others == [first, first]


def test_greedy_replies_are_the_same_by_lanes(model, monkeypatch):
    by_lanes, by_rows = (
        [reply.token_ids for reply in sample(model, EVEN, pace, monkeypatch, temperature=0)]
        for pace in (SNUG, PLAIN)
    )
    assert by_lanes == by_rows


def test_a_lane_serves_each_history_that_goes_on():
    histories, alive = np.array([7, 3, 7, 5, 9, 3]), np.array([1, 0, 1, 0, 1, 1], bool)
    lanes = lanes_of(histories, alive)
    assert histories[lanes.rows[lanes.of_rows]][alive].tolist() == [7, 7, 9, 3]
    assert set(lanes.rows) == {0, 4, 5}


@pytest.mark.parametrize(
    ("shared", "tails", "opening"),
    [(31, [[1], [2]], 0), (70, [[1], [2, 3]], 64), (64, [[], [2]], 32), (70, [[1]], 0)],
)
def test_an_opening_is_coarse_and_leaves_every_prompt_its_last_token(shared, tails, opening):
    assert sampling.shared_opening([np.array([5] * shared + tail) for tail in tails]) == opening


def test_draws_follow_the_distribution_exactly():
    logits = np.random.default_rng(0).normal(size=600).astype("float32") * 2
    logits[[0, 256, 599]] = -np.inf
    count, chances = 20_000, np.exp(logits) / np.exp(logits).sum()
    odds = jax.device_get(jax.jit(choosing.Odds.of)(logits[None]))
    tokens, logprobs = choosing.draw(odds, np.arange(count) / count, np.zeros(count, int))
    shares = np.bincount(tokens, minlength=600) / count
    np.testing.assert_allclose(shares, chances, atol=1.5 / count)
    np.testing.assert_allclose(np.exp(logprobs), chances[tokens], rtol=1e-5)
    assert np.isfinite(logprobs).all()


@pytest.mark.parametrize("top_p", [1e-60, 0.3, 0.95])
def test_the_nucleus_is_what_sorting_gives(top_p):
    logits = np.random.default_rng(0).normal(size=(20, 90)).round(1) * 3  # Rounding makes ties.
    for row, kept in zip(logits, jax.jit(choosing.nucleus)(logits, top_p), strict=True):
        ordered = np.sort(row)[::-1]
        last = np.searchsorted(np.cumsum(np.exp(ordered)), top_p * np.exp(row).sum())
        assert (np.isfinite(kept) == (row >= ordered[last])).all()
