"""How a run of `improve` stands: for the organiser's page, and as its result."""

import dataclasses
from typing import Any

from bpg_jax.data.notes import counted
from bpg_jax.evaluation.statistics.comparing import Compared
from bpg_jax.jobs.waves.folder import Learned, State

RIVALS = {
    "start": "the starting model",
    "prompted": "the starting model with the rubric and examples in its prompt",
}
_STOPS = {
    "no gain": " It stopped early, since two waves in a row brought no gain.",
    "closed": " The organiser closed the ratings.",
    "nothing new": " It stopped early, since the bot wrote nothing that had not been rated.",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Improved:
    out: str
    verdict: str | None  # As in `compare`. None with `test_ratings=0`.
    against: str  # "start" or "prompted"
    comparison: Compared | None  # None if there was no blind test.
    improved: bool  # Whether the model differs from the start. Only `verdict` says it is better.
    ratings: int  # Asked for and learned from,
    test_ratings: int  # and asked for in the blind test.
    waves: list[Learned]
    stopped_by: str  # "ratings", "no gain", "closed" or "nothing new"
    minutes: float  # Of computing. Waiting for raters is not counted.

    def outcome(self) -> list[str]:
        if self.comparison:
            rival = f"In the blind test, the baseline was {RIVALS[self.against]}."
            return [rival, *str(self.comparison).splitlines()]
        if not self.improved:
            return ["Nothing was learned, so this is the starting model, and it was not tested."]
        return ["There was no blind test, so nothing shows that this model is better."]

    def __str__(self) -> str:
        lines = [
            f"Took {counted(self.ratings, 'rating')} in {counted(len(self.waves), 'wave')}, and "
            f"{self.minutes:.1f} minutes of computing.{_STOPS.get(self.stopped_by, '')}",
            *([] if self.comparison else filter(None, [forecast(self.waves)])),
            *self.outcome(),
            f"More ratings? {advice(self.waves)}",
            f"The model is in {self.out}. For an account, open {self.out}/private/progress.html.",
        ]
        return "\n".join(lines)


def forecast(waves: list[Learned]) -> str | None:
    if not waves or (last := waves[-1]).gain is None:
        return None
    return (
        f"The judge expects the bot's likeliest replies to be rated {last.gain:+.2g} against the "
        f"start's, give or take {last.error:.1g}. That is a forecast, not a verdict."
    )


def has_stalled(waves: list[Learned]) -> bool:
    """Twice running, the judge knew what raters want and training, given time, could not use it."""
    return [x.has_pattern and x.had_time and not x.improved for x in waves[-2:]] == [True, True]


def advice(waves: list[Learned]) -> str:
    """Whether more ratings are worth buying."""
    if not waves:
        return "It is too early to say."
    if not (last := waves[-1]).has_pattern:
        return (
            f"The first {sum(wave.ratings for wave in waves):,} show no pattern. Noisy raters can "
            "need 100 to 300; past that, make the rubric clearer before you buy more."
        )
    if last.improved:
        earlier = next((x for x in reversed(waves[:-1]) if x.gain is not None), None)
        if earlier and (last.gain or 0) - (earlier.gain or 0) < (earlier.error or 0):
            return "Doubtful: the last wave added less to the forecast than its doubt."
        return "Probably worth it: the last wave still made the bot better, by the judge's account."
    if not last.had_time:
        return "Not yet: training ran out of time on the last wave, so raise --minutes first."
    if has_stalled(waves):
        return "Not worth it: two waves brought no gain. Examples or a teacher may do more."
    return "Doubtful: the last wave brought no gain."


def page_values(state: State, doing: str, budget: int, result: Improved | None) -> dict[str, Any]:
    """For progress.html.jinja. Until there is a result, nothing in it comes from the blind test."""
    waves = list(state.waves)
    return {
        "doing": doing,
        "outcome": result.outcome() if result else [],
        "waves": waves,
        "ratings": sum(wave.ratings for wave in waves),
        "budget": budget,
        "forecast": forecast(waves),
        "advice": advice(waves),
        "tastes": state.tastes,
        "examples": state.examples,
    }
