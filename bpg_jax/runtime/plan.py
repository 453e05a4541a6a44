"""The defaults that follow from the hardware and the model's size. All are chosen here."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from bpg_jax.core.products import has_amx
from bpg_jax.runtime import devices, memory

PROMPTS, BATCH = 16, 32  # Prompts in a step of RL, and replies in an update.
PASSES = 2  # Over a step's replies, where few layers make an update cheaper than fresh ones.
LAYERS, RANK = 2, 16  # vLLM serves adapters up to this rank with no further flag.
TINY = 25_000_000  # Weights. Under this, no choice saves enough to be worth a word.
_LARGE = 625_000_000  # Past this, float32 and whole trained layers would crowd a laptop.
_MOST_OF_A_DEVICE = 0.6  # That the frozen weights may fill.
_REPLIES_A_DEVICE = 4  # In an update, at least.


class Hardware(NamedTuple):
    platform: str  # "cpu", "gpu" or "tpu"
    devices: int
    bytes: float  # Of one device.
    name: str = ""
    amx: bool = False

    @classmethod
    def present(cls) -> "Hardware":
        platform, count = jax.default_backend(), devices.count()
        name = f"{count} × {jax.devices()[0].device_kind}"
        if platform == "cpu":
            knows_own = hasattr(os, "sched_getaffinity")
            cores = len(os.sched_getaffinity(0)) if knows_own else os.cpu_count()
            name = f"{cores} CPU core{'s' * (cores != 1)}"
        return cls(platform, count, memory.device_bytes(), name, platform == "cpu" and has_amx())


class Plan(NamedTuple):
    """Each field is a flag."""

    dtype: str
    shard_weights: bool
    lora_rank: int
    trainable_layers: int
    step_prompts: int
    batch_size: int
    passes: int
    minutes: float


def choose(hardware: Hardware, weights: int, layers: int, given: Mapping[str, Any]) -> Plan:
    """For a model with this many weights and layers. The flags in `given` stand, unless None."""
    given = {name: value for name, value in given.items() if value is not None}
    is_cpu = hardware.platform == "cpu"
    is_large = weights > min(_LARGE, _MOST_OF_A_DEVICE * hardware.bytes / 4)

    # Most CPUs are quicker in float32. AMX and an accelerator's tensor cores need bfloat16.
    wants_half = is_large or ((hardware.amx or not is_cpu) and weights > TINY)
    dtype = given.get("dtype", "bfloat16" if wants_half else "float32")
    frozen_bytes = weights * (2 if dtype == "bfloat16" else 4)

    # From the same few replies, adapters in many layers learn more than whole layers at the top.
    # Above the judge's states, the layers below read a reply once, for the judge and for training.
    may_adapt = (is_large or weights > TINY) and not (
        "trainable_layers" in given or given.get("train_all")
    )
    rank = given.get("lora_rank", RANK if may_adapt else 0)
    adapted = max(layers // 3, LAYERS)
    if is_large:  # On a CPU, a third of a 1.7B model's layers would take a run past 7 GB.
        adapted = LAYERS if is_cpu else layers

    batch = BATCH if is_cpu else max(BATCH, _REPLIES_A_DEVICE * hardware.devices)
    # A small model leaves an accelerator idle, so more replies take it no longer to write.
    breadth = batch / BATCH * (2 if not is_cpu and not is_large and weights > TINY else 1)
    trained = given.get("trainable_layers", min(adapted if rank else LAYERS, layers))
    usual = Plan(
        dtype=dtype,
        shard_weights=hardware.devices > 1 and frozen_bytes > _MOST_OF_A_DEVICE * hardware.bytes,
        lora_rank=rank,
        trainable_layers=trained,
        step_prompts=round(PROMPTS * breadth),
        batch_size=batch,
        passes=1 if trained > LAYERS else PASSES,
        minutes=(60.0 if is_cpu else 20.0) if is_large else (12.0 if is_cpu else 10.0),
    )
    return usual._replace(**{name: given[name] for name in Plan._fields if name in given})
