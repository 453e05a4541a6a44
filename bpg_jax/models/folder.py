"""Model folders: configuration, tokenizer and weights, standing alone and free of pickles."""

import copy
import dataclasses
import hashlib
import re
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from bpg_jax import files
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.data.tokens.vocabulary import Vocabulary
from bpg_jax.errors import UserError
from bpg_jax.models.huggingface import load_pretrained
from bpg_jax.models.llama import LlamaPolicy
from bpg_jax.models.lstm import LstmPolicy
from bpg_jax.models.policy import Model, Params
from bpg_jax.runtime import checkpoints, devices

FORMAT_VERSION = 1
_KEY = re.compile("[0-9a-f]{16}")

_KINDS: dict[str, tuple[Any, Any]] = {
    "lstm": (LstmPolicy, Vocabulary),
    "llama": (LlamaPolicy, ChatTokenizer),
}


def load_model(
    name: files.PathLike,
    *,
    trainable_layers: int | None = None,
    dtype: str = "float32",
    max_prompt_tokens: int | None = None,
    max_reply_tokens: int | None = None,
) -> Model:
    """Opens a model folder, or a Hugging Face folder or hub name."""
    folder = files.as_path(name)
    if (folder / "model.json").exists():
        model = _read(folder)
    elif (folder / "run.json").exists():
        raise UserError(f"The run in {name} has not finished. Run its command again to resume it.")
    elif folder.exists() and not (folder / "config.json").exists():
        raise UserError(
            f"{name} is not a model folder: it has no model.json. Give --model the --out of "
            "`bpg pretrain` or `bpg train`, or a Hugging Face model."
        )
    else:
        policy, params, tokenizer = load_pretrained(str(name))
        model = Model(policy, params, tokenizer, fingerprint(params))
    given = {
        "dtype": dtype,
        "trainable_layers": trainable_layers,
        "max_prompt_tokens": max_prompt_tokens,
        "max_reply_tokens": max_reply_tokens,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    changed = dataclasses.replace(model.policy, **changes)  # type: ignore[type-var]
    return dataclasses.replace(model, policy=changed, params=devices.replicate(model.params))


def _read(folder: files.Path) -> Model:
    stored = files.read_json(folder / "model.json")
    try:
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer bpg_jax. Upgrade to open it.")
        policy_class, tokenizer_class = _KINDS[stored["kind"]]
        policy, name, expected = (
            policy_class(**stored["config"]),
            stored["name"],
            stored["tokenizer"],
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder}/model.json is not a bpg_jax model's ({error!r}).") from None
    tokenizer = tokenizer_class.load(folder)
    if tokenizer.fingerprint != expected:
        raise UserError(
            f"The tokenizer in {folder} is not the one that its weights were trained with. "
            "Restore the folder's own tokenizer.json."
        )
    params = checkpoints.load_weights(folder / "weights")
    if fingerprint(params) != name:
        raise UserError(
            f"The weights in {folder} are damaged: they do not match the fingerprint in "
            "model.json. Copy the whole folder again."
        )
    return Model(policy, params, tokenizer, name)


def with_first_limits(model: Model) -> Model:
    """A Hugging Face model, reading prompts as in the runs whose run.json states no limits."""
    policy, tokenizer = model.policy, copy.copy(model.tokenizer)
    if not isinstance(policy, LlamaPolicy) or not isinstance(tokenizer, ChatTokenizer):
        return model
    tokenizer.keeps_openings = False
    prompt, reply = min(policy.max_prompt_tokens, 1024), min(policy.max_reply_tokens, 512)
    policy = dataclasses.replace(policy, max_prompt_tokens=prompt, max_reply_tokens=reply)
    return dataclasses.replace(model, policy=policy, tokenizer=tokenizer)


def load_vocabulary(name: files.PathLike) -> Vocabulary:
    tokenizer = load_model(name).tokenizer
    if not isinstance(tokenizer, Vocabulary):
        raise UserError(f"{name} is not an LSTM. Give --tokenizer_from an LSTM's model folder.")
    return tokenizer


def save_model(model: Model, folder: files.Path, *, seen: Iterable[str] = ()) -> None:
    """model.json goes last: a folder that has it is whole. Every host must make this call."""
    checkpoints.save_weights(folder / "weights", model.params)
    if not devices.is_leader():
        return
    model.tokenizer.save(folder)
    files.write_json(folder / "seen.json", {"prompts": sorted(seen)})
    kind = next(kind for kind, (cls, _) in _KINDS.items() if isinstance(model.policy, cls))
    description = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "name": model.name,
        "tokenizer": model.tokenizer.fingerprint,
        "config": dataclasses.asdict(model.policy),  # type: ignore[call-overload]
    }
    files.write_json(folder / "model.json", description)


def seen_prompts(name: files.PathLike) -> frozenset[str]:
    """The keys of the prompts whose ratings trained or selected this model or its ancestors."""
    path = files.as_path(name) / "seen.json"
    if not (path.parent / "model.json").exists():
        return frozenset()
    keys = stored.get("prompts") if isinstance(stored := files.read_json(path), dict) else None
    if not isinstance(keys, list) or not all(_KEY.fullmatch(f"{key}") for key in keys):
        raise UserError(
            f"{path} is damaged, so what the model was trained on is unknown. Restore it."
        )
    return frozenset(keys)


def fingerprint(params: Params) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(params):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()[:16]
