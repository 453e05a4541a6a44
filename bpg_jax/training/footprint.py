"""The memory that a run needs, estimated from shapes before it begins."""

import numpy as np

from bpg_jax.core.logprobs import MAX_LOGITS
from bpg_jax.data.batching import usual
from bpg_jax.data.examples import Examples
from bpg_jax.inference import footprint
from bpg_jax.models.policy import Model
from bpg_jax.models.transformer.policy import TransformerPolicy
from bpg_jax.runtime import devices, memory, plan
from bpg_jax.terminal import log
from bpg_jax.training.change import roles_of, split

_PROGRAM = 1e9  # Bytes of the host's memory: the libraries and the compiled steps.
_WORTH_SAYING = 100_000_000  # Bytes of weights.


def learned_at_once(model: Model, *, train_all: bool) -> float:
    """The tokens that an update takes in one piece."""
    each = footprint.token_bytes(model, learning=True, train_all=train_all)
    return footprint.tokens_at_once(model, each, _training_bytes(model, train_all))


def announce(
    model: Model, examples: Examples, batch_size: int | None, *, sampled: int, train_all: bool
) -> float:
    """Says what the run needs on each device, or refuses it, naming the flag that helps most.

    `sampled` is the most replies that the run asks for at a time.
    """
    prompts, replies = (
        np.array([len(ids) for ids in side]) for side in (examples.prompts, examples.replies)
    )
    lengths, weights = prompts + replies, footprint.weight_bytes(model)
    each = footprint.token_bytes(model, learning=True, train_all=train_all)
    fixed = 3 * 4 * MAX_LOGITS + (_PROGRAM if devices.is_cpu() else 0)
    parts = {
        "weights": weights + _gathered_bytes(model),
        "training them": _training_bytes(model, train_all),
        "a batch": fixed + lengths.max() * each,  # The least: its parts can be single replies.
    }
    is_exact = model.policy.dtype == "float32"
    may_adapt = isinstance(model.policy, TransformerPolicy) and not model.base
    remedies = {
        "weights": "Pass --dtype=bfloat16" if is_exact else "Use more or larger devices",
        "training them": "Pass --lora_rank=16" if may_adapt else "Train fewer or narrower layers",
        "a batch": "Lower --max_prompt_tokens",
    }
    memory.require(sum(parts.values()), remedies[max(parts, key=lambda name: parts[name])])

    batch = (batch_size or plan.BATCH) * usual(lengths).mean()
    learning = min(batch, learned_at_once(model, train_all=train_all)) * each
    prompt, reply = usual(prompts).max(), usual(replies).max()
    rows = min(footprint.rows_at_once(model, prompt, reply), sampled)
    sampling = rows * footprint.row_bytes(model, prompt, reply)
    parts["a batch"] = max(parts["a batch"], fixed + max(learning, sampling) / devices.count())
    if weights > _WORTH_SAYING:
        shares = ", ".join(f"{size / 1e9:.1f} for {name}" for name, size in parts.items())
        log.info(f"This needs about {sum(parts.values()) / 1e9:.1f} GB of memory: {shares}.")
    return sum(parts.values())


def _gathered_bytes(model: Model) -> int:
    """Split weights are made whole a layer at a time: one in use, and the next on its way."""
    split_up = filter(devices.is_spread, model.params.values())
    return 2 * max(map(memory.size_of, split_up), default=0)


def _training_bytes(model: Model, train_all: bool) -> int:
    roles = roles_of(model.policy, model.params, train_all=train_all)
    return memory.COPIES_IN_TRAINING * memory.size_of(split(model.params, roles)[0])
