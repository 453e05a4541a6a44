"""The Llama policy's fast paths against its plain ones. These need no torch."""

import dataclasses

import jax
import numpy as np
import pytest

from bpg_jax.core.ragged import Ragged
from bpg_jax.errors import UserError
from bpg_jax.models import llama_layers, llama_layouts
from bpg_jax.models.llama import LlamaPolicy
from bpg_jax.models.policy import Batch
from tests.models.huggingface_folders import random_params

POLICY = LlamaPolicy(
    vocab_size=10,
    hidden_size=8,
    intermediate_size=12,
    layers=2,
    heads=4,
    key_value_heads=2,
    head_size=4,
    tied=True,
    trainable_layers=1,
)
# Rows that repeat, branch, extend one another, or meet again after they differ; and an empty one.
ROWS = [
    ([1, 2, 3], [4, 5, 0]),
    ([], []),
    ([1, 2, 3], [4, 6, 5, 0]),
    ([0, 2, 3], [4, 5]),
    ([1, 2, 3, 4, 5, 0, 0], [7]),
    ([1, 2, 3], [4, 5, 0]),
    ([9], [1] * 40),  # Past the first block of the key-value cache.
]


def ragged(rows):
    lengths = np.array([len(row) for row in rows])
    ids = np.array([token for row in rows for token in row] + [3] * 5)
    return jax.device_put((ids, Ragged(lengths, len(ids), int(lengths.max()))))


BATCH = Batch(*ragged([prompt for prompt, _ in ROWS]), *ragged([reply for _, reply in ROWS]))


def hidden_states(policy, params):
    hidden = policy.head(params, policy.trunk(params, BATCH), BATCH)
    return hidden[: sum(len(reply) for _, reply in ROWS)]


def test_a_trie_has_one_node_for_each_distinct_opening():
    rows = [prompt + reply for prompt, reply in ROWS]
    trie = jax.device_get(jax.jit(llama_layouts.Trie.of)(*ragged(rows)))
    pairs = {
        (tuple(row[: t + 1]), trie.nodes[b, t])
        for b, row in enumerate(rows)
        for t in range(len(row))
    }
    assert len(pairs) == len(dict(pairs)) == trie.size
    assert {node for _, node in pairs} == set(range(trie.size))


def test_shared_openings_and_grouped_rows_change_no_output_or_gradient(monkeypatch):
    def outputs(policy):
        def total(params):
            hidden = hidden_states(policy, params)
            return (hidden * np.cos(np.arange(hidden.size)).reshape(hidden.shape)).sum(), hidden

        return jax.jit(jax.grad(total, has_aux=True))(random_params(policy))

    plain = outputs(dataclasses.replace(POLICY, trainable_layers=2))  # No block is in the trunk.
    monkeypatch.setattr(llama_layouts, "_SMALLEST_CHUNK", 8)
    monkeypatch.setattr(llama_layers, "_MAX_SCORES", 20_000)
    for got, expected in zip(*map(jax.tree.leaves, (outputs(POLICY), plain)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


def test_decoding_from_the_cache_equals_reading_the_whole_reply():
    @jax.jit
    def both(params):
        state = POLICY.prefill(params, BATCH.prompt_ids, BATCH.prompts, BATCH.replies.longest)
        previous = BATCH.replies.pad(BATCH.previous_ids).T
        _, hidden = jax.lax.scan(lambda s, ids: POLICY.decode_step(params, s, ids), state, previous)
        return BATCH.replies.unpad(hidden.swapaxes(0, 1)), hidden_states(POLICY, params)

    stepped, whole = both(random_params(POLICY))
    np.testing.assert_allclose(stepped[: len(whole)], whole, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "trained"),
    [
        ({}, {"layers_1", "norm", "log_scale"}),
        ({"trainable_layers": 2}, {"layers_0", "layers_1", "norm", "log_scale"}),
        ({"tied": False}, {"layers_1", "norm", "log_scale", "lm_head"}),
    ],
)
def test_embeddings_and_lower_layers_are_frozen(changes, trained):
    policy = dataclasses.replace(POLICY, **changes)
    roles = policy.roles(random_params(policy))
    assert {k for k, part in roles.items() if set(jax.tree.leaves(part)) != {"frozen"}} == trained


def test_more_trainable_layers_than_the_model_has_are_refused():
    with pytest.raises(UserError, match="from 1 to 2"):
        dataclasses.replace(POLICY, trainable_layers=3)


@pytest.mark.parametrize(("rows", "length", "span"), [(2, 3, 5), (4, 24, 64), (1, 1, 7)])
def test_attention_and_its_gradient_in_bfloat16_are_close_to_float32(rows, length, span):
    chance = np.random.default_rng(0)
    queries = chance.normal(size=(rows, length, 9, 16))
    keys, values = chance.normal(size=(2, rows, 3, span, 16))

    def both(dtype):
        def attend(*arrays):
            return llama_layers.attend(*arrays, np.full(rows, span - length), dtype)

        output, pull_back = jax.vjp(jax.jit(attend), queries, keys, values)
        return output, *pull_back(output)

    for rounded, exact in zip(both("bfloat16"), both("float32"), strict=True):
        assert 0 < np.linalg.norm(rounded - exact) < 0.02 * np.linalg.norm(exact)
