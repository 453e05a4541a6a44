"""Model folders: configuration, tokenizer and weights, free of pickles."""

import copy
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax

from bpg_jax import files
from bpg_jax.data.records import Record
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.data.tokens.vocabulary import Vocabulary
from bpg_jax.errors import UserError
from bpg_jax.models.huggingface.weights import SPARE, write_tensors
from bpg_jax.models.lineage import copy_papers, lineage_of
from bpg_jax.models.lstm import LstmPolicy
from bpg_jax.models.options import Loading
from bpg_jax.models.policy import Base, Model
from bpg_jax.models.prompting import chosen_mode, prompted
from bpg_jax.models.seen import seen_prompts, write_seen
from bpg_jax.models.sources import FORMAT_VERSION, WHEREABOUTS, Source, checksum_of, fingerprint
from bpg_jax.models.transformer.adapters import adapters_of
from bpg_jax.models.transformer.loading import SETTINGS, open_transformer
from bpg_jax.runtime import checkpoints, devices

_OF_AN_LSTM = ("dtype", "max_prompt_tokens", "max_reply_tokens")


def load_model(
    name: files.PathLike,
    *,
    trainable_layers: int | None = None,
    lora_rank: int | None = None,
    train_all: bool = False,
    replies: Sequence[Record] = (),
    begun: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Model:
    """Opens a model folder, or a Hugging Face folder or hub name. `keywords` are `Loading`'s.

    `replies` are those that it is to read, and `begun` describes the run that it resumes.
    """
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
    # A folder or export of an earlier release was trained under its template's own default.
    remembered = source.about.get("thinking") if source.about else False
    date = loading.date or (begun or {}).get("date")
    model = prompted(
        model, asked=loading.thinking, replies=replies, remembered=remembered, date=date
    )
    return with_system(model, source.about["system"] or "") if "system" in source.about else model


def with_system(model: Model, system: str | None) -> Model:
    """The model, giving `system` to every prompt that has none. None keeps its own; "" drops it."""
    if system is None:
        return model
    tokenizer = copy.copy(model.tokenizer)
    tokenizer.system = system or None
    return dataclasses.replace(model, tokenizer=tokenizer)


def require_whole(folder: files.PathLike) -> None:
    """Names as damaged a model folder that is not as it was written."""
    source = Source.open(folder)
    source.own_params()
    (Vocabulary if source.about.get("kind") == "lstm" else ChatTokenizer).load(
        source.location.folder
    )


def _open_lstm(source: Source, loading: Loading, changes: dict[str, int]) -> Model:
    folder, stored = source.location.folder, source.stored or {}
    if "lora_rank" in changes:
        raise UserError(
            "--lora_rank is for Hugging Face models, and this is an LSTM. Leave it out."
        )
    given = {k: v for k, v in loading.keywords.items() if v is not None and k in _OF_AN_LSTM}
    try:
        policy = LstmPolicy(**stored["config"] | {"dtype": "float32"} | given | changes)
    except TypeError as error:
        raise UserError(f"{folder}/model.json is damaged ({error!r}). Restore it.") from None
    tokenizer, params = Vocabulary.load(folder), source.own_params()
    if "checksum" not in stored:
        wanted = jax.eval_shape(policy.init, jax.random.key(0))
        if [x.shape for x in jax.tree.leaves(wanted)] != [x.shape for x in jax.tree.leaves(params)]:
            raise UserError(f"{folder}/model.json is damaged: the weights differ. Restore it.")
    return Model(policy, devices.replicate(params), tokenizer, stored["name"])


def load_vocabulary(name: files.PathLike) -> Vocabulary:
    tokenizer = load_model(name).tokenizer
    if not isinstance(tokenizer, Vocabulary):
        raise UserError(f"{name} is not an LSTM. Give --tokenizer_from an LSTM's model folder.")
    return tokenizer


def save_model(
    model: Model,
    folder: files.Path,
    *,
    parent: files.PathLike | None = None,
    seen: Iterable[str] = (),
    system: str | None = None,
) -> None:
    """model.json goes last: a folder that has it is whole. Every host must make this call.

    `parent` is the model that this one was trained from. Its lineage, licence and seen prompts are
    carried on, with the `prompt_key`s in `seen`. `system` is as in `with_system`.
    """
    policy, base = model.policy, model.base
    params = adapters_of(model.params) if base else model.stored_params()
    checkpoints.save_weights(folder / "weights", params)
    description: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "name": fingerprint(params, base),
        "tokenizer": model.tokenizer.fingerprint,
        "system": with_system(model, system).tokenizer.system,
        "thinking": chosen_mode(model.tokenizer),
    }
    if not devices.is_leader():
        return
    model.tokenizer.save(folder)
    write_seen(folder, {*seen, *(seen_prompts(parent) if parent else ())})
    if parent:
        description["lineage"] = lineage_of(source := Source.open(parent))
        copy_papers(source, folder)
        if not base and (spare := source.spare_tensors()):
            write_tensors(spare, folder / SPARE, None)
    if isinstance(policy, LstmPolicy):
        description |= {"kind": "lstm", "config": dataclasses.asdict(policy)}
    else:  # Its shape is in config.json.
        config = {name: getattr(policy, name) for name in SETTINGS}
        description |= {"kind": "transformer", "config": config}
    if base:
        description["base"] = _without_path(base, folder)._asdict()
    description["checksum"] = checksum_of(description, folder)
    for item in folder.iterdir():
        if not item.name.endswith("checkpoints"):  # A save may be going on there.
            files.flush(item)
    files.write_json(folder / "model.json", description)


def _without_path(base: Base, folder: files.Path) -> Base:
    """The path goes in the folder's private part."""
    if base.revision:
        return base
    is_local = not (files.is_remote(base.name) or files.is_remote(folder))
    beside = os.path.relpath(base.name, folder) if is_local else None
    files.private_folder(folder)
    files.write_json(folder / WHEREABOUTS, {"path": base.name, "beside": beside})
    return base._replace(name=files.as_path(base.name).name)
