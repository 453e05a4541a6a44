"""How often `compare` is right about two bots when its simulated raters differ or go wrong.

This uses only the public interface, so that it can measure any release.

A reply's worth is its prompt's ease plus its own merit, on a scale of 0 to 2. A rater adds their
leniency and some noise, and rounds. The replies' words say nothing of their worth.
"""

import dataclasses
from typing import Any, Literal

import numpy as np

import bpg_jax

Rows = list[dict[str, Any]]
Dealing = Literal["all", "by prompt", "at random", "by bot", "mostly by bot"]
_STRETCH = 1.213  # Makes up for what rounding and the ends of the scale take off a gain of 0.4.


@dataclasses.dataclass(frozen=True)
class Panel:
    name: str
    dealing: Dealing
    raters: int = 3
    overlap: float = 0.0  # The share of the prompts whose replies get a second rater.
    leniency: float = 0.0  # The standard deviation between raters.
    careless: float = 0.0  # The share of answers given at random.
    reverses: bool = False  # The first rater has the scale backwards.
    styled: bool = False  # Each bot has a word of its own, and its replies have no others.
    prompts: int = 60


def _reversed(name: str, dealing: Dealing, overlap: float = 0.0, *, styled: bool = False) -> Panel:
    return Panel(name, dealing, overlap=overlap, careless=0.25, reverses=True, styled=styled)


LENIENT = (
    Panel("3 raters, both replies to one", "by prompt", leniency=0.4),
    Panel("3 raters, half the prompts to two", "by prompt", overlap=0.5, leniency=0.4),
    Panel(
        "the same, a fifth to two, careless", "by prompt", overlap=0.2, leniency=0.4, careless=0.25
    ),
    Panel("3 raters, each reply at random", "at random", leniency=0.4),
    Panel("20 raters, each reply at random", "at random", raters=20, leniency=0.4),
    Panel("200 raters, each reply at random", "at random", raters=200, leniency=0.4),
    Panel("one rater for each bot", "by bot", raters=2, leniency=0.4),
    Panel("three raters for each bot", "by bot", raters=6, leniency=0.4),
    Panel("one for each bot, but for a fifth", "mostly by bot", raters=2, leniency=0.4),
)
REVERSED = (
    _reversed("all rate every reply", "all"),
    _reversed("half the prompts to two", "by prompt", 0.5),
    _reversed("a fifth of the prompts to two", "by prompt", 0.2),
    _reversed("no reply shared", "by prompt"),
    _reversed("no reply shared, bots worded apart", "by prompt", styled=True),
)


def rated_replies(panel: Panel, gain: float, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """The baseline's and the candidate's. `gain` is in an average rater's careful rating."""
    leniency = rng.normal(0, panel.leniency, panel.raters)
    sides: tuple[Rows, Rows] = [], []
    for prompt in range(panel.prompts):
        ease = rng.normal(1, 0.4)
        for bot, side in enumerate(sides):
            worth = ease + rng.normal((bot - 0.5) * gain * _STRETCH, 0.6)
            reply = " ".join(f"w{word}" for word in rng.integers(200, size=8))
            reply = f"style{bot}" if panel.styled else reply
            for rater in _raters(panel, prompt, bot, rng):
                rating = np.clip(np.round(worth + leniency[rater] + rng.normal(0, 0.3)), 0, 2)
                rating = rng.integers(3) if rng.random() < panel.careless else rating
                rating = 2 - rating if panel.reverses and rater == 0 else rating
                said = {"rating": int(rating), "rater": f"rater {rater}"}
                side.append({"prompt": f"prompt {prompt}", "completion": reply, **said})
    return sides


def _raters(panel: Panel, prompt: int, bot: int, rng: np.random.Generator) -> list[int]:
    if panel.dealing == "all":
        return list(range(panel.raters))
    if panel.dealing == "at random":
        return [int(rng.integers(panel.raters))]
    if panel.dealing == "by prompt":  # In turn, as `collect` deals them.
        lap, first = divmod(prompt, panel.raters)
        second = (first + 1 + lap % (panel.raters - 1)) % panel.raters
        return [first, second] if prompt < panel.overlap * panel.prompts else [first]
    team = bot ^ (panel.dealing == "mostly by bot" and rng.random() < 0.2)
    return [2 * int(rng.integers(panel.raters // 2)) + team]


def run_panel(panel: Panel, gain: float, tests: int, seed: int) -> dict[str, float]:
    """The share of each verdict and, with a reversed rater, how the others would do alone."""
    found = []
    for test in range(tests):
        sides = rated_replies(panel, gain, np.random.default_rng([seed, test]))
        verdict = bpg_jax.compare(*sides).verdict
        shares = {"better": verdict == "better", "worse": verdict == "worse"}
        if panel.reverses and gain:
            honest = ([row for row in side if row["rater"] != "rater 0"] for side in sides)
            shares["honest alone"] = bpg_jax.compare(*honest).verdict == "better"
        found.append(shares)
    return {name: float(np.mean([x[name] for x in found])) for name in found[0]}
