"""A task's files: its prompts, its examples, and logs of the starting model's replies, rated.

Sampling is the costly part, so each task has one bank of replies, drawn once at temperature 1, and
**seeds share those replies**. A seed draws who rates each reply and the rater's noise, and which
plain replies join the mixed log. Rows keep the bank's order.
"""

import dataclasses
import json
import pathlib
import subprocess
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bpg_jax.data.writing import write_records
from bpg_jax.jobs import planning
from experiments.study import processes
from experiments.suite.task import Messages, Task

Row = dict[str, Any]

MAX_TOKENS = 40  # A reply that is not over by then is too long for every task.
_PLAIN_PROMPTS, _HINTED_PROMPTS = 300, 150
_REPLIES_A_PROMPT = 2


@dataclasses.dataclass(frozen=True)
class Logs:
    task: Task
    folder: pathlib.Path
    model: str

    def prompts(self) -> pathlib.Path:
        rows = ({"prompt": self.task.plain(turns)} for turns in self.task.prompts["train"])
        return self._written("prompts", rows)

    def examples(self) -> pathlib.Path:
        return self._written("examples", self._examples())

    def plain(self, seed: int) -> pathlib.Path:
        """600 replies to the plain prompt."""
        return self._written(f"plain-{seed}", self._rated(self.plain_bank(), [seed, 0]))

    def mixed(self, seed: int) -> pathlib.Path:
        """300 of those, and 300 that were written with the rubric and the examples in sight."""
        joining = np.random.default_rng([seed, 1]).permutation(_PLAIN_PROMPTS) < _HINTED_PROMPTS
        plain = read_rows(self.plain(seed))
        kept = [row for n, row in enumerate(plain) if joining[n // _REPLIES_A_PROMPT]]
        return self._written(f"mixed-{seed}", kept + self._rated(self.hinted_bank(), [seed, 2]))

    def shuffled(self, seed: int) -> pathlib.Path:
        """The mixed log, with each rating and its rater moved to some other reply."""
        rows = read_rows(self.mixed(seed))
        others = [rows[n] for n in np.random.default_rng([seed, 3]).permutation(len(rows))]
        moved = (
            row | {"rating": other["rating"], "rater": other["rater"]}
            for row, other in zip(rows, others, strict=True)
        )
        return self._written(f"shuffled-{seed}", moved)

    def best(self, seed: int) -> pathlib.Path:
        """The mixed log's whole replies that got the top rating, and the examples."""
        rows = [
            {"prompt": row["prompt"], "completion": row["completion"]}
            for row in read_rows(self.mixed(seed))
            if row["rating"] == 2 and is_finished(row)
        ]
        return self._written(f"best-{seed}", rows + self._examples())

    def _examples(self) -> list[Row]:
        return [
            {"prompt": self.task.plain(turns), "completion": [{"role": "assistant", "content": x}]}
            for turns, x in self.task.examples
        ]

    def plain_bank(self) -> list[Row]:
        asked = self.task.prompts["train"][:_PLAIN_PROMPTS]
        return self._bank("plain", map(self.task.plain, asked))

    def hinted_bank(self) -> list[Row]:
        """Stored as replies to the plain prompt, so without their log-probabilities."""
        asked = self.task.prompts["train"][_PLAIN_PROMPTS:][:_HINTED_PROMPTS]
        return [
            {"prompt": self.task.plain(asked[n // _REPLIES_A_PROMPT])}
            | {name: row[name] for name in ("completion", "finish_reason", "sample_id")}
            for n, row in enumerate(self._bank("hinted", map(self.task.hinted, asked)))
        ]

    def _bank(self, name: str, prompts: Iterable[Messages]) -> list[Row]:
        path = self.folder / f"bank-{name}.jsonl"
        return replies(self.model, prompts, path, temperature=1, each=_REPLIES_A_PROMPT)

    def _rated(self, rows: list[Row], seed: list[int]) -> list[Row]:
        chance = np.random.default_rng(seed)
        truths = [self.task.reward(row["prompt"], text_of(row), is_finished(row)) for row in rows]
        return [row | self.task.rate(x, chance) for row, x in zip(rows, truths, strict=True)]

    def _written(self, name: str, rows: Iterable[Row]) -> pathlib.Path:
        write_records(path := self.folder / f"{name}.jsonl", rows)
        return path


def replies(
    model: str | pathlib.Path,
    prompts: Iterable[Messages],
    path: pathlib.Path,
    *,
    temperature: float = 0,
    each: int = 1,
) -> list[Row]:
    """`each` replies to each prompt. Only those that `path` still lacks are drawn.

    Another process draws them: a training run's peak memory would count a model held by this one.
    """
    asked, drawn = list(prompts), read_rows(path) if path.exists() else []
    if any(row["prompt"] != prompt for row, prompt in zip(drawn[::each], asked, strict=False)):
        raise SystemExit(f"{path} holds replies to other prompts. Delete it, or change --out.")
    if missing := asked[len(drawn) // each :]:
        data, out = path.with_suffix(".asked.jsonl"), path.with_suffix(".drawn.jsonl")
        write_records(data, ({"prompt": prompt} for prompt in missing))
        settings: Row = {"model": model, "data": data, "out": out, "overwrite": True}
        settings |= {"temperature": temperature, "max_tokens": MAX_TOKENS, "num_samples": each}
        if temperature:  # A log needs no exact log-probs, so it takes training's quicker precision.
            settings["dtype"] = planning.usual(model).dtype
        flags = [f"--{name}={value}" for name, value in settings.items()]
        subprocess.run([*processes.BPG, "sample", *flags], stdout=sys.stderr, check=True)
        write_records(path, drawn := drawn + read_rows(out))
        data.unlink()
        out.unlink()
    return drawn[: each * len(asked)]


def read_rows(path: pathlib.Path) -> list[Row]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def text_of(row: Mapping[str, Any]) -> str:
    return str(row["completion"][0]["content"])


def is_finished(row: Mapping[str, Any]) -> bool:
    return bool(row["finish_reason"] == "stop")
