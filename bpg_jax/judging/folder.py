"""Judge folders. One stands alone: it holds the model whose states the judge reads."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from flax import traverse_util

from bpg_jax import files
from bpg_jax.core.judge import Posterior
from bpg_jax.errors import UserError
from bpg_jax.judging import format_1
from bpg_jax.judging.description import Describer, Description
from bpg_jax.judging.judge import Judge
from bpg_jax.judging.kernels import Scaling
from bpg_jax.judging.observations import RatingScale
from bpg_jax.judging.regression import Function
from bpg_jax.judging.scorecard import WordModel
from bpg_jax.judging.summary import JudgeSummary
from bpg_jax.models.encoder import Encoder
from bpg_jax.models.folder import load_model, save_model
from bpg_jax.models.options import Loading
from bpg_jax.models.policy import Model

FORMAT_VERSION = 2
_DESCRIPTION, _MODEL = "judge.json", "model"
_ARRAYS, _ABOUT_TEXT = "judge.safetensors", "text.json"  # Private.
_WORDS = ("rewarded", "punished")  # The summary's fields that quote users.


class StoredJudge(NamedTuple):
    judge: Judge
    model: Model
    # The next two are for `predict`'s scorecard. Format 1 has neither.
    rival: WordModel | None = None
    seen: frozenset[str] = frozenset()  # The `prompt_key`s of the rated replies.


def new_judge_folder(path: files.PathLike, *, overwrite: bool) -> files.Path:
    """Checks, before any work is done, that a judge written to `path` would destroy nothing."""
    folder = files.as_path(path)
    names = {item.name for item in folder.iterdir()} if folder.is_dir() else set()
    is_judge = _DESCRIPTION in names and names <= {_DESCRIPTION, _ARRAYS, _MODEL, files.PRIVATE}
    if folder.is_file() or (names and not is_judge):
        raise UserError(f"{path} already holds other work. Give --out the name of a new folder.")
    if is_judge and not overwrite:
        raise UserError(f"{path} already holds a judge. Choose another --out, or pass --overwrite.")
    return folder


def save_judge(folder: files.Path, stored: StoredJudge, parent: files.PathLike) -> None:
    """`parent` is where its model came from."""
    judge, model, rival, seen = stored
    parts = {
        "describer": {
            k: x for k, x in dataclasses.asdict(judge.describer).items() if x is not None
        },
        "scaling": judge.scaling._asdict(),
        "anchors": judge.anchors.as_arrays(),
        "fitted": {f"{n}": x.fitted._asdict() for n, (_, x) in enumerate(judge.functions)},
        "rival": rival._asdict() if rival else {},
    }
    flat = traverse_util.flatten_dict(parts, sep=".")
    arrays = safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in flat.items()})
    summary = dataclasses.asdict(judge.summary)
    text = {"summary": {name: summary.pop(name) for name in _WORDS}, "seen": sorted(seen)}
    description = {
        "format_version": FORMAT_VERSION,
        "dtype": model.policy.dtype,
        "scale": judge.scale._asdict(),
        "summary": summary,
        "noise": judge.noise,
        "reach": judge.reach,
        "functions": [{"share": share, "kernels": x.weights} for share, x in judge.functions],
        "sha256": hashlib.sha256(arrays).hexdigest(),
    }
    with files.replacing(folder) as scratch:
        private = files.private_folder(scratch)
        save_model(model, scratch / _MODEL, parent=parent)
        description["model"] = files.read_json(scratch / _MODEL / "model.json")["name"]
        description["checksum"] = files.checksum([description, text])
        (private / _ARRAYS).write_bytes(arrays)
        files.write_json(private / _ABOUT_TEXT, text)
        files.write_json(scratch / _DESCRIPTION, description)


def load_judge(path: files.PathLike, loading: Loading | None = None) -> StoredJudge:
    """Its model is opened as it was for the fit, except for what `loading` sets."""
    given = {k: v for k, v in loading.keywords.items() if v} if loading else {}
    folder = files.as_path(path)
    if not (folder / _DESCRIPTION).exists():
        raise UserError(f"{path} is not a judge's folder. Give --judge the --out of `bpg judge`.")
    damaged = UserError(f"The judge in {path} is damaged. Copy it again, or run `bpg judge` again.")
    stored = files.read_json(folder / _DESCRIPTION)
    try:
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer bpg_jax. Upgrade to open it.")
        is_first = stored["format_version"] == 1
        home = folder if is_first else folder / files.PRIVATE
        if not home.exists():
            raise UserError(
                f"{path} has lost its {files.PRIVATE}/ folder, which holds what the judge learned. "
                "Copy it whole, or run `bpg judge` again."
            )
        arrays = (home / _ARRAYS).read_bytes()
        text = {} if is_first else files.read_json(home / _ABOUT_TEXT)
        is_sealed = is_first or stored.pop("checksum") == files.checksum([stored, text])
        if not is_sealed or hashlib.sha256(arrays).hexdigest() != stored["sha256"]:
            raise damaged
        parts = traverse_util.unflatten_dict(safetensors.numpy.load(arrays), sep=".")
        judge = format_1.judge_of(stored, parts) if is_first else _judge_of(stored, text, parts)
        model = load_model(folder / _MODEL, **{"dtype": stored["dtype"]} | given)
        if model.name != stored["model"]:
            raise damaged
    except (KeyError, TypeError, FileNotFoundError):
        raise damaged from None
    rival = WordModel(**parts["rival"]) if "rival" in parts else None
    return StoredJudge(judge, model, rival, frozenset(text.get("seen", ())))


def _judge_of(stored: dict[str, Any], text: dict[str, Any], parts: dict[str, Any]) -> Judge:
    encoder = parts["describer"].pop("encoder", None)
    return Judge(
        describer=Describer(**parts["describer"], encoder=encoder and Encoder(**encoder)),
        scaling=Scaling(**parts["scaling"]),
        anchors=Description.from_arrays(parts["anchors"]),
        functions=[
            (x["share"], Function(x["kernels"], Posterior(**parts["fitted"][f"{n}"])))
            for n, x in enumerate(stored["functions"])
        ],
        noise=stored["noise"],
        reach=stored["reach"],
        scale=RatingScale(**stored["scale"]),
        summary=JudgeSummary(**stored["summary"], **text["summary"]),
    )
