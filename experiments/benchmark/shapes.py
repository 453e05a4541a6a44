"""Transformers of well-known sizes without their weights, and what a LoRA step on one needs.

python -m experiments.benchmark.shapes
"""

import json
import pathlib
import tempfile
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from bpg_jax import files
from bpg_jax.data.batching import Packer
from bpg_jax.data.tokens.vocabulary import Vocabulary
from bpg_jax.models.huggingface.families import read_architecture
from bpg_jax.models.options import Loading
from bpg_jax.models.policy import Model
from bpg_jax.models.transformer import adapters
from bpg_jax.models.transformer.loading import abstract_params, policy_for
from bpg_jax.models.transformer.policy import TransformerPolicy
from bpg_jax.training import steps
from bpg_jax.training.advantages import Settings
from bpg_jax.training.change import split
from bpg_jax.training.optimiser import Rates, make_optimiser
from bpg_jax.training.pool import Entry
from bpg_jax.training.trainer import minibatch, zero_totals
from experiments.benchmark import transformer_work

_NAMES = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "tie_word_embeddings"),
)
SIZES = {
    "tiny": (2000, 32, 48, 3, 4, 2, True),
    "135M": (49152, 576, 1536, 30, 9, 3, True),  # SmolLM2's.
    "8B": (128256, 4096, 14336, 32, 32, 8, False),  # Llama 3.1's.
}


def policy_of(size: str, dtype: str, **changes: int) -> TransformerPolicy:
    config = dict(zip(_NAMES, SIZES[size], strict=True)) | {"max_position_embeddings": 8192}
    with tempfile.TemporaryDirectory() as folder:
        files.write_json(
            path := pathlib.Path(folder, "config.json"), config | {"model_type": "llama"}
        )
        return policy_for(read_architecture(files.as_path(path)), Loading(dtype=dtype), changes, {})


def random_model(size: str, dtype: str) -> Model:
    policy, chance = policy_of(size, dtype), np.random.default_rng(0)
    flat = {
        key: jax.device_put(
            (0.02 * chance.standard_normal(x.shape, "float32") + (x.ndim == 1)).astype(x.dtype)
        )
        for key, x in abstract_params(policy).items()
    }
    tokenizer = Vocabulary.learn(map(str, transformer_work.rows(200)), kind="word", size=2000)
    return Model(policy, traverse_util.unflatten_dict(flat), tokenizer, "random")


def step_memory(
    size: str, *, layers: int, rows: int = 16, prompt: int = 384, reply: int = 128
) -> dict[str, Any]:
    """What XLA plans for an update of rank-8 adapters in bfloat16, trunk included."""
    policy = policy_of(size, "bfloat16", lora_rank=8, trainable_layers=layers)
    frozen = traverse_util.unflatten_dict(abstract_params(policy))
    params = adapters.with_adapters(frozen, {}, range(policy.frozen_layers, policy.layers), 8)
    roles = policy.roles(params)
    trainable, frozen = split(params, roles)
    optimiser = jax.eval_shape(make_optimiser(roles, Rates(0.0), None).init, trainable)
    learner = steps.Learner(trainable, optimiser, None, zero_totals())
    constants = steps.Constants(frozen, None, Settings(), None)
    entry = Entry(np.ones(prompt, "int32"), np.ones(reply, "int32"))
    data, _ = minibatch(
        [entry] * rows, Packer([entry.prompt] * rows, [entry.reply] * rows, rows).room
    )
    program = steps.Program(policy, steps.Method("group"), train_all=False)
    plan = (
        steps.update.lower(program, learner, None, constants, data, Rates(1e-4))
        .compile()
        .memory_analysis()
    )
    assert plan is not None
    return {
        "arguments_gb": plan.argument_size_in_bytes / 1e9,
        "scratch_gb": plan.temp_size_in_bytes / 1e9,
        "tokens": rows * (prompt + reply),
        "compiled_for": jax.default_backend(),
    }


if __name__ == "__main__":
    print(json.dumps({f"{n} layers": step_memory("8B", layers=n) for n in (2, 32)}, indent=2))
