from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np

from bpg_jax.inference.word_vectors import word_vectors


def test_words_are_near_by_meaning_and_not_by_what_swamps_it():
    """Each token is of one of eight sorts, under two far stronger directions and an offset."""
    chance, sorts = np.random.default_rng(0), np.arange(160) % 8
    swamping = 5 * chance.normal(size=(160, 2)) @ chance.normal(size=(2, 32))
    kernel = chance.normal(size=(8, 32))[sorts] + 0.2 * chance.normal(size=(160, 32)) + swamping + 9
    model = SimpleNamespace(
        params=None,
        tokenizer=SimpleNamespace(encode_replies=lambda xs: [[*map(int, x.split())] for x in xs]),
        policy=SimpleNamespace(output_layer=lambda _: SimpleNamespace(kernel=jnp.array(kernel))),
    )

    def share_beside_their_sort(vectors):
        distances = np.linalg.norm(vectors[:, None] - vectors, axis=-1)
        return np.mean(sorts[np.argsort(distances)[:, 1:6]] == sorts[:, None])

    vectors = word_vectors(model, [*map(str, range(160)), "3 11"])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    assert share_beside_their_sort(kernel) < 0.6 < 0.95 < share_beside_their_sort(vectors[:-1])
    assert sorts[np.argmax(vectors[:-1] @ vectors[-1])] == 3  # A word of two tokens.
