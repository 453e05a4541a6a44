"""How often `evaluate` and `compare` are right, on a simulated task whose true ratings are known.

    python -m experiments.calibration --out=calibration.json

A bot writes up to 7 words from a vocabulary of 3, on one of 12 topics. All 3,280 replies are
enumerated, so a bot's true mean rating is an exact sum. A conversation is 1 to 4 replies on one
topic, which share a simulated rater's mood. The logs go through the commands' own estimators.
`panels.py` has the part about raters who differ or go wrong.
"""

import dataclasses
import itertools
import json
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from absl import app, flags
from scipy import optimize, special

from bpg_jax import files
from bpg_jax.evaluation.statistics.off_policy import Estimate, estimate_difference
from bpg_jax.evaluation.statistics.paired import Comparison, paired_comparison
from experiments.panels import LENIENT, REVERSED, run_panel

WORDS, LONGEST, TOPICS = 3, 7, 12
END = WORDS


class World:
    """A bot is its logits, [topic, position, token]. A rating is a sum of `top` coin flips."""

    def __init__(self, seed: int, *, top: int = 2, lenience: float = 0.0) -> None:
        rng = np.random.default_rng(seed)
        replies = [r for n in range(LONGEST + 1) for r in itertools.product(range(WORDS), repeat=n)]
        self.tokens = np.zeros((len(replies), LONGEST, WORDS + 1))
        for index, reply in enumerate(replies):
            ids = (*reply, END)[:LONGEST]
            self.tokens[index, range(len(ids)), ids] = 1
        self.bot, self.merit, self.whim = rng.normal(size=(3, TOPICS, LONGEST, WORDS + 1))
        self.bot = 0.7 * self.bot - (np.arange(WORDS + 1) == END)
        self.top = top
        ease = rng.normal(lenience, 0.5, size=(TOPICS, 1))
        self.chance = special.expit(ease + 0.5 * self._sum(self.merit))  # [topic, reply]

    def logprobs(self, bot: np.ndarray) -> np.ndarray:
        return self._sum(special.log_softmax(bot, axis=-1))

    def value(self, logprobs: np.ndarray) -> float:
        return float(self.top * (np.exp(logprobs) * self.chance).sum() / TOPICS)

    def candidate(self, gain: float, distance: float) -> np.ndarray:
        """The log-probs of a bot that strays at random by `distance` and gains exactly `gain`."""
        target = self.value(self.logprobs(self.bot)) + gain

        def moved(step: float) -> np.ndarray:
            return self.logprobs(self.bot + distance * self.whim + step * self.merit)

        return moved(optimize.brentq(lambda step: self.value(moved(step)) - target, -3, 3))

    def _sum(self, table: np.ndarray) -> np.ndarray:
        return table.reshape(TOPICS, -1) @ self.tokens.reshape(len(self.tokens), -1).T


class Log(NamedTuple):
    groups: np.ndarray  # [N]
    cells: np.ndarray  # [bots, N], indexes into a flattened [topic, reply]
    ratings: np.ndarray  # [bots, N]


def simulate(
    world: World, bots: Sequence[np.ndarray], size: int, logs: int, rng: np.random.Generator
) -> Iterator[Log]:
    """Logs in which every bot answers the same `size` prompts."""
    groups = np.repeat(np.arange(size), np.resize([1, 2, 3, 4], size))[:size]
    ladders = [np.exp(logprobs).cumsum() for logprobs in bots]  # Each topic climbs by 1.
    for _ in range(logs):
        topics = rng.integers(TOPICS, size=size)[groups]
        cells = np.stack([np.searchsorted(steps, topics + rng.random(size)) for steps in ladders])
        chance = world.chance.ravel()[cells]
        mood = rng.uniform(-1, 1, size=size)[groups] * np.minimum(chance, 1 - chance)
        yield Log(groups, cells, rng.binomial(world.top, chance + mood).astype(float))


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    gain: float
    distance: float = 0.3
    thumbs: bool = False  # Ratings of 0 or 1, about 1 in 14 of them 0.
    drift: float = 0.0  # Noise in each logged token's log-probability.
    temperature: float = 1.0  # The log was drawn at this temperature, and says 1.
    hidden: float = 0.0  # The share of the candidate's replies that q never writes, all rated 0.
    same: float = 0.0  # The share of pairs in which both bots give one reply, rated once.

    def world(self, seed: int) -> World:
        return World(seed, top=1, lenience=3) if self.thumbs else World(seed)


EVALUATE = (
    Setting("near", 0.0, 0.1),
    Setting("middle", 0.0),
    Setting("far", 0.0, 1.0),
    Setting("very far", 0.0, 2.5),
    Setting("rare thumbs down", 0.0, thumbs=True),
    Setting("0.01 a token of drift", 0.0, 0.1, drift=0.01),
    Setting("drawn at 0.6, logged at 1", 0.0, temperature=0.6),
    Setting("10% unseen replies", 0.0, 0.1, hidden=0.1),
    Setting("middle", 0.02),
    Setting("middle", 0.05),
    Setting("middle", 0.1),
    Setting("far", 0.1, 1.0),
    Setting("far", 0.3, 1.0),
)
COMPARE = (
    Setting("different replies", 0.0),
    Setting("rare thumbs down", 0.0, thumbs=True),
    Setting("80% same replies", 0.0, same=0.8),
    Setting("different replies", 0.05),
    Setting("different replies", 0.1),
    Setting("different replies", 0.2),
)


def run_evaluate(setting: Setting, size: int, logs: int, seed: int) -> dict[str, float]:
    world, rng = setting.world(seed), np.random.default_rng([seed, size])
    old = world.logprobs(world.bot)
    # What the log can show of the candidate must be better, to make up for what it cannot.
    visible_gain = (world.value(old) + setting.gain) / (1 - setting.hidden) - world.value(old)
    new = world.candidate(visible_gain, setting.distance) + np.log1p(-setting.hidden)
    lengths = np.tile(world.tokens.sum(axis=(1, 2)), TOPICS)
    results = []
    q = world.logprobs(world.bot / setting.temperature)
    for groups, (cells,), (ratings,) in simulate(world, [q], size, logs, rng):
        logged = old.ravel()[cells] + rng.normal(0, setting.drift * np.sqrt(lengths[cells]))
        ratios = new.ravel()[cells] - logged, old.ravel()[cells] - logged
        results.append(estimate_difference(*ratios, ratings, groups))
    return {
        "kl": float(np.median([result.kl for result in results])),
        **_tally(results, truth=world.value(new) - world.value(old)),
        "refused": float(np.mean([bool(result.objections) for result in results])),
    }


def run_compare(setting: Setting, size: int, logs: int, seed: int) -> dict[str, float]:
    world, rng = setting.world(seed), np.random.default_rng([seed, size])
    bots = world.logprobs(world.bot), world.candidate(setting.gain, setting.distance)
    results = [
        paired_comparison(old, new + (old - new) * (rng.random(size) < setting.same), groups)
        for groups, _, (old, new) in simulate(world, bots, size, logs, rng)
    ]
    return _tally(results, truth=(1 - setting.same) * setting.gain)


def _tally(results: Sequence[Estimate | Comparison], truth: float) -> dict[str, float]:
    low, high = np.array([result.interval for result in results]).T
    return {
        "coverage": float(np.mean((low <= truth + 1e-9) & (truth - 1e-9 <= high))),
        "better": float(np.mean([result.verdict == "better" for result in results])),
    }


Figures = dict[str, float]


class Saved:
    """Figures that are kept as they come, so that a stopped run goes on where it was."""

    def __init__(self, path: str | None) -> None:
        self._path = pathlib.Path(path) if path else None
        is_there = self._path and self._path.exists()
        self._found = json.loads(self._path.read_text()) if self._path and is_there else {}

    def __call__(self, run: Callable[..., Figures], *arguments: object) -> Figures:
        if (key := f"{run.__name__}{arguments}") not in self._found:
            self._found[key] = run(*arguments)
            if self._path:
                files.write_json(files.as_path(self._path), self._found)
        return self._found[key]


def _print_table(title: str, rows: dict[tuple[str, float], list[Figures]]) -> None:
    names = list(dict.fromkeys(name for cells in rows.values() for name in cells[0]))
    lines = [["setting", "true gain", *names], ["---"] * (2 + len(names))]
    for (setting, gain), cells in rows.items():
        figures = [
            f"{cells[-1][name]:.2f}"
            if name == "kl"
            else " / ".join(f"{100 * cell[name]:.1f}" for cell in cells if name in cell)
            for name in names
        ]
        lines.append([setting, f"{gain:g}", *figures])
    print(f"\n{title}:\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")


def main(_: Sequence[str]) -> None:
    values = flags.FLAGS
    saved, draws = Saved(values.out), (values.logs, values.seed)
    for command, run, settings, sizes in (
        ("evaluate", run_evaluate, EVALUATE, (200, 1000, 3000)),
        ("compare", run_compare, COMPARE, (50, 200, 1000)),
    ):
        if command in values.parts:
            rows = {(x.name, x.gain): [saved(run, x, n, *draws) for n in sizes] for x in settings}
            _print_table(f"{command}, in percent, at sizes {' / '.join(map(str, sizes))}", rows)
    if "raters" in values.parts:
        cases = itertools.product((*LENIENT, *REVERSED), (0.0, 0.4))
        rows = {(x.name, gain): [saved(run_panel, x, gain, *draws)] for x, gain in cases}
        _print_table("compare on panels of raters, in percent", rows)


if __name__ == "__main__":
    flags.DEFINE_integer("logs", 500, "Simulated logs for each figure.", lower_bound=1)
    flags.DEFINE_integer("seed", 0, "Chooses the task and the logs.", lower_bound=0)
    flags.DEFINE_list("parts", "evaluate,compare,raters", "Which tables to make.")
    flags.DEFINE_string("out", None, "A JSON file that keeps the figures, and resumes a run.")
    app.run(main)
