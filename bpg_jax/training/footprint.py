"""The memory that a run needs, estimated from shapes before it begins."""

import jax
import numpy as np

from bpg_jax.core.logprobs import MAX_LOGITS
from bpg_jax.data.batching import usual
from bpg_jax.data.examples import Examples
from bpg_jax.inference.footprint import cache_bytes, rows_at_once, weight_bytes
from bpg_jax.models.policy import Model
from bpg_jax.models.transformer.policy import UNROLLED, TransformerPolicy
from bpg_jax.runtime import devices, memory
from bpg_jax.terminal import log
from bpg_jax.training.change import roles_of, split

_PROGRAM = 1e9  # Bytes: the libraries, the compiled steps and a block of attention scores.
_WORTH_SAYING = 100_000_000  # Bytes of weights.


def announce(model: Model, examples: Examples, batch_size: int, *, train_all: bool) -> None:
    """Says what the run needs on each device, or refuses it, naming the flag that helps most."""
    roles = roles_of(model.policy, model.params, train_all=train_all)
    trainable, weights = memory.size_of(split(model.params, roles)[0]), weight_bytes(model)
    lengths = np.array(
        [len(p) + len(r) for p, r in zip(examples.prompts, examples.replies, strict=True)]
    )
    batch = min(batch_size, len(lengths)) * usual(lengths).mean() / devices.count()
    tokens = max(batch, lengths.max())
    parts = {
        "weights": weights,
        "training them": memory.COPIES_IN_TRAINING * trainable,
        "a batch": _PROGRAM + 3 * 4 * MAX_LOGITS + tokens * _bytes_a_token(model, train_all),
    }
    is_exact, may_adapt = (
        model.policy.dtype == "float32",
        isinstance(model.policy, TransformerPolicy) and not model.base,
    )
    remedies = {
        "weights": "Pass --dtype=bfloat16"
        if is_exact
        else "Use more devices, with --shard_weights",
        "training them": "Pass --lora_rank=8" if may_adapt else "Train fewer or narrower layers",
        "a batch": "Lower --batch_size" if batch > lengths.max() else "Lower --max_prompt_tokens",
    }
    memory.require(sum(parts.values()), remedies[max(parts, key=lambda name: parts[name])])
    if weights > _WORTH_SAYING:
        # Sampling takes fewer rows where memory is short, so it is no reason to refuse.
        parts["a batch"] = max(parts["a batch"], _PROGRAM + _sampling_bytes(model, examples))
        shares = ", ".join(f"{size / 1e9:.1f} for {name}" for name, size in parts.items())
        log.info(f"This needs about {sum(parts.values()) / 1e9:.1f} GB of memory: {shares}.")


def _sampling_bytes(model: Model, examples: Examples) -> float:
    """Replies may grow to twice the rated ones' length, and a cache is copied as it grows."""
    prompt, reply = (
        usual(np.array([len(ids) for ids in part])).max()
        for part in (examples.prompts, examples.replies)
    )
    tokens = prompt + 2 * reply
    return 2 * rows_at_once(model, tokens) * tokens * cache_bytes(model) / devices.count()


def _bytes_a_token(model: Model, train_all: bool) -> int:
    """What the backward pass keeps, in float32."""
    if not isinstance(policy := model.policy, TransformerPolicy):
        return 4 * 64 * jax.eval_shape(model.policy.output_layer, model.params).kernel.shape[1]
    block = policy.architecture.block
    in_a_block = 12 * block.hidden_size + 4 * block.intermediate_size
    layers = policy.layers if train_all else policy.trainable_layers
    return 4 * (min(layers, UNROLLED) * in_a_block + layers * block.hidden_size)
