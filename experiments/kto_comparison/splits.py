"""The files that both sides of `kto_comparison` read."""

import collections
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bpg_jax.data.records import Record
from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.files import as_path
from experiments.study import e2e

Rows = list[dict[str, Any]]
SYSTEM = "Describe the restaurant."  # Without one, a template may add a long one of its own.
_DESCRIPTIONS_A_PROMPT = 3


def write_splits(data: pathlib.Path, out: pathlib.Path, settings: Mapping[str, Any]) -> None:
    """Test, validation and training ratings share no prompt."""
    generator = np.random.default_rng(settings["seed"])
    rated = _by_prompt(e2e.read_ratings(data), generator)
    validation, test = settings["validation_prompts"], settings["test_prompts"]
    train = [row for rows in rated[validation:-test] for row in rows]
    if len(train) < settings["ratings"]:
        raise UserError(f"The unseen prompts leave only {len(train)} ratings. Lower --ratings.")
    unrated = _by_prompt(e2e.read_unrated(data), generator)
    descriptions = [row for rows in unrated for row in rows[:_DESCRIPTIONS_A_PROMPT]]
    parts = {
        "test": [row for rows in rated[-test:] for row in rows],
        "validation": [row for rows in rated[:validation] for row in rows],
        "train": train[: settings["ratings"]],
        "unrated": descriptions[: settings["finetune_pairs"]],
    }
    for name, rows in parts.items():
        write_records(as_path(out / f"{name}.jsonl"), rows)


def _by_prompt(records: Sequence[Record], generator: np.random.Generator) -> list[Rows]:
    """Each prompt's replies, with the prompts in random order."""
    groups = collections.defaultdict(list)
    for record in records:
        text = record.prompt[-1].content
        prompt = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
        rating = {"rating": record.ratings[0]} if record.ratings else {}
        groups[text].append({"prompt": prompt, "completion": record.completion, **rating})
    prompts = sorted(groups)
    return [groups[prompts[index]] for index in generator.permutation(len(prompts))]
