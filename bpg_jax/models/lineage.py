"""Where a model came from: its first base, that one's licence, and the runs since.

All of it may be shared, so it holds counts and names, and no path or users' text.
"""

import re
from typing import Any

from bpg_jax import files
from bpg_jax.models.huggingface.hub import CARD, PAPERS
from bpg_jax.models.sources import Source
from bpg_jax.runtime.run_folder import stored_run

_LICENCE = re.compile(r"^license:[ \t]*[\"']?([\w.+-]+)", re.MULTILINE)


def lineage_of(source: Source) -> dict[str, Any]:
    """`root` is None where it is unknown. `runs` ends with the one that wrote this folder."""
    if not source.about:
        return {"root": _root(source), "runs": []}
    known = {"root": None, "runs": []} | source.about.get("lineage", {})
    if "lineage" not in source.about and "base" in source.about:
        known["root"] = lineage_of(source.base()[0])["root"]
    return known | {"runs": known["runs"] + _own_run(source.location.folder)}


def copy_papers(source: Source, folder: files.Path) -> None:
    """A licence and its notices bind whatever is made from the model."""
    if "base" in source.about and "lineage" not in source.about:  # Such a folder kept none.
        source = source.base()[0]
    home = source.location.with_papers()
    for file in (x for pattern in PAPERS for x in home.glob(pattern) if x.is_file()):
        (folder / file.name).write_bytes(file.read_bytes())


def _root(source: Source) -> dict[str, str | None]:
    card = source.location.with_papers() / CARD
    text = card.read_bytes().decode(errors="replace") if card.exists() else ""
    found = _LICENCE.search(text.partition("\n---")[0])
    return {
        "name": source.location.public_name,
        "revision": source.location.revision,
        "license": found[1] if found else None,
    }


def _own_run(folder: files.Path) -> list[dict[str, Any]]:
    run = stored_run(folder) or {}
    if not (result := run.get("result")):
        return []
    is_rated = run.get("command") != "pretrain"
    judge = result.get("judge") or {}
    return [
        {
            "command": run.get("command"),
            "changed": result.get("improved") is not False if is_rated else bool(result["step"]),
            "judge_correlation": judge.get("correlation"),
            **{name: result.get(name) for name in ("method", "replies", "ratings")},
        }
    ]
