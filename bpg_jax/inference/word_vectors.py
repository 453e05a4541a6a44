"""How alike a model finds words, with no pass through its layers."""

from collections.abc import Sequence

import numpy as np

from bpg_jax.models.policy import Model
from bpg_jax.runtime import devices

# The directions in which words differ most tell how rare they are, and little of what they mean
# (Mu and Viswanath, 2018).
_LEADING = 2
_SAMPLE = 512  # Words enough to find those.


def word_vectors(model: Model, words: Sequence[str]) -> np.ndarray:
    """[words, H], of length 1, from the output layer's rows for each word's tokens."""
    spelled = model.tokenizer.encode_replies([f" {word}" for word in words])
    tokens = np.unique([token for ids in spelled for token in ids]).astype(np.int32)
    kernel = model.policy.output_layer(model.params).kernel
    rows = devices.to_host(kernel[tokens]).astype(np.float32)
    rows -= rows.mean(axis=0)
    vectors = _unit(np.stack([rows[np.searchsorted(tokens, ids)].sum(axis=0) for ids in spelled]))
    vectors -= vectors.mean(axis=0)
    sample = vectors[:: len(words) // _SAMPLE + 1]
    leading = np.linalg.svd(sample, full_matrices=False).Vh[:_LEADING]
    return _unit(vectors - vectors @ leading.T @ leading)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
