"""Opening a transformer: its limits, its adapters, and each weight's type and place."""

import dataclasses
import functools
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.errors import UserError
from bpg_jax.models.huggingface.families.reading import read_architecture
from bpg_jax.models.huggingface.naming import Key
from bpg_jax.models.options import Loading
from bpg_jax.models.policy import Base, Model, Params
from bpg_jax.models.sources import Fingerprint, Source, fingerprint
from bpg_jax.models.transformer import adapters
from bpg_jax.models.transformer.architecture import Architecture
from bpg_jax.models.transformer.policy import TransformerPolicy
from bpg_jax.runtime import devices, memory, plan
from bpg_jax.terminal import log

SETTINGS = ("max_prompt_tokens", "max_reply_tokens", "trainable_layers", "lora_rank")  # Stored.
_MOST_PROMPT, _MOST_REPLY = 8192, 2048  # Tokens, unless a flag asks for more.
_OPEN = weakref.WeakValueDictionary[Any, jax.Array]()


def open_transformer(
    source: Source, loading: Loading, changes: dict[str, int], *, train_all: bool
) -> Model:
    """`changes` may set `trainable_layers` and `lora_rank`."""
    folder, stored = source.location.folder, source.stored or {}
    architecture, tokenizer = read_architecture(folder / "config.json"), ChatTokenizer.load(folder)
    if tokenizer.vocab_size > architecture.vocab_size:
        raise UserError(
            f"{source.location.name}: the tokenizer needs {tokenizer.vocab_size} tokens but the "
            f"model has only {architecture.vocab_size}. Use the model's own tokenizer files."
        )
    policy = policy_for(architecture, loading, changes, stored.get("config", {}))
    if policy.lora_rank and train_all:
        raise UserError("--train_all cannot train adapters. For those, raise --trainable_layers.")
    own, (origin, expected) = {}, (source, None)
    if "base" in stored:
        own, (origin, expected) = source.own_params(), source.base()
    shapes = abstract_params(policy, train_all=train_all)
    sizes = {key: leaf.shape for key, leaf in shapes.items()}
    shard = _plan_for(architecture, loading).shard_weights and devices.count() > 1 and not train_all
    memory.require(
        memory.size_of(shapes) / (devices.count() if shard else 1),
        "Pass --dtype=bfloat16" if policy.dtype == "float32" else "Use more or larger devices",
    )
    if not loading.dtype and count_weights(architecture) > plan.TINY:
        split = ", split over the devices (--shard_weights)" * shard
        log.info(f"On {plan.Hardware.present().name}: {policy.dtype} (--dtype){split}.")
    roles = traverse_util.flatten_dict(policy.roles(traverse_util.unflatten_dict(shapes)))

    flat, digest, was_rounded = {}, Fingerprint(), False
    for key, array in origin.arrays(sizes):
        digest.add(array)
        was_rounded |= array.dtype != shapes[key].dtype == jnp.bfloat16
        is_spread = shard and roles[key] == "frozen" and devices.can_spread(array)
        flat[key] = _placed(array, str(digest), shapes[key].dtype, is_spread)
    if expected and expected.fingerprint != str(digest):
        raise source.lost_base(expected, "now has other weights")
    if not digest.is_finite:
        raise UserError(
            f"{origin.location.name} has weights that are not finite. Download it again."
        )

    def exact() -> Params:
        return traverse_util.unflatten_dict(dict(origin.arrays(sizes)))

    params, base = traverse_util.unflatten_dict(flat), None
    if policy.lora_rank:
        layers = range(policy.frozen_layers, policy.layers)
        params = devices.replicate(adapters.with_adapters(params, own, layers, policy.lora_rank))
        base = Base(origin.location.name, origin.location.revision, str(digest))
    name = fingerprint(own, base) if own else str(digest)
    return Model(policy, params, tokenizer, name, base, exact if was_rounded else None)


def _placed(array: np.ndarray, digest: str, dtype: Any, is_spread: bool) -> Any:
    """Open models share the arrays that they have in common, as two with one base do."""
    if (placed := _OPEN.get(key := (digest, array.shape, dtype, is_spread))) is None:
        place = devices.shard if is_spread else devices.replicate
        placed = _OPEN[key] = jax.block_until_ready(place(array.astype(dtype, copy=False)))
    return devices.Spread(placed) if is_spread else placed


def policy_for(
    architecture: Architecture, loading: Loading, changes: dict[str, int], stored: dict[str, Any]
) -> TransformerPolicy:
    context = architecture.context
    reply = min(max(context // 4, 512), context // 2, _MOST_REPLY)
    settings = {
        "max_prompt_tokens": min(context - reply, _MOST_PROMPT),
        "max_reply_tokens": reply,
        "trainable_layers": min(plan.LAYERS, len(architecture.layers)),
    } | {name: stored[name] for name in SETTINGS if name in stored}
    if settings.get("lora_rank"):  # Stored adapters can gain layers and rank, but not lose them.
        changes = {name: max(value, settings[name]) for name, value in changes.items()}
    given = {name: getattr(loading, name) for name in SETTINGS[:2] if getattr(loading, name)}
    if sum(given.values()) + 2 * (2 - len(given)) > context:
        raise UserError(
            f"{' and '.join(f'--{name}' for name in given)} must leave a prompt and its reply "
            f"within this model's context of {context:,} tokens."
        )
    for name in (name for name in SETTINGS[:2] if len(given) == 1 and name not in given):
        settings[name] = min(settings[name], context - sum(given.values()))
    return TransformerPolicy(
        architecture=architecture,
        dtype=_plan_for(architecture, loading).dtype,
        platform=jax.default_backend(),
        **settings | given | changes,
    )


def abstract_params(policy: TransformerPolicy, *, train_all: bool = False) -> dict[Key, Any]:
    """Shapes and types, without adapters, in the order in which a fingerprint takes them."""
    shapes = jax.eval_shape(dataclasses.replace(policy, dtype="float32").init, jax.random.key(0))

    def typed(leaf: Any, role: str) -> Any:
        is_frozen_matrix = role == "frozen" and leaf.ndim > 1 and not train_all
        return jax.ShapeDtypeStruct(leaf.shape, policy.dtype if is_frozen_matrix else np.float32)

    flat = traverse_util.flatten_dict(jax.tree.map(typed, shapes, policy.roles(shapes)))
    return dict(sorted(flat.items()))


@functools.cache
def count_weights(architecture: Architecture) -> int:
    policy = TransformerPolicy(
        architecture=architecture, max_prompt_tokens=2, max_reply_tokens=2, trainable_layers=1
    )
    return sum(leaf.size for leaf in abstract_params(policy).values())


def _plan_for(architecture: Architecture, loading: Loading) -> plan.Plan:
    """Only commands that learn give up exact log-probs for AMX's speed, and those name a dtype."""
    size = count_weights(architecture), len(architecture.layers)
    return plan.choose(plan.Hardware.present()._replace(amx=False), *size, loading.keywords)
