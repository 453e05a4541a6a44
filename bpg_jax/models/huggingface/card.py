"""The model card of an export: its base, how it was trained, and the evidence that there is."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

from bpg_jax.data.notes import counted


def model_card(about: Mapping[str, Any], *, is_adapter: bool, evidence: str | None) -> str:
    """`about` is the export's bpg_jax.json, and `evidence` a test's result in words."""
    root, runs = about["lineage"]["root"] or {}, about["lineage"]["runs"]
    header = {
        "library_name": "peft" if is_adapter else "transformers",
        "pipeline_tag": "text-generation",
        "base_model": root.get("revision") and root["name"],  # The hub refuses other names.
        "license": root.get("license"),
        "tags": ["bpg_jax"],
    }
    sections = {
        "Base": _base(root),
        "Method": "\n".join(f"{n}. {_run(run)}" for n, run in enumerate(runs, 1))
        or "No training is recorded.",
        "Evidence": evidence
        or "No test on fresh ratings was recorded, so nothing here shows that this model is "
        "better than its base.",
        "Use": _use(about),
    }
    front = "".join(f"{name}: {json.dumps(value)}\n" for name, value in header.items() if value)
    body = "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())
    return f"---\n{front}---\n\n# A chat model, exported by bpg_jax\n{body}"


def _base(root: Mapping[str, Any]) -> str:
    if not root:
        return "The folder that this model was exported from did not record its base."
    revision = f", at revision `{root['revision']}`" if root["revision"] else ""
    licence = f" ({root['license']})" if root["license"] else ""
    return f"`{root['name']}`{revision}. Its licence{licence} covers this model too."


def _run(run: Mapping[str, Any]) -> str:
    replies = counted(run["replies"] or 0, "reply")
    if run["command"] == "pretrain":
        what = f"Fine-tuning by likelihood on {replies}"
    elif run["ratings"]:
        what = f"Learning from {counted(run['ratings'], 'rating')} of {replies}"
    else:
        what = "Learning from a reward function"
    said = [f"{what} (`bpg {run['command']}`{f', method `{x}`' if (x := run['method']) else ''})."]
    if (correlation := run["judge_correlation"]) is not None:
        said.append(f"Its reward model's correlation with held-out ratings was {correlation:.2f}.")
    if not run["changed"]:
        said.append("Nothing held up, so this run left the weights unchanged.")
    return " ".join(said)


def _use(about: Mapping[str, Any]) -> str:
    temperature, top_p = about["temperature"], about["top_p"]
    way = f"samples at temperature {temperature:g} and top-p {top_p:g}"
    said = (
        f"`generation_config.json` {way if temperature else 'picks the likeliest token'}, "
        "with no top-k and no repetition penalty."
    )
    if about["thinking"] is not None:
        said += f" The chat template keeps thinking {'on' if about['thinking'] else 'off'}."
    if not about["system"]:
        return said
    return (
        f"{said} The chat template gives this system message to a conversation that has none:\n\n"
        + textwrap.indent(about["system"], "    ")
    )
