"""A public sentence encoder of BERT's shape, such as all-MiniLM-L6-v2. It is never trained."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.flax
import tokenizers
from jax import Array

from bpg_jax import files
from bpg_jax.errors import UserError
from bpg_jax.models.huggingface.hub import locate

_BATCH, _SHORTEST, _LONGEST = 16, 16, 256  # Texts in a pass, and their tokens with padding.
_SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
_TABLES = {"words": "word", "positions": "position", "segments": "token_type"}
_IN_A_LAYER = {
    **{name: f"attention.self.{name}" for name in ("query", "key", "value")},
    "mixed": "attention.output.dense",
    "mixed_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}


@dataclasses.dataclass(frozen=True)
class Encoder:
    """All its fields are arrays, so that a judge's folder can hold it."""

    weights: dict  # Those under "layers" are stacked.
    tokenizer: np.ndarray  # The bytes of tokenizer.json.
    heads: np.ndarray
    epsilon: np.ndarray

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width]: the mean of each text's last states, at length 1."""
        distinct = list(dict.fromkeys(texts))
        ids = [x.ids for x in self._tokenizer.encode_batch(distinct)]
        order = sorted(range(len(ids)), key=lambda row: len(ids[row]))
        found: dict[str, np.ndarray] = {}
        for first in range(0, len(order), _BATCH):
            rows = order[first : first + _BATCH]
            span = max(_SHORTEST, 1 << (len(ids[rows[-1]]) - 1).bit_length())
            padded = np.full((_BATCH, min(span, len(self.weights["positions"]))), -1, np.int32)
            for slot, row in enumerate(rows):
                padded[slot, : len(ids[row])] = ids[row]
            meanings = _meanings(self._placed, padded, self.heads.item(), self.epsilon.item())
            found.update(zip((distinct[row] for row in rows), np.asarray(meanings), strict=False))
        return np.stack([found[text] for text in texts])

    @functools.cached_property
    def _placed(self) -> dict:
        return jax.device_put(self.weights)

    @functools.cached_property
    def _tokenizer(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_buffer(self.tokenizer.tobytes())
        tokenizer.no_padding()
        tokenizer.enable_truncation(min(_LONGEST, len(self.weights["positions"])))
        return tokenizer


def load_encoder(name: files.PathLike | None) -> Encoder | None:
    """From a folder, or the Hugging Face hub. No name gives none."""
    if not name:
        return None
    location, example = locate(name), "such as sentence-transformers/all-MiniLM-L6-v2"
    try:
        config = files.read_json(location.folder / "config.json")
        if any(config.get(key, value) != value for key, value in _SUPPORTED.items()):
            raise UserError(f"--encoder takes a model of BERT's shape, {example}. {name} is not.")
        stored = safetensors.flax.load((location.with_weights() / "model.safetensors").read_bytes())
        return Encoder(
            _weights({key.removeprefix("bert."): x for key, x in stored.items()}, config),
            np.frombuffer((location.folder / "tokenizer.json").read_bytes(), np.uint8),
            np.array([config["num_attention_heads"]]),
            np.array([config["layer_norm_eps"]]),
        )
    except (KeyError, FileNotFoundError, safetensors.SafetensorError) as error:
        raise UserError(f"{name} is no whole encoder ({error}). Give one {example}.") from None


def _weights(stored: dict[str, Array], config: dict) -> dict:
    def pair(name: str) -> dict[str, np.ndarray]:
        return {x: np.asarray(stored[f"{name}.{x}"], np.float32) for x in ("weight", "bias")}

    layers = [
        {ours: pair(f"encoder.layer.{number}.{theirs}") for ours, theirs in _IN_A_LAYER.items()}
        for number in range(config["num_hidden_layers"])
    ]
    return {
        **{
            ours: np.asarray(stored[f"embeddings.{theirs}_embeddings.weight"], np.float32)
            for ours, theirs in _TABLES.items()
        },
        "norm": pair("embeddings.LayerNorm"),
        "layers": jax.tree.map(lambda *x: np.stack(x), *layers),
    }


@functools.partial(jax.jit, static_argnums=(2, 3))
def _meanings(weights: dict, ids: Array, heads: int, epsilon: float) -> Array:
    """`ids` [B, T] are -1 past each text's end."""

    def dense(pair: dict, x: Array) -> Array:
        return x @ pair["weight"].T + pair["bias"]

    def norm(pair: dict, x: Array) -> Array:
        centred = x - x.mean(axis=-1, keepdims=True)
        spread = jnp.sqrt((centred**2).mean(axis=-1, keepdims=True) + epsilon)
        return centred / spread * pair["weight"] + pair["bias"]

    def block(x: Array, layer: dict) -> tuple[Array, None]:
        query, key, value = (
            dense(layer[name], x).reshape(*ids.shape, heads, -1)
            for name in ("query", "key", "value")
        )
        mixed = jax.nn.dot_product_attention(query, key, value, mask=used[:, None, None])
        x = norm(layer["mixed_norm"], x + dense(layer["mixed"], mixed.reshape(x.shape)))
        wide = jax.nn.gelu(dense(layer["up"], x), approximate=False)
        return norm(layer["down_norm"], x + dense(layer["down"], wide)), None

    used = ids >= 0
    x = weights["words"][ids] + weights["positions"][: ids.shape[1]] + weights["segments"][0]
    x = jax.lax.scan(block, norm(weights["norm"], x), weights["layers"])[0]
    totals = jnp.where(used[..., None], x, 0).sum(axis=1)
    return totals / jnp.maximum(jnp.linalg.norm(totals, axis=1, keepdims=True), 1e-12)
