"""A few steps of RL with no flags, on random weights that are made on the device.

python -m experiments.benchmark.random_run --size=135M

Each figure is printed as a line of JSON as soon as it is known. A random model's replies run to
their limit, so every step does the same work.
"""

import dataclasses
import functools
import json
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

from bpg_jax.cli.process import repeat_exactly_on_gpus
from bpg_jax.data.examples import Examples
from bpg_jax.data.reading import read_prompts
from bpg_jax.data.records import Record
from bpg_jax.inference import sampling
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.policy import Model
from bpg_jax.models.transformer import attention
from bpg_jax.runtime import memory
from bpg_jax.runtime.budget import Budget
from bpg_jax.runtime.plan import Hardware
from bpg_jax.training import loop
from bpg_jax.training.change import Change
from bpg_jax.training.footprint import announce
from bpg_jax.training.options import TrainOptions
from bpg_jax.training.pipeline import Material, learn, most_sampled
from bpg_jax.training.recipe import Recipe
from experiments.benchmark import shapes

_PROMPTS, _STEPS = 128, 4


def say(**figures: Any) -> None:
    rounded = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in figures.items()}
    print(json.dumps(rounded), flush=True)


def peak_gb() -> float | None:
    """None on a CPU, which does not count it."""
    peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return peak and peak / 1e9


@functools.cache
def _maker(like: jax.ShapeDtypeStruct) -> Any:
    def make(seed: int) -> jax.Array:
        noise = 0.02 * jax.random.normal(jax.random.key(seed), like.shape)
        return (noise + (like.ndim == 1)).astype(like.dtype)  # A norm's gains are near 1.

    return jax.jit(make, out_shardings=like.sharding)


class Stopwatch(Budget):
    """Says how long each whole step takes, and ends the run after a few."""

    def resume(self, seconds: float) -> None:
        self._last = time.perf_counter()

    def ends_after(self, step: int) -> bool:
        jax.block_until_ready(jax.live_arrays())
        began, self._last = self._last, time.perf_counter()
        say(step=step, seconds=self._last - began, peak_gb=peak_gb(), parts=memory.parts())
        return step == _STEPS


def _timed(sample_batches: Any) -> Any:
    def timed(*arguments: Any, **keywords: Any) -> Iterator[Any]:
        began = time.perf_counter()
        batches = list(sample_batches(*arguments, **keywords))
        seconds = time.perf_counter() - began
        lengths = [len(reply.token_ids) for batch in batches for reply in batch.values()]
        say(sampled=len(lengths), seconds=seconds, tokens_a_second=sum(lengths) / seconds)
        yield from batches

    return timed


def _told(can_fuse: Any) -> Any:
    @functools.cache
    def told(*shapes: Any) -> bool:
        say(attention=shapes[0], is_cudnn=(is_fused := can_fuse(*shapes)))
        return is_fused

    return told


def even_share(record: Record) -> float:
    """The reward: the share of a reply's words that end in an even digit."""
    return float(np.mean([word[-1] in "02468" for word in record.reply.text.split()] or [False]))


def trained(model: Model, material: Material, recipe: Recipe, budget: Budget) -> loop.State:
    state = learn(Change(model), material, recipe, budget, cache_gb=2).state
    assert state is not None
    return state


def run(size: str, prompt: int, reply: int) -> None:
    hardware, seeds = Hardware.present(), iter(range(10**6))
    say(device=hardware.name, limit_gb=hardware.bytes / 1e9, jax=jax.__version__)
    model, plan = shapes.planned_model(size, lambda like: _maker(like)(next(seeds)))
    recipe = Recipe.of(TrainOptions(**plan._asdict(), max_reply_tokens=reply))

    words = np.random.default_rng(0).integers(1000, size=(_PROMPTS, prompt - 2))
    asked = read_prompts([{"prompt": " ".join(f"w{x}" for x in row)} for row in words])
    ids = encode_for(model, asked).prompts
    sized = Examples(asked, ids, [np.ones(reply, np.int32)] * len(ids))
    material = Material(prompts=asked, function=even_share)
    sampled = most_sampled(material, recipe)
    announced = announce(model, sized, plan.batch_size, sampled=sampled, train_all=False) / 1e9
    say(plan=plan._asdict(), prompt=len(ids[0]), reply=reply, announced_gb=announced)

    with (
        mock.patch.object(sampling, "sample_batches", _timed(sampling.sample_batches)),
        mock.patch.object(attention, "_can_fuse", _told(attention._can_fuse)),
    ):
        state = trained(model, material, recipe, Stopwatch())
    gap = state.history[0]["distance"] / reply  # No weight has moved yet.
    say(peak_gb=peak_gb(), announced_gb=announced, sampler_less_scorer_nats_a_token=gap)
    assert abs(gap) < 0.05, "The sampler and the scorer disagree on the log-probs."
    assert not _same(state.learner.trainable, Change(model).start), "No weight has moved."

    if size == "8B":  # Its process has the usual share of the device to itself.
        _run_out_of_memory(hardware)
    else:
        again = trained(model, material, dataclasses.replace(recipe, rounds=_STEPS), Budget())
        say(same_bits_twice=(is_same := _same(again.learner.trainable, state.learner.trainable)))
        assert is_same, "The same run gave other weights."


def _same(one: Any, other: Any) -> bool:
    return jax.tree.all(jax.tree.map(np.array_equal, one, other))


def _run_out_of_memory(hardware: Hardware) -> None:
    """The device's own error must be one that leads to a smaller batch."""

    @memory.shrinking
    def fill() -> None:
        jnp.zeros((1024 // memory.parts(), int(1.05 * hardware.bytes / 4096))).block_until_ready()

    if hardware.platform != "cpu":
        fill()
        say(parts_after_running_out=memory.parts())
        assert memory.parts() > 1


def main(_: list[str]) -> None:
    repeat_exactly_on_gpus()  # As `bpg` does.
    run(flags.FLAGS.size, flags.FLAGS.prompt, flags.FLAGS.reply)


if __name__ == "__main__":
    flags.DEFINE_enum("size", "135M", list(shapes.SIZES), "The random model's.")
    flags.DEFINE_integer("prompt", 192, "Tokens in each prompt.", lower_bound=3)
    flags.DEFINE_integer("reply", 128, "Tokens in each reply.", lower_bound=2)
    app.run(main)
