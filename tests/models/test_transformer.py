"""The transformer's fast paths against its plain ones. These need no torch."""

import dataclasses

import jax
import numpy as np
import pytest

from bpg_jax.core.ragged import Ragged
from bpg_jax.errors import UserError
from bpg_jax.models.policy import Batch
from bpg_jax.models.transformer import attention, layouts
from bpg_jax.models.transformer import policy as transformer
from bpg_jax.models.transformer.architecture import Architecture, BlockShape, Layer
from tests.models.huggingface_folders import random_params

BLOCK = BlockShape(
    hidden_size=8,
    intermediate_size=12,
    heads=4,
    key_value_heads=2,
    head_size=4,
    query_scale=0.5,
    norm_epsilon=1e-6,
)
LAYERS = (Layer(4, (1.0, 0.1)), Layer(None, (0.5,)), Layer(6, ()))
POLICY = transformer.TransformerPolicy(
    architecture=Architecture(vocab_size=10, context=99, block=BLOCK, layers=LAYERS, tied=True),
    max_prompt_tokens=9,
    max_reply_tokens=50,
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
    ([9], [1] * 40),  # Long enough for the cache to grow.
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
    trie = jax.device_get(jax.jit(layouts.Trie.of)(*ragged(rows)))
    pairs = {
        (tuple(row[: t + 1]), trie.nodes[b, t])
        for b, row in enumerate(rows)
        for t in range(len(row))
    }
    assert len(pairs) == len(dict(pairs)) == trie.size
    assert {node for _, node in pairs} == set(range(trie.size))


@pytest.mark.parametrize("path", ["padded trie", "chunked trie", "accelerator", "looped head"])
def test_no_fast_path_changes_an_output(path, monkeypatch):
    def outputs(policy):
        return jax.jit(lambda params: hidden_states(policy, params))(random_params(POLICY))

    with monkeypatch.context() as patch:  # Every block is applied by itself, to padded rows.
        patch.setattr(transformer, "UNROLLED", 3)
        plain = outputs(dataclasses.replace(POLICY, trainable_layers=3))
    monkeypatch.setattr(layouts, "_SMALLEST_CHUNK", 8)
    monkeypatch.setattr(layouts, "_PADDED", 0 if path == "chunked trie" else 99)
    monkeypatch.setattr(attention, "_MAX_SCORES", 20_000 if path == "padded trie" else 2000)
    changes = {"accelerator": {"platform": "tpu"}, "looped head": {"trainable_layers": 3}}
    np.testing.assert_allclose(
        outputs(dataclasses.replace(POLICY, **changes.get(path, {}))), plain, atol=1e-4
    )


@pytest.mark.parametrize("padded", [0, 99])
def test_recomputing_layers_and_scores_changes_no_gradient(padded, monkeypatch):
    def gradients(policy):
        def total(params):
            hidden = policy.head(params, policy.trunk(params, BATCH, learning=True), BATCH)[:40]
            return (hidden * np.cos(np.arange(hidden.size)).reshape(hidden.shape)).sum()

        return jax.tree.leaves(jax.jit(jax.grad(total))(random_params(POLICY)))

    with monkeypatch.context() as patch:
        patch.setattr(transformer, "UNROLLED", 3)
        plain = gradients(dataclasses.replace(POLICY, trainable_layers=3))
    monkeypatch.setattr(attention, "_MAX_SCORES", 2000)
    monkeypatch.setattr(layouts, "_SMALLEST_CHUNK", 8)
    monkeypatch.setattr(layouts, "_PADDED", padded)
    for got, expected in zip(gradients(POLICY), plain, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "trained"),
    [
        ({}, {"layers_2", "norm", "log_scale"}),
        ({"trainable_layers": 2}, {"layers_1", "layers_2", "norm", "log_scale"}),
        (
            {"architecture": dataclasses.replace(POLICY.architecture, tied=False)},
            {"layers_2", "norm", "log_scale", "lm_head"},
        ),
    ],
)
def test_embeddings_and_lower_layers_are_frozen(changes, trained):
    policy = dataclasses.replace(POLICY, **changes)
    roles = policy.roles(random_params(policy))
    assert {k for k, part in roles.items() if set(jax.tree.leaves(part)) != {"frozen"}} == trained


def test_more_trainable_layers_than_the_model_has_are_refused():
    with pytest.raises(UserError, match="from 1 to 3"):
        dataclasses.replace(POLICY, trainable_layers=4)


@pytest.mark.parametrize(("rows", "length", "span"), [(2, 3, 5), (4, 24, 64), (1, 1, 7)])
def test_attention_and_its_gradient_in_bfloat16_are_close_to_float32(rows, length, span):
    chance = np.random.default_rng(0)
    queries = chance.normal(size=(rows, length, 9, 16)) / 4
    keys, values = chance.normal(size=(2, rows, span, 3, 16))

    def both(dtype):
        def attend(*arrays):
            return attention.attend(
                *arrays, attention.Kernel(None, dtype, "cpu"), np.full(rows, span - length)
            )

        output, pull_back = jax.vjp(jax.jit(attend), queries, keys, values)
        return output, *pull_back(output)

    for rounded, exact in zip(both("bfloat16"), both("float32"), strict=True):
        assert 0 < np.linalg.norm(rounded - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize("window", [None, 5])
def test_the_fused_kernel_is_asked_for_the_same_attention(window, monkeypatch):
    """On a GPU this is cuDNN. Elsewhere JAX's own implementation stands in for it."""
    real = jax.nn.dot_product_attention
    if jax.default_backend() != "gpu":
        assert not attention._can_fuse((1, 8, 4, 16), (1, 8, 2, 16), window)
        monkeypatch.setattr(
            jax.nn, "dot_product_attention", lambda *x, implementation, **k: real(*x, **k)
        )
    chance = np.random.default_rng(0)
    arrays = chance.normal(size=(2, 32, 4, 16)) / 4, *chance.normal(size=(2, 2, 32, 2, 16))
    exact = attention.attend(*arrays, attention.Kernel(window, "float32", "cpu"))
    fused = attention.attend(
        *map(jax.numpy.asarray, arrays), attention.Kernel(window, "bfloat16", "gpu")
    )
    assert np.linalg.norm(fused - exact) < 0.02 * np.linalg.norm(exact)
