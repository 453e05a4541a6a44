"""What the compiler plans for a well-known model's steps, under the plan that no flags give.

python -m experiments.benchmark.shapes --machine=card

No weights are made. The figures are the present backend's compiler's, which the result names.
On a CPU the code takes the accelerator's paths, on as many CPU devices as the machine has chips.
"""

import contextlib
import json
import pathlib
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
from absl import app, flags
from flax import traverse_util
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from bpg_jax import files
from bpg_jax.data.batching import Shape, round_up
from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Record
from bpg_jax.data.tokens.vocabulary import Vocabulary
from bpg_jax.inference import sampling, token_loop
from bpg_jax.inference.choosing import Dice, Rule
from bpg_jax.inference.features import Trunk
from bpg_jax.inference.footprint import rows_at_once
from bpg_jax.models.huggingface.families.reading import read_architecture
from bpg_jax.models.options import Loading
from bpg_jax.models.policy import Base, Model
from bpg_jax.models.transformer import adapters
from bpg_jax.models.transformer.loading import abstract_params, count_weights, policy_for
from bpg_jax.runtime import devices, memory
from bpg_jax.runtime.plan import Hardware, Plan, choose
from bpg_jax.training import steps
from bpg_jax.training.advantages import Settings
from bpg_jax.training.change import Change
from bpg_jax.training.drawing import Drawer
from bpg_jax.training.footprint import announce
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.pool import Entry, Update
from bpg_jax.training.practice import REPLIES
from bpg_jax.training.trainer import Trainer

_NAMES = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "tie_word_embeddings"),
)
SIZES = {
    "tiny": (2000, 32, 48, 3, 4, 2, True),
    "135M": (49152, 576, 1536, 30, 9, 3, True),  # SmolLM2's.
    "1.7B": (49152, 2048, 8192, 24, 32, 32, True),
    "8B": (128256, 4096, 14336, 32, 32, 8, False),  # Llama 3.1's.
}
MACHINES = {
    "card": Hardware("gpu", 1, 0.75 * 80 * 2**30),  # JAX takes that share of an 80 GB card.
    "chips": Hardware("tpu", 8, 15.75 * 2**30),  # v5e, the TPU with the least memory.
}


def planned_model(size: str, make: Callable[[Any], Any]) -> tuple[Model, Plan]:
    """As `train` would open it here. `make` gives each array from its shape, type and sharding."""
    config = dict(zip(_NAMES, SIZES[size], strict=True)) | {"max_position_embeddings": 8192}
    with tempfile.TemporaryDirectory() as folder:
        path = files.as_path(pathlib.Path(folder, "config.json"))
        files.write_json(path, config | {"model_type": "llama"})
        architecture = read_architecture(path)
    plan = choose(Hardware.present(), count_weights(architecture), len(architecture.layers), {})
    changes = {"lora_rank": plan.lora_rank, "trainable_layers": plan.trainable_layers}
    policy = policy_for(architecture, Loading(dtype=plan.dtype), changes, {})

    def placed(like: Any, role: str) -> Any:
        is_spread = plan.shard_weights and role == "frozen" and devices.can_spread(like)
        array = make(_on_mesh(like, by_rows=is_spread))
        return devices.Spread(array) if is_spread else array

    shapes = traverse_util.unflatten_dict(abstract_params(policy))
    params, base = jax.tree.map(placed, shapes, policy.roles(shapes)), None
    if plan.lora_rank:
        layers, base = range(policy.frozen_layers, policy.layers), Base("random", None, "")
        params = adapters.with_adapters(params, {}, layers, plan.lora_rank)
    words = (f"w{number}" for number in range(architecture.vocab_size))
    tokenizer = Vocabulary.learn([" ".join(words)], kind="word", size=architecture.vocab_size)
    return Model(policy, devices.replicate(params), tokenizer, "random", base), plan


def planned_memory(
    size: str, hardware: Hardware, *, prompt: int = 384, reply: int = 128, sample: bool = True
) -> dict[str, Any]:
    """The gigabytes on each device during each of a step's largest programs."""
    with _pretending(hardware):
        model, plan = planned_model(size, lambda like: like)
        chance, count = np.random.default_rng(0), plan.step_prompts
        prompts = list(
            chance.integers(model.tokenizer.vocab_size, size=(count, prompt), dtype="i4")
        )
        replies = [np.ones(reply, np.int32)] * count
        examples = Examples([Record(prompt=())] * count, prompts, replies)
        rows = min(rows_at_once(model, prompt, reply), count * REPLIES)
        announced = announce(model, examples, plan.batch_size, sampled=rows, train_all=False)
        programs = _sampling(model, prompts[: -(-rows // REPLIES)], rows, reply) if sample else {}
        programs["update"] = _update(model, plan, prompts[0], replies[0])
    return {
        "plan": plan._asdict(),
        "rows_sampled": rows,
        "gb": {name: round(needed / 1e9, 2) for name, needed in programs.items()},
        "announced_gb": round(announced / 1e9, 2),
        "limit_gb": round(hardware.bytes / 1e9, 2),
        "compiled_for": jax.devices()[0].device_kind,
    }


def _sampling(model: Model, prompts: list[np.ndarray], rows: int, reply: int) -> dict[str, int]:
    found, policy, room = {}, model.policy, Shape.of(len(prompts[0]), len(prompts[0]))
    real = sampling.prefill

    def prefill(*arguments: Any) -> Any:
        found["prefill"] = _bytes_of(real, *arguments)
        return real.eval_shape(*arguments)

    def seat(prefilled: Any) -> Any:
        state = policy.select(prefilled, np.arange(rows) // REPLIES)
        return policy.with_room(state, pace.room(reply - 1, round_up(reply, bits=1)))

    with mock.patch.object(sampling, "prefill", prefill):
        prefilled, _ = sampling._prefilled(model, prompts, room, keep_trunk=False)
    pace = token_loop.Pace.of(model, repeated=True)
    state = jax.eval_shape(seat, prefilled)
    state = jax.tree.map(lambda x: _on_mesh(x, by_rows=x.ndim == 4), state)
    program = token_loop.Program(policy, Rule(policy.dtype, greedy=False, nucleus=False), True)
    dice = Dice(np.zeros((pace.stride, rows), np.float32), 1.0, 1.0)
    weights = model.params, policy.output_layer(model.params)
    arguments = program, weights, state, np.zeros(rows, np.int32), 0, dice
    return found | {"tokens": _bytes_of(token_loop.several, *arguments)}


def _update(model: Model, plan: Plan, prompt: np.ndarray, reply: np.ndarray) -> int:
    change, real, found = Change(model), steps.update, []
    trunk = Trunk(
        *(np.zeros((len(x), model.policy.hidden_size), "f4") for x in (prompt, reply, reply))
    )
    entries = [Entry(prompt, reply, trunk, np.zeros(len(reply)))] * plan.batch_size
    drawer = Drawer(change, [prompt], len(reply), plan.batch_size)
    tokens = drawer.packer([prompt] * len(entries), [reply] * len(entries))
    batch = [entries[row] for row in tokens.in_order()[0]]
    trainer = Trainer(change, steps.Method("group"), Settings())
    with (
        mock.patch.object(
            steps, "accumulate", lambda _, learner, *__: (learner, learner.trainable)
        ),
        mock.patch.object(steps, "update", lambda *arguments: found.append(arguments)),
    ):
        trainer.update(trainer.new_learner(), Update([batch], tokens.room, Rates(1e-4), 1.0))
    return _bytes_of(real, *found[0])


def _bytes_of(function: Any, *arguments: Any) -> int:
    plan = function.lower(*arguments).compile().memory_analysis()
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return held + plan.temp_size_in_bytes


def _on_mesh(like: Any, *, by_rows: bool) -> jax.ShapeDtypeStruct:
    sharding = NamedSharding(devices.mesh(), P(devices.AXIS) if by_rows else P())
    return jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=sharding)


@contextlib.contextmanager
def _pretending(hardware: Hardware) -> Iterator[None]:
    """The package takes the paths that it would on `hardware`, and puts nothing on a device."""
    mesh = Mesh(np.array(jax.devices()[: hardware.devices]), (devices.AXIS,))
    with (
        mock.patch.object(jax, "default_backend", return_value=hardware.platform),
        mock.patch.object(memory, "device_bytes", return_value=hardware.bytes),
        mock.patch.object(devices, "mesh", return_value=mesh),
        mock.patch.object(devices, "_place", lambda tree, _: tree),
    ):
        yield


def main(_: list[str]) -> None:
    given = flags.FLAGS
    hardware = MACHINES[given.machine]
    jax.config.update("jax_num_cpu_devices", hardware.devices)
    result = planned_memory(given.size, hardware, prompt=given.prompt, reply=given.reply)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    flags.DEFINE_enum("size", "8B", list(SIZES), "The model's.")
    flags.DEFINE_enum("machine", "card", list(MACHINES), "One 80 GB card, or eight TPU chips.")
    flags.DEFINE_integer("prompt", 384, "Tokens in each prompt.", lower_bound=2)
    flags.DEFINE_integer("reply", 128, "Tokens in each reply.", lower_bound=2)
    app.run(main)
