"""Judge folders. One stands alone: it holds the model whose states the judge reads."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util
from scipy import sparse

from bpg_jax import files
from bpg_jax.core.judge import Posterior
from bpg_jax.errors import UserError
from bpg_jax.judging.description import COLUMNS, Description
from bpg_jax.judging.judge import Judge, RatingScale
from bpg_jax.judging.kernels import SPARSE, Scaling
from bpg_jax.judging.recipe import JudgeRecipe
from bpg_jax.judging.summary import JudgeSummary
from bpg_jax.models.folder import load_model, save_model
from bpg_jax.models.options import Loading
from bpg_jax.models.policy import Model

FORMAT_VERSION = 1
_DESCRIPTION, _ARRAYS, _MODEL = "judge.json", "judge.safetensors", "model"
_CSR = ("data", "indices", "indptr")


def new_judge_folder(path: files.PathLike, *, overwrite: bool) -> files.Path:
    """Checks, before any work is done, that a judge written to `path` would destroy nothing."""
    files.refuse_inputs(path)
    folder = files.as_path(path)
    names = {item.name for item in folder.iterdir()} if folder.is_dir() else set()
    is_judge = _DESCRIPTION in names and names <= {_DESCRIPTION, _ARRAYS, _MODEL}
    if folder.is_file() or (names and not is_judge):
        raise UserError(f"{path} already holds other work. Give --out the name of a new folder.")
    if is_judge and not overwrite:
        raise UserError(f"{path} already holds a judge. Choose another --out, or pass --overwrite.")
    return folder


def save_judge(folder: files.Path, judge: Judge, model: Model, recipe: JudgeRecipe) -> None:
    anchors: dict[str, Any] = judge.anchors._asdict()
    for name in SPARSE:
        anchors[name] = {part: getattr(anchors[name], part) for part in _CSR}
    parts = {"rarity": judge.rarity, "weights": judge.weights, "anchors": anchors}
    parts |= {"scaling": judge.scaling._asdict(), "fitted": judge.fitted._asdict()}
    flat = traverse_util.flatten_dict(parts, sep=".")
    arrays = safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in flat.items()})
    description = {
        "format_version": FORMAT_VERSION,
        "model": None,  # Its name as saved.
        "dtype": model.policy.dtype,
        "sha256": hashlib.sha256(arrays).hexdigest(),
        "scale": judge.scale._asdict(),
        "summary": dataclasses.asdict(judge.summary),
        "recipe": dataclasses.asdict(recipe),
    }
    with files.replacing(folder) as scratch:
        scratch.mkdir()
        save_model(model, scratch / _MODEL)
        description["model"] = files.read_json(scratch / _MODEL / "model.json")["name"]
        (scratch / _ARRAYS).write_bytes(arrays)
        files.write_json(scratch / _DESCRIPTION, description)
        folder.rmtree(missing_ok=True)


def load_judge(path: files.PathLike, loading: Loading | None = None) -> tuple[Judge, Model]:
    """Its model is opened as it was for the fit, except for what `loading` sets."""
    given = {k: v for k, v in loading.keywords.items() if v} if loading else {}
    folder = files.as_path(path)
    if not (folder / _DESCRIPTION).exists():
        raise UserError(f"{path} is not a judge's folder. Give --judge the --out of `bpg judge`.")
    stored, arrays = files.read_json(folder / _DESCRIPTION), (folder / _ARRAYS).read_bytes()
    try:
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer bpg_jax. Upgrade to open it.")
        scale, summary = RatingScale(**stored["scale"]), JudgeSummary(**stored["summary"])
        model = load_model(folder / _MODEL, **{"dtype": stored["dtype"]} | given)
        found = model.name, hashlib.sha256(arrays).hexdigest()
        is_whole = found == (stored["model"], stored["sha256"])
    except (KeyError, TypeError):
        is_whole = False
    if not is_whole:
        raise UserError(f"The judge in {path} is damaged. Copy it again, or run `bpg judge` again.")
    parts = traverse_util.unflatten_dict(safetensors.numpy.load(arrays), sep=".")
    anchors, shape = parts["anchors"], (len(parts["fitted"]["dual"]), COLUMNS)
    for name in SPARSE:
        anchors[name] = sparse.csr_array(tuple(anchors[name][part] for part in _CSR), shape)
    judge = Judge(
        rarity=parts["rarity"],
        scaling=Scaling(**parts["scaling"]),
        weights=parts["weights"],
        anchors=Description(**anchors),
        fitted=Posterior(**parts["fitted"]),
        scale=scale,
        summary=summary,
    )
    return judge, model
