"""What the training experiments share: arms, seeds, and results that survive an interruption."""

import dataclasses
import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from absl import flags, logging

import bpg_jax
from bpg_jax import files
from bpg_jax.cli.process import reuse_freed_memory, show_notes
from bpg_jax.data.records import Origin, Prompt, Record
from bpg_jax.data.writing import write_records
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_replies
from bpg_jax.jobs.inputs import usable_examples
from bpg_jax.jobs.material import MOST_PROMPTS
from bpg_jax.judging.judge import Judge
from bpg_jax.models.folder import load_model
from bpg_jax.models.policy import Model
from bpg_jax.runtime.budget import Budget
from bpg_jax.runtime.options import RunOptions
from bpg_jax.runtime.plan import Hardware, choose
from bpg_jax.terminal import log
from bpg_jax.training.change import Change
from bpg_jax.training.options import PretrainOptions, TrainOptions
from bpg_jax.training.pipeline import Material, learn
from bpg_jax.training.recipe import Recipe

START, DEFAULT, LOG_ALONE = "start", "default", "log alone"
BASELINES = ("bpg_nis", "opg", "filtered", "rwr", "topr")
DECODINGS = {"greedy": Decoding(temperature=0), "sampled": Decoding(temperature=1)}

Scores = dict[str, Any]  # Numbers are tabulated. Anything else is kept for the experiment itself.


class Arm(NamedTuple):
    """One row of a results table. `run` takes a seed."""

    name: str
    seeds: int
    run: Callable[[int], Scores]


@dataclasses.dataclass(frozen=True)
class Study:
    data: str
    out: str
    split: str
    pretrain_steps: int
    headline_seeds: int
    seeds: int
    control_seeds: int
    arms: str
    first_seed: int

    @staticmethod
    def define_flags(data_help: str) -> None:
        flags.DEFINE_string("data", None, data_help, required=True)
        flags.DEFINE_string("out", None, "A folder. Run again with it to resume.", required=True)
        flags.DEFINE_enum("split", "test", ["validation", "test"], "The prompts to report on.")
        flags.DEFINE_integer("pretrain_steps", 2000, "Updates of likelihood training.", 1)
        flags.DEFINE_integer("headline_seeds", 3, "Seeds for the default recipe.", 1)
        flags.DEFINE_integer("seeds", 3, "Seeds for baselines and ablations.", 0)
        flags.DEFINE_integer("control_seeds", 10, "Seeds with shuffled ratings.", 0)
        flags.DEFINE_integer("first_seed", 0, "The seeds count up from this one.", 0)
        flags.DEFINE_string("arms", "", "Run only the rows whose names match this pattern.")

    @classmethod
    def from_flags(cls) -> "Study":
        logging.set_verbosity(logging.WARNING)  # Orbax reports every step of a save.
        show_notes()
        reuse_freed_memory()
        return cls(*(getattr(flags.FLAGS, field.name) for field in dataclasses.fields(cls)))

    @property
    def folder(self) -> files.Path:
        return files.as_path(self.out) / self.split

    def pretrained(self, name: str, rows: Sequence[Mapping[str, Any]], **shape: Any) -> Model:
        """Trains the model `name` once. Later models take the first one's tokenizer."""
        root = files.as_path(self.out)
        if not (data := root / "unrated.jsonl").exists():
            write_records(data, rows)
        first = None if name == "pretrained" else root / "pretrained"
        options = PretrainOptions(**{"steps": self.pretrain_steps, **shape})
        bpg_jax.pretrain(data, root / name, options, tokenizer_from=first)
        return load_model(root / name)

    def results(self, arms: Sequence[Arm]) -> dict[str, list[Scores]]:
        """Each arm's scores by seed. A finished run is read back, whether or not it matches."""
        results: dict[str, list[Scores]] = {}
        for arm in arms:
            for number in range(arm.seeds):
                # Settings are chosen on other seeds, as well as on other prompts.
                seed = self.first_seed + number + 1000 * (self.split == "validation")
                path = (
                    self.folder
                    / "runs"
                    / (re.sub(r"[^\w.=]+", "_", f"{arm.name} {seed}") + ".json")
                )
                if not path.exists() and re.search(self.arms, arm.name):
                    began = time.monotonic()
                    files.write_text(path, json.dumps(arm.run(seed)))
                    log.info(f"{arm.name}, seed {seed}: {time.monotonic() - began:.0f} s")
                if path.exists():
                    results.setdefault(arm.name, []).append(files.read_json(path))
        return results


def trained(
    start: Model,
    log: Sequence[Record],
    measure: Callable[[Model], Scores],
    *,
    prompts: Sequence[Prompt] = (),
    judged: Callable[[Judge], Scores] | None = None,
    **settings: Any,
) -> Scores:
    """The scores of the model that `bpg train` would write under these flags."""
    recipe, rated = Recipe.of(TrainOptions(**settings)), usable_examples(start, list(log))
    asked = [Record(prompt=prompt) for prompt in prompts[:MOST_PROMPTS]]
    usual = None if recipe.on_log or recipe.rounds else choose(Hardware.present(), 0, 1, {}).minutes
    change, budget = Change(start, train_all=recipe.train_all), Budget(recipe.minutes or usual)
    material = Material(logged=rated, prompts=asked)
    outcome = learn(change, material, recipe, budget, cache_gb=RunOptions().cache_gb)
    scores = measure(outcome.model) | {"changed": int(outcome.model is not start)}
    if judged and outcome.judge:
        scores |= judged(outcome.judge)
    return scores | {"history": outcome.state.history if outcome.state else []}


def logged(bot: Model, prompts: Sequence[Prompt], seed: int) -> list[Record]:
    """A sampled reply to each prompt, as `bpg sample` would log it."""
    origin = Origin(model=bot.name, tokenizer=bot.tokenizer.fingerprint, temperature=1.0)
    return [
        Record(
            prompt=prompt,
            completion=reply.text,
            token_ids=tuple(reply.token_ids),
            logprobs=tuple(reply.logprobs),
            finished=reply.finished,
            origin=origin,
        )
        for prompt, reply in zip(
            prompts, sample_replies(bot, prompts, DECODINGS["sampled"], seed=seed), strict=True
        )
    ]


def replies_of(model: Model, prompts: Sequence[Prompt], seed: int) -> dict[str, list[str]]:
    """Greedy and sampled replies. Models given one seed draw with the same random numbers."""
    return {
        name: [reply.text for reply in sample_replies(model, prompts, decoding, seed=seed + 10**6)]
        for name, decoding in DECODINGS.items()
    }


def shuffled(log: Sequence[Record], seed: int) -> list[Record]:
    order = np.random.default_rng(seed).permutation(len(log))
    return [
        dataclasses.replace(record, feedback=log[other].feedback)
        for record, other in zip(log, order, strict=True)
    ]
