"""A model's weights as they lie on disk: a model folder's, or a Hugging Face model's."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from bpg_jax import files
from bpg_jax.errors import UserError
from bpg_jax.models.huggingface.hub import ABOUT, Location, locate
from bpg_jax.models.huggingface.naming import Key
from bpg_jax.models.huggingface.weights import read_spare, read_weights
from bpg_jax.models.policy import Base, Params
from bpg_jax.runtime import checkpoints, devices

# Format 1 has no adapters, and spells out a transformer's shape. Format 2 has no checksum, system
# message or lineage, and states its base's path.
FORMAT_VERSION = 3
WHEREABOUTS = f"{files.PRIVATE}/base.json"  # Of an adapter's base, if that is on disk.


class Source(NamedTuple):
    location: Location
    stored: dict[str, Any] | None  # Its model.json, which a Hugging Face model lacks.
    about: dict[str, Any]  # That, or an export's bpg_jax.json. Otherwise it is empty.

    @classmethod
    def open(cls, name: files.PathLike) -> "Source":
        folder = files.as_path(name)
        if (folder / "model.json").exists():
            stored = _description(folder)
            return cls(locate(name), stored, stored)
        if (folder / "run.json").exists():
            if isinstance(run := files.read_json(folder / "run.json"), dict) and "result" in run:
                raise UserError(f"The model in {name} is damaged: model.json is gone. Restore it.")
            raise UserError(
                f"The run in {name} has not finished. Run its command again to resume it."
            )
        if folder.exists() and not (folder / "config.json").exists():
            raise UserError(
                f"{name} is not a model folder: it has no model.json. Give --model the --out of "
                "`bpg pretrain` or `bpg train`, or a Hugging Face model."
            )
        location = locate(name)
        return cls(location, None, _about_export(location.folder))

    def own_params(self) -> Params:
        """All that a model folder holds: its weights or, if it has a base, its adapters."""
        folder, stored = self.location.folder, self.stored or {}
        if not (folder / "weights").exists():
            raise UserError(f"The model in {folder} is damaged: its weights are gone. Restore it.")
        params = checkpoints.load_weights(folder / "weights")
        if (
            fingerprint(params, Base(**stored["base"]) if "base" in stored else None)
            != stored["name"]
        ):
            raise UserError(
                f"The weights in {folder} are damaged: they do not match the fingerprint in "
                "model.json. Copy the whole folder again."
            )
        return params

    def arrays(self, shapes: dict[Key, tuple[int, ...]]) -> Iterator[tuple[Key, np.ndarray]]:
        """A transformer's, in the order of `shapes`. Each is let go of as soon as it is given."""
        if self.stored is None:
            own = {key: shape for key, shape in shapes.items() if key != ("log_scale",)}
            tensors = read_weights(self.location.with_weights(), own)
            for key in shapes:
                yield next(tensors) if key in own else (key, np.zeros((), np.float32))
            return
        flat = traverse_util.flatten_dict(self.own_params())
        if {key: array.shape for key, array in flat.items()} != shapes:
            raise UserError(
                f"{self.location.folder}/config.json does not fit the weights. Restore it."
            )
        yield from ((key, flat.pop(key)) for key in shapes)

    def spare_tensors(self) -> dict[str, np.ndarray]:
        """Those of a multimodal model's other parts, which only an export needs."""
        if self.about.get("kind") == "lstm":
            return {}
        if self.stored and "base" in self.stored:
            return self.base()[0].spare_tensors()
        return read_spare(self.location.with_weights(), is_model_folder=self.stored is not None)

    def base(self) -> tuple["Source", Base]:
        """The model that this folder's adapters change. It may have moved along with the folder."""
        base, folder = Base(**self.about["base"]), self.location.folder
        kept = files.read_json(folder / WHEREABOUTS) if (folder / WHEREABOUTS).exists() else {}
        nearby = (kept.get("beside"), self.about.get("base_beside"), f"../{base.name}")
        places = [x for x in (base.name, kept.get("path")) if x and "/" in x]
        places += [os.path.join(folder, x) for x in nearby if x]
        found = (x for x in places if files.as_path(x).exists() and not files.is_same(x, folder))
        name = f"{base.name}@{base.revision}" if base.revision else next(found, places[0])
        try:
            return Source.open(name), base
        except UserError as error:
            raise self.lost_base(base, f"cannot be opened ({error})") from None

    def lost_base(self, base: Base, fault: str) -> UserError:
        return UserError(
            f"{self.location.folder} holds only a change to the model {base.name}, which {fault}. "
            "Put the original beside this folder, or write a copy's full path as the base's `name` "
            "in model.json, with a `revision` of null."
        )


def _description(folder: files.Path) -> dict[str, Any]:
    stored = files.read_json(folder / "model.json")
    try:
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer bpg_jax. Upgrade to open it.")
        if missing := {"kind", "name", "tokenizer", "config"} - stored.keys():
            raise KeyError(*missing)
        if "base" in stored:
            Base(**stored["base"])
        is_sealed = "checksum" in stored or stored["format_version"] == FORMAT_VERSION
        if is_sealed and stored["checksum"] != checksum_of(stored, folder):
            raise UserError(
                f"The model in {folder} is damaged: model.json or config.json is not as it was "
                "written. Restore it."
            )
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder}/model.json is damaged ({error!r}). Restore it.") from None
    return stored


def checksum_of(description: dict[str, Any], folder: files.Path) -> str:
    """Of model.json and a transformer's shape. Where the base is may change; its hash may not."""
    sealed = {name: value for name, value in description.items() if name != "checksum"}
    if "base" in sealed:
        sealed["base"] = sealed["base"]["fingerprint"]
    if sealed["kind"] != "lstm":
        sealed["shape"] = files.read_json(folder / "config.json")
    return files.checksum(sealed)


def _about_export(folder: files.Path) -> dict[str, Any]:
    if not (folder / ABOUT).exists():
        return {}
    about = files.read_json(folder / ABOUT)
    stated = about.pop("checksum", None) if isinstance(about, dict) else None
    if stated != files.checksum(about):
        raise UserError(f"{folder / ABOUT} is damaged. Restore it.")
    return about | {"checksum": stated}


class Fingerprint:
    """A hash of weights as float32, so that it does not depend on how they are stored."""

    def __init__(self, arrays: Iterable[np.ndarray] = (), salt: str = "") -> None:
        self._digest = hashlib.sha256(salt.encode())
        self.is_finite = True
        for array in arrays:
            self.add(array)

    def add(self, array: np.ndarray) -> None:
        flat = np.ravel(array)
        for start in range(0, len(flat), 2**18):  # A piece stays in the processor's cache.
            piece = flat[start : start + 2**18].astype(np.float32, copy=False)
            self._digest.update(piece.data)
            self.is_finite &= bool(np.isfinite(piece).all())

    def __str__(self) -> str:
        return self._digest.hexdigest()[:16]


def fingerprint(params: Params, base: Base | None = None) -> str:
    """With a `base`, `params` are the adapters on it."""
    arrays = map(devices.to_host, jax.tree.leaves(params))
    return str(Fingerprint(arrays, base.fingerprint if base else ""))
