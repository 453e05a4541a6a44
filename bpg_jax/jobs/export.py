"""`export`: a model as a folder that transformers or PEFT loads."""

import dataclasses

from bpg_jax import files
from bpg_jax.errors import UserError
from bpg_jax.files import Path, PathLike
from bpg_jax.jobs.guard import guarded
from bpg_jax.models.folder import load_model
from bpg_jax.models.huggingface import saving
from bpg_jax.terminal import log

DTYPES = ("float32", "bfloat16", "float16")
_MARKS = ("config.json", saving.ADAPTER_CONFIG)  # Nothing loads a folder without one.


@dataclasses.dataclass(frozen=True)
class Exported:
    out: str
    files: tuple[str, ...]

    def __str__(self) -> str:
        if saving.ADAPTER_CONFIG in self.files:
            call = f"peft.AutoPeftModelForCausalLM.from_pretrained({self.out!r})"
            return f"The adapter is in {self.out}. Load it with {call}."
        call = f"transformers.AutoModelForCausalLM.from_pretrained({self.out!r})"
        return f"The model is in {self.out}. Load it with {call}."


@guarded
def export(
    model: PathLike,
    out: PathLike,
    *,
    adapter: bool = False,
    dtype: str = "float32",
    overwrite: bool = False,
) -> Exported:
    """Writes safetensors, with the configuration and tokenizer that `model` came with.

    Adapters are merged into the weights or, with `adapter`, written alone in PEFT's format.
    `overwrite` replaces an earlier export, and never a folder that holds anything else.
    """
    if dtype not in DTYPES:
        raise UserError(f"--dtype={dtype} is not known. Choose from: {', '.join(DTYPES)}.")
    files.refuse_inputs(out)
    target = files.as_path(out)
    if files.is_same(target, model):
        raise UserError(f"--out is the --model itself, {out}. Choose another --out.")
    old = _earlier_export(target, overwrite)
    loaded = load_model(model, dtype="bfloat16")  # For the memory: what is written is exact.
    if loaded.base and files.is_same(target, loaded.base.name):
        raise UserError(f"{out} is the model that --model changes. Choose another --out.")
    if adapter and loaded.base and (files.as_path(loaded.base.name) / "model.json").exists():
        log.warning(
            f"PEFT cannot open the base, {loaded.base.name}. Export that too, to load with."
        )
    # Staged inside the folder, which may be a mount point or the working directory.
    staging = target / ".partial-export"
    staging.rmtree(missing_ok=True)
    try:
        (saving.save_adapters if adapter else saving.save_pretrained)(loaded, staging, dtype)
        for file in sorted(old, key=lambda file: file.name not in _MARKS):
            files.remove(file)
        names = sorted(file.name for file in staging.iterdir())
        for name in sorted(names, key=lambda name: name in _MARKS):
            (staging / name).replace(target / name)
    finally:
        staging.rmtree(missing_ok=True)
    return Exported(str(out), tuple(names))


def _earlier_export(target: Path, overwrite: bool) -> list[Path]:
    if target.is_file():
        raise UserError(f"{target} is a file. Give --out the name of a new folder.")
    found = [f for f in target.iterdir() if not f.name.startswith(".")] if target.exists() else []
    if others := sorted(file.name for file in found if not saving.is_saved_file(file.name)):
        raise UserError(
            f"{target} holds {others[0]}, which is no part of an export. Choose another --out."
        )
    if found and not overwrite:
        raise UserError(f"{target} already exists. Choose another --out, or pass --overwrite.")
    return found
