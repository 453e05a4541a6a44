"""`export`: a model as a folder that transformers or PEFT loads."""

import dataclasses

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.errors import UserError
from bpg_jax.evaluation.report.trial import read_trial
from bpg_jax.files import Path, PathLike
from bpg_jax.inference.options import Decoding
from bpg_jax.jobs.guard import guarded
from bpg_jax.models.folder import load_model, with_system
from bpg_jax.models.huggingface import saving
from bpg_jax.models.huggingface.card import model_card
from bpg_jax.models.huggingface.hub import ABOUT, CARD
from bpg_jax.models.huggingface.ollama import MODELFILE, modelfile
from bpg_jax.models.lineage import copy_papers, lineage_of
from bpg_jax.models.prompting import chosen_mode
from bpg_jax.models.seen import seen_prompts, write_seen
from bpg_jax.models.sources import Source
from bpg_jax.terminal import log

DTYPES = ("float32", "bfloat16", "float16")
_MARKS = ("config.json", saving.ADAPTER_CONFIG)  # Nothing loads a folder without one.


@dataclasses.dataclass(frozen=True)
class Exported:
    out: str
    files: tuple[str, ...]
    unchanged: bool  # No run has changed the weights that training began with.

    def __str__(self) -> str:
        if saving.ADAPTER_CONFIG in self.files:
            said = (
                f"The adapter is in {self.out}. Load it with peft.PeftModel.from_pretrained(base, "
                f"{self.out!r}), and use the tokenizer and generation_config.json beside it."
            )
        else:
            call = f"transformers.AutoModelForCausalLM.from_pretrained({self.out!r})"
            said = f"The model is in {self.out}. Load it with {call}."
        same = "This model is unchanged from the one that training began with.\n"
        return same * self.unchanged + said


@guarded
def export(
    model: PathLike,
    out: PathLike,
    *,
    adapter: bool = False,
    dtype: str = "float32",
    temperature: float = 1.0,
    top_p: float = 1.0,
    system: str | None = None,
    thinking: bool | None = None,
    rated_baseline: Data | None = None,
    rated_candidate: Data | None = None,
    overwrite: bool = False,
) -> Exported:
    """Writes a folder that holds no users' text or local path, and samples as `sample` does.

    Adapters are merged into the weights or, with `adapter`, written alone in PEFT's format. The
    model card states the verdict on `rated_baseline` and `rated_candidate`, if they are given.
    `overwrite` replaces an earlier export, and never a folder that holds anything else.
    """
    if dtype not in DTYPES:
        raise UserError(f"--dtype={dtype} is not known. Choose from: {', '.join(DTYPES)}.")
    Decoding(temperature=temperature, top_p=top_p)  # For its checks.
    target, source = files.as_path(out), Source.open(model)
    old = _earlier_export(target, overwrite)
    # bfloat16 is for the memory: what is written is exact.
    loaded = with_system(load_model(model, dtype="bfloat16", thinking=thinking), system)
    if loaded.base and files.is_within(target, loaded.base.name):
        raise UserError(f"{out} is the model that --model changes. Choose another --out.")
    if adapter and loaded.base and (files.as_path(loaded.base.name) / "model.json").exists():
        log.warning(
            f"PEFT cannot open the base, {loaded.base.name}. Export that too, to load with."
        )
    trial = read_trial(rated_baseline, rated_candidate, Columns(), loaded.name)
    evidence = trial.in_public_words() if trial else None
    lineage = lineage_of(source)
    about = {
        "name": loaded.name,
        "system": loaded.tokenizer.system,
        "thinking": chosen_mode(loaded.tokenizer),
        "lineage": lineage,
        "temperature": temperature,
        "top_p": top_p,
    }
    # Staged inside the folder, which may be a mount point or the working directory.
    staging = target / ".partial-export"
    staging.rmtree(missing_ok=True)
    try:
        if adapter:
            saving.save_adapters(loaded, staging, dtype)
        else:
            saving.save_pretrained(loaded, staging, dtype, source.spare_tensors())
        saving.save_decoding(loaded, staging, temperature=temperature, top_p=top_p)
        if not adapter and (text := modelfile(loaded, temperature=temperature, top_p=top_p)):
            files.write_text(staging / MODELFILE, text)
        write_seen(staging, seen_prompts(model))
        copy_papers(source, staging)
        files.write_json(staging / ABOUT, about | {"checksum": files.checksum(about)})
        files.write_text(staging / CARD, model_card(about, is_adapter=adapter, evidence=evidence))
        names = _move_in(staging, target, old)
    finally:
        staging.rmtree(missing_ok=True)
    runs = lineage["runs"]
    return Exported(str(out), names, bool(runs) and not any(run["changed"] for run in runs))


def _move_in(staging: Path, target: Path, old: list[Path]) -> tuple[str, ...]:
    """At any moment the folder is whole or cannot be loaded, and is known for an export."""
    files.flush(staging)
    for file in sorted(old, key=lambda file: (file.name not in _MARKS, file.name == ABOUT)):
        files.remove(file)
    names = sorted(file.name for file in staging.iterdir())
    for name in sorted(names, key=lambda name: (name in _MARKS, name != ABOUT)):
        (staging / name).replace(target / name)
    files.flush(target, deep=False)
    return tuple(names)


def _earlier_export(target: Path, overwrite: bool) -> list[Path]:
    if target.is_file():
        raise UserError(f"{target} is a file. Give --out the name of a new folder.")
    found = [f for f in target.iterdir() if not f.name.startswith(".")] if target.exists() else []
    names = {file.name for file in found}
    papers = set(filter(saving.is_paper, names)) if ABOUT in names else set()
    if others := sorted(name for name in names - papers if not saving.is_saved_file(name)):
        raise UserError(
            f"{target} holds {others[0]}, which is no part of an export. Choose another --out."
        )
    if found and not overwrite:
        raise UserError(f"{target} already exists. Choose another --out, or pass --overwrite.")
    return found
