"""Model folders: configuration, tokenizer and weights, free of pickles."""

import copy
import dataclasses
import os
import re
from collections.abc import Iterable
from typing import Any

from bpg_jax import files
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.data.tokens.vocabulary import Vocabulary
from bpg_jax.errors import UserError
from bpg_jax.models.lstm import LstmPolicy
from bpg_jax.models.options import Loading
from bpg_jax.models.policy import Model
from bpg_jax.models.sources import FORMAT_VERSION, Source, fingerprint
from bpg_jax.models.transformer.adapters import adapters_of
from bpg_jax.models.transformer.loading import SETTINGS, open_transformer
from bpg_jax.models.transformer.policy import TransformerPolicy
from bpg_jax.runtime import checkpoints, devices

_KEY = re.compile("[0-9a-f]{16}")


def load_model(
    name: files.PathLike,
    *,
    trainable_layers: int | None = None,
    lora_rank: int | None = None,
    train_all: bool = False,
    **keywords: Any,
) -> Model:
    """Opens a model folder, or a Hugging Face folder or hub name. `keywords` are `Loading`'s."""
    source, loading = Source.open(name), Loading(**keywords)
    given = {"trainable_layers": trainable_layers, "lora_rank": lora_rank}
    changes = {name: value for name, value in given.items() if value}
    if source.stored and source.stored["kind"] == "lstm":
        model = _open_lstm(source, loading, changes)
    else:
        model = open_transformer(source, loading, changes, train_all=train_all)
    if source.stored and model.tokenizer.fingerprint != source.stored["tokenizer"]:
        raise UserError(
            f"The tokenizer in {name} is not the one that its weights were trained with. "
            "Restore the folder's own tokenizer.json."
        )
    return model


def _open_lstm(source: Source, loading: Loading, changes: dict[str, int]) -> Model:
    folder, stored = source.location.folder, source.stored or {}
    if "lora_rank" in changes:
        raise UserError(
            "--lora_rank is for Hugging Face models, and this is an LSTM. Leave it out."
        )
    given = {k: v for k, v in loading.keywords.items() if v is not None and k != "shard_weights"}
    try:
        policy = LstmPolicy(**stored["config"] | given | changes)
    except TypeError as error:
        raise UserError(f"{folder}/model.json is not a bpg_jax model's ({error!r}).") from None
    tokenizer = Vocabulary.load(folder)
    return Model(policy, devices.replicate(source.own_params()), tokenizer, stored["name"])


def with_first_limits(model: Model) -> Model:
    """A Hugging Face model, reading prompts as in the runs whose run.json states no limits."""
    policy, tokenizer = model.policy, copy.copy(model.tokenizer)
    if not isinstance(policy, TransformerPolicy) or not isinstance(tokenizer, ChatTokenizer):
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
    policy, base = model.policy, model.base
    params = adapters_of(model.params) if base else model.stored_params()
    checkpoints.save_weights(folder / "weights", params)
    description: dict[str, Any] = {
        "name": fingerprint(params, base),
        "tokenizer": model.tokenizer.fingerprint,
    }
    if not devices.is_leader():
        return
    model.tokenizer.save(folder)
    files.write_json(folder / "seen.json", {"prompts": sorted(seen)})
    if isinstance(policy, LstmPolicy):
        description |= {"format_version": 1, "kind": "lstm", "config": dataclasses.asdict(policy)}
    else:  # Its shape is in config.json.
        config = {name: getattr(policy, name) for name in SETTINGS}
        description |= {"format_version": FORMAT_VERSION, "kind": "transformer", "config": config}
    if base:
        description["base"] = base._asdict()
        if not (base.revision or files.is_remote(base.name) or files.is_remote(folder)):
            description["base_beside"] = os.path.relpath(base.name, folder)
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
