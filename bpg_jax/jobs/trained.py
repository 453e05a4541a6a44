"""What a run of `train` did: as fields for programs, and in words for people."""

import collections
import dataclasses
from typing import Any

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.notes import counted
from bpg_jax.data.ratings import single_ratings
from bpg_jax.judging.summary import JudgeSummary
from bpg_jax.training.pipeline import Outcome
from bpg_jax.training.recipe import Recipe

_SOURCES = {
    "logged": "logged log-probs",
    "behaviour_model": "the behaviour model",
    "starting_model": "the starting model",
}
_STOPS = {
    "rounds": "at its limit (--rounds)",
    "no gain": "when further rounds brought no clear gain",
    "distance": "when the bot had changed as much as the judge's skill warrants",
    "breakdown": "when its replies ran on, repeated themselves or grew alike",
}


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    rounds: int  # That were run.
    kept_round: int  # 0 if rehearsal changed nothing.
    stopped_by: str  # "rounds", "no gain", "distance" or "breakdown"
    # For the round kept: the judge's forecast for greedy replies against the start's, on the
    # ratings' own scale, and the distance from the start in nats a reply.
    expected_gain: float | None
    expected_error: float | None
    distance: float | None

    def __str__(self) -> str:
        stopped = f"It stopped after round {self.rounds}, {_STOPS[self.stopped_by]}."
        if not self.kept_round:
            return f"The bot rehearsed with the judge, and no round was fit to keep. {stopped}"
        return (
            f"The bot rehearsed with the judge, and round {self.kept_round} was kept. {stopped}\n"
            f"The judge expects its likeliest replies to be rated {self.expected_gain:.2g} "
            f"higher, give or take {self.expected_error:.1g}. That is a forecast, not a verdict: "
            "for one, run a blind round with `bpg collect`."
        )


@dataclasses.dataclass(frozen=True)
class Trained:
    out: str
    improved: bool | None  # Whether held-out evidence favoured a change; None if none was held out.
    verdict: str  # "better" if held-out ratings favour this very model, else "inconclusive".
    method: str
    replies: int
    ratings: int
    mean_rating: float
    behaviour: dict[str, int]  # How many replies took q from each source.
    selected_epoch: int  # 0 is the starting model. Rehearsal's epochs follow those on the log.
    sharpened_only: bool  # The logit scale was all that held up.
    held_out_gain: float | None  # A score for choosing among epochs, not an estimate of the gain.
    held_out_z: float | None
    passed_over: list[int]  # Epochs whose greedy replies broke down.
    alarms: list[str]  # How this model's greedy replies broke down. Only an unchecked run has any.
    learned_from: list[str]  # "log", "rehearsal", both or neither.
    judge: JudgeSummary | None
    rehearsal: Rehearsal | None

    @classmethod
    def from_json(cls, out: str, result: dict[str, Any]) -> "Trained":
        """Results from before there was a judge lack the last three fields."""
        judge, rehearsal = result.get("judge"), result.get("rehearsal")
        parts = {
            "learned_from": result.get("learned_from", ["log"] * bool(result["selected_epoch"])),
            "judge": judge and JudgeSummary(**judge),
            "rehearsal": rehearsal and Rehearsal(**rehearsal),
        }
        return cls(out=out, **result | parts)

    def __str__(self) -> str:
        sources = ", ".join(f"{_SOURCES[name]} for {n:,}" for name, n in self.behaviour.items())
        lines = [
            f"Read {counted(self.ratings, 'rating')} of {counted(self.replies, 'reply')}. Their "
            f"probabilities came from {sources}."
        ]
        if self.judge:
            lines.append(self.judge.fit_in_words())
        if self.learned_from == ["log", "rehearsal"]:
            lines.append("The bot first learned from the rated replies, which held up.")
        if self.rehearsal:
            lines.append(str(self.rehearsal))
        if "rehearsal" not in self.learned_from:
            lines.append(self._finding_on_the_log())
        if self.passed_over:
            lines.append(
                f"Passed over epoch {', '.join(map(str, self.passed_over))}: greedy replies ran "
                "on, repeated themselves, were empty or grew alike."
            )
        if self.alarms:
            lines.append(f"But {' '.join(self.alarms)} Do not ship it without a blind round.")
        return "\n".join([*lines, f"The model is in {self.out}."])

    def _finding_on_the_log(self) -> str:
        if self.improved is None:
            return "Nothing was held out, so nothing shows that this model is better."
        if self.sharpened_only:
            return (
                f"Only sharpening held up on held-out ratings ({self.held_out_z:.1f} standard "
                "errors from chance). Expect better sampled replies, and the same greedy ones."
            )
        if self.improved:
            return (
                f"Kept epoch {self.selected_epoch}. On held-out ratings it prefers the better "
                f"replies ({self.held_out_z:.1f} standard errors from chance)."
            )
        if self.passed_over:
            return "No epoch was fit to keep, so the result is the starting model, unchanged."
        return (
            "Nothing was learned that held up on held-out ratings, so the result is the "
            "starting model, unchanged. More ratings, or less noisy ones, may help."
        )


def result_of(outcome: Outcome, rated: Examples, recipe: Recipe) -> dict[str, Any]:
    """The fields of `Trained`, as `run.json` stores them."""
    given = single_ratings(enumerate(rated.records))
    ratings = given.values[given.is_distinct]
    from_log, rehearsed, checked = outcome.from_log, outcome.rehearsed, recipe.folds > 1
    kept = rehearsed.kept if rehearsed else None
    epoch = int(kept["epoch"]) if kept else from_log.epoch
    gain, z = _held_out(outcome)
    return {
        "improved": epoch > 0 if checked else None,
        # No held-out rating has tested rehearsed weights: the judge learned from them all.
        "verdict": "better" if checked and outcome.learned_from == ["log"] else "inconclusive",
        "method": recipe.method,
        "replies": len(rated),
        "ratings": len(ratings),
        "mean_rating": float(np.mean(ratings)),
        "behaviour": dict(collections.Counter(outcome.sources)),
        "selected_epoch": epoch,
        "sharpened_only": from_log.sharpened_only and not kept,
        "held_out_gain": gain,
        "held_out_z": z,
        "passed_over": [row["epoch"] for row in outcome.history if row.get("broke_down")],
        "alarms": outcome.vetting.alarms(outcome.replies),
        "learned_from": outcome.learned_from,
        "judge": outcome.judge and dataclasses.asdict(outcome.judge.summary),
        "rehearsal": rehearsed
        and {
            "rounds": rehearsed.history[-1]["round"],
            "kept_round": kept["round"] if kept else 0,
            "stopped_by": rehearsed.stopped_by,
            "expected_gain": kept and kept["judge_gain"],
            "expected_error": kept and kept["judge_error"],
            "distance": kept and kept["distance"],
        },
    }


def _held_out(outcome: Outcome) -> tuple[float | None, float | None]:
    """The selection score on the log or, where that was not tried, the judge's correlation."""
    history, epoch = outcome.from_log.history, outcome.from_log.epoch
    if outcome.judge and (not history or outcome.learned_from == ["rehearsal"]):
        return outcome.judge.summary.correlation, outcome.judge.summary.z
    best = history[epoch - 1] if epoch else max(history, key=lambda row: row.get("held_out_z", 0))
    return best.get("held_out_gain"), best.get("held_out_z")
