"""`export`: a model as a folder that transformers loads."""

import dataclasses

from bpg_jax.errors import UserError
from bpg_jax.files import Path, PathLike, as_path, is_same, refuse_inputs
from bpg_jax.models.folder import load_model
from bpg_jax.models.huggingface import is_saved_file, save_pretrained


@dataclasses.dataclass(frozen=True)
class Exported:
    out: str
    files: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"The model is in {self.out}. Load it with "
            f"transformers.AutoModelForCausalLM.from_pretrained({self.out!r})."
        )


def export(model: PathLike, out: PathLike, *, overwrite: bool = False) -> Exported:
    """Writes float32 safetensors, with the configuration and tokenizer that `model` came with.

    `overwrite` replaces an earlier export, and never a folder that holds anything else.
    """
    refuse_inputs(out)
    target = as_path(out)
    if is_same(target, model):
        raise UserError(f"--out is the --model itself, {out}. Choose another --out.")
    old = _earlier_export(target, overwrite)
    # Staged inside the folder, which may be a mount point or the working directory.
    staging = target / ".partial-export"
    loaded = load_model(model)
    staging.rmtree(missing_ok=True)
    try:
        save_pretrained(loaded, staging)
        # Nothing loads a folder without config.json, so that goes first and comes last.
        for file in sorted(old, key=lambda file: file.name != "config.json"):
            file.unlink()
        names = sorted(file.name for file in staging.iterdir())
        for name in sorted(names, key=lambda name: name == "config.json"):
            (staging / name).replace(target / name)
    finally:
        staging.rmtree(missing_ok=True)
    return Exported(str(out), tuple(names))


def _earlier_export(target: Path, overwrite: bool) -> list[Path]:
    if target.is_file():
        raise UserError(f"{target} is a file. Give --out the name of a new folder.")
    found = [f for f in target.iterdir() if not f.name.startswith(".")] if target.exists() else []
    if others := sorted(file.name for file in found if not is_saved_file(file.name)):
        raise UserError(
            f"{target} holds {others[0]}, which is no part of an export. Choose another --out."
        )
    if found and not overwrite:
        raise UserError(f"{target} already exists. Choose another --out, or pass --overwrite.")
    return found
