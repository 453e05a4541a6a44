"""The tasks and the arms by name. As a program, this is one training run."""

import ast
import math
import pathlib
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from absl import app, flags, logging

import bpg_jax
from bpg_jax.cli.process import reuse_freed_memory
from experiments.suite import desk, notice, shop, taxi
from experiments.suite.logs import MAX_TOKENS, Logs, read_rows
from experiments.suite.task import Messages, Task, Turns

GENERATED = {"shop": shop.task, "notice": notice.task, "taxi": taxi.task}
TASKS = ("desk", *GENERATED)
TUNING = ("desk", "shop", "notice")  # No setting may be chosen on the others.
# The rivals that need no training, and what each shows the starting model.
PROMPTED: dict[str, Callable[[Task, Turns], Messages]] = {
    "plain": Task.plain,
    "rubric": Task.with_rubric,
    "prompted": Task.hinted,
    "prompted_system": Task.hinted_in_system,
}
ALWAYS_SHOWN = ("plain", "rubric", "prompted")
# The arms that are trained, and the log that each learns from.
TRAINED: dict[str, Callable[[Logs, int], pathlib.Path] | None] = {
    "finetuned": Logs.best,
    "reward": None,
    "reward_hinted": None,
    "mixed": Logs.mixed,
    "plain_log": Logs.plain,
    "shuffled": Logs.shuffled,
    "improve": None,
}
_HINTED = ("reward_hinted", "mixed", "shuffled", "improve")
_RATINGS = 300  # That `improve` may ask for.
_FINE_TUNING_EPOCHS, _FINE_TUNING_BATCH = 5, 16


def load_task(name: str, data: str | None) -> Task:
    if name in GENERATED:
        return GENERATED[name]()
    if data is None:
        raise app.UsageError("The desk's openers come from --data.")
    return desk.read_task(data)


def parse_settings(pairs: Sequence[str]) -> dict[str, Any]:
    """Each `name=value`, where the value is a Python literal, `true`, `false`, or else text."""
    settings = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise app.UsageError(f"--train_flags takes name=value, not {pair!r}.")
        try:
            settings[name] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            settings[name] = text
    return settings


def train(logs: Logs, arm: str, seed: int, out: pathlib.Path, settings: dict[str, Any]) -> None:
    def reward(prompt: Messages, reply: str) -> float:
        return logs.task.reward(prompt, reply)

    def rater(prompt: Messages, reply: str) -> Any:
        """One of the task's noisy raters, unnamed. A resumed run meets the same noise."""
        chance = np.random.default_rng([seed, zlib.crc32(ascii((prompt, reply)).encode())])
        return logs.task.rate(reward(prompt, reply), chance)["rating"]

    log = make(logs, seed) if (make := TRAINED[arm]) else None
    if log and arm == "finetuned":
        steps = math.ceil(_FINE_TUNING_EPOCHS * len(read_rows(log)) / _FINE_TUNING_BATCH)
        sizes: dict[str, Any] = {"steps": steps, "batch_size": _FINE_TUNING_BATCH}
        print(bpg_jax.pretrain(log, out, model=logs.model, seed=seed, **sizes))
        return
    given: dict[str, Any] = {"prompts": logs.prompts(), "seed": seed}
    if arm in _HINTED:
        given |= {"rubric": logs.task.rubric, "examples": logs.examples()}
    if arm == "improve":
        given |= {"rater": rater, "ratings": _RATINGS, "test_ratings": 0, "max_tokens": MAX_TOKENS}
        print(bpg_jax.improve(logs.model, out=out, **given | settings))
        return
    if log is None:
        given["reward"] = reward
    print(bpg_jax.train(logs.model, log, out, **given | settings))


def define_shared_flags() -> None:
    flags.DEFINE_string("data", None, "Restaurant conversations, for the desk's openers.")
    flags.DEFINE_string("out", None, "A folder. Run again with it to resume.", required=True)
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "A hub name or folder.")
    flags.DEFINE_list("train_flags", [], "Further arguments of `bpg_jax.train`, as name=value.")


def main(_: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax reports every step of a load.
    reuse_freed_memory()
    given = flags.FLAGS
    logs = Logs(load_task(given.task, given.data), pathlib.Path(given.out, given.task), given.model)
    train(logs, given.arm, given.seed, pathlib.Path(given.run), parse_settings(given.train_flags))


if __name__ == "__main__":
    define_shared_flags()
    flags.DEFINE_enum("task", None, TASKS, "The task.", required=True)
    flags.DEFINE_enum("arm", None, list(TRAINED), "How to train.", required=True)
    flags.DEFINE_integer("seed", 0, "Of the ratings and of training.")
    flags.DEFINE_string("run", None, "The trained model's folder.", required=True)
    app.run(main)
