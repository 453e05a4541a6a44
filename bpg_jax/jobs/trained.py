"""What a run of `train` did: as fields for programs, and in words for people."""

import dataclasses
from typing import Any

import numpy as np

from bpg_jax import files
from bpg_jax.data.notes import counted
from bpg_jax.data.ratings import on_main_scale
from bpg_jax.data.table import table_of
from bpg_jax.judging.summary import JudgeSummary
from bpg_jax.training.on_log import OnLog
from bpg_jax.training.pipeline import Material, Outcome
from bpg_jax.training.practice import Practice
from bpg_jax.training.recipe import Recipe

_SOURCES = {
    "logged": "logged log-probs",
    "behaviour_model": "the behaviour model",
    "starting_model": "the starting model",
}
_STOPS = {
    "rounds": "at its limit (--rounds)",
    "minutes": "when its time was up (--minutes)",
    "no gain": "when going further brought no gain",
}
_UNCHANGED = "so the result is the starting model, unchanged."


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    """The steps of RL."""

    rounds: int  # The steps that were run. `rounds=` this makes the same run on any machine.
    kept_round: int  # 0 if none was kept.
    stopped_by: str  # "rounds", "minutes" or "no gain"
    # For the step kept: the gain of greedy replies to held-back prompts, on the ratings' own
    # scale, and the distance in nats a reply from the bot that began RL.
    expected_gain: float | None
    expected_error: float | None
    distance: float | None

    def in_words(self, *, by_judge: bool) -> str:
        why = _STOPS.get(self.stopped_by, "at a safeguard")
        stopped = f"Training stopped after step {self.rounds}, {why}."
        if not self.kept_round:
            return f"{stopped} No step was fit to keep, {_UNCHANGED}"
        gain = f"{self.expected_gain:.2g} higher, give or take {self.expected_error:.1g}"
        finding = (
            f"The judge expects its likeliest replies to be rated {gain}. That is a forecast, not "
            "a verdict: for one, run a blind test with `bpg collect`."
            if by_judge
            else f"On held-back prompts, your function rates its likeliest replies {gain}. Those "
            "prompts chose the step, so for a verdict use fresh ones, and `compare`."
        )
        return f"{stopped} Step {self.kept_round} was kept.\n{finding}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trained:
    out: str
    improved: bool | None  # Whether held-out evidence favoured a change; None if none was held out.
    verdict: str = "inconclusive"  # Always. Only a test on fresh ratings gives another.
    method: str
    replies: int
    ratings: int
    mean_rating: float | None
    behaviour: dict[str, int]  # With no judge: how many replies took q from each source.
    selected_epoch: int  # The check whose weights were kept. 0 is the starting model.
    held_out_gain: float | None  # A score for choosing, not an estimate of the gain.
    held_out_z: float | None
    passed_over: list[int]  # The checks at which greedy replies broke down.
    alarms: list[str]  # How this model's greedy replies broke down. Only an unchecked run has any.
    learned_from: list[str]  # "log" for the rated replies alone, "rehearsal" for RL, or neither.
    judge: JudgeSummary | None
    rehearsal: Rehearsal | None

    @classmethod
    def from_json(cls, out: files.PathLike, result: dict[str, Any]) -> "Trained":
        """Any release's result. The first lacks the last three fields."""
        judge, rehearsal = result.get("judge"), result.get("rehearsal")
        if judge and (private := files.as_path(out) / files.PRIVATE / "judge.json").exists():
            judge = files.read_json(private)
        parts = {
            "out": str(out),
            "verdict": "inconclusive",
            "learned_from": result.get("learned_from", ["log"] * bool(result["selected_epoch"])),
            "judge": judge and JudgeSummary(**judge),
            "rehearsal": rehearsal and Rehearsal(**rehearsal),
        }
        return cls(**{x.name: (result | parts)[x.name] for x in dataclasses.fields(cls)})

    def __str__(self) -> str:
        lines = []
        if self.ratings:
            lines.append(
                f"Read {counted(self.ratings, 'rating')} of {counted(self.replies, 'reply')}."
            )
        if self.behaviour:
            sources = ", ".join(f"{_SOURCES[name]} for {n:,}" for name, n in self.behaviour.items())
            lines[-1] += f" Their probabilities came from {sources}."
        if self.judge:
            lines.append(self.judge.fit_in_words())
        if self.rehearsal and self.learned_from != ["log"]:
            lines.append(self.rehearsal.in_words(by_judge=self.judge is not None))
        else:
            lines.append(self._finding_on_the_log())
        if self.passed_over:
            lines.append(
                f"At {counted(len(self.passed_over), 'check')}, greedy replies ran on, repeated "
                "themselves or were empty, so those weights were passed over."
            )
        if self.alarms:
            lines.append(f"But {' '.join(self.alarms)} Do not ship it without a blind test.")
        return "\n".join([*lines, f"The model is in {self.out}."])

    def _finding_on_the_log(self) -> str:
        if self.improved is None:
            return "Nothing was held out, so nothing shows that this model is better."
        if self.improved:
            return (
                f"Kept epoch {self.selected_epoch}. On held-out ratings it prefers the better "
                f"replies ({self.held_out_z:.1f} standard errors from chance)."
            )
        if self.passed_over:
            return f"No epoch was fit to keep, {_UNCHANGED}"
        return (
            f"Nothing was learned that held up on held-out ratings, {_UNCHANGED} More ratings, or "
            "less noisy ones, may help."
        )


def result_of(outcome: Outcome, material: Material, recipe: Recipe) -> dict[str, Any]:
    """The fields of `Trained`, as `run.json` stores them: with no word of the users'."""
    course, state, judge = outcome.course, outcome.state, outcome.judge
    checks, best = (state.checks, state.best or {}) if state else ([], {})
    table = table_of([] if material.function else material.logged.records)
    ratings = on_main_scale(table) if len(table.values) else np.zeros(0)
    shown = best or max(checks, key=lambda row: row.get("held_out_z", 0), default={})
    result: dict[str, Any] = {
        "improved": bool(best) if recipe.folds > 1 else None,
        "verdict": "inconclusive",
        "method": recipe.method,
        "replies": len(material.logged),
        "ratings": len(table.values),
        "mean_rating": float(np.nanmean(ratings)) if np.isfinite(ratings).any() else None,
        "behaviour": course.behaviour if isinstance(course, OnLog) else {},
        "selected_epoch": checks.index(best) + 1 if best else 0,
        "held_out_gain": judge.summary.correlation if judge else shown.get("held_out_gain"),
        "held_out_z": judge.summary.z if judge else shown.get("held_out_z"),
        "passed_over": [number for number, row in enumerate(checks, 1) if row.get("broke_down")],
        "alarms": course.vetting.alarms(outcome.replies) if course else [],
        "learned_from": ["log" if recipe.on_log else "rehearsal"] * bool(best),
        "judge": judge and dataclasses.asdict(judge.summary) | {"rewarded": {}, "punished": {}},
        "rehearsal": None,
    }
    if state and isinstance(course, Practice):
        figures = (best.get(name) for name in ("gain", "gain_error", "distance"))
        steps = Rehearsal(state.step, int(best.get("step", 0)), state.stopped_by, *figures)
        result["rehearsal"] = dataclasses.asdict(steps)
    return result
