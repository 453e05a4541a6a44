"""Which question each rater has in front of them, and which a helper may take."""

import time
from collections.abc import Iterator

from bpg_jax.rating.collecting.round import Round
from bpg_jax.rating.collecting.wave import Question, Wave

_HELD = 300  # Seconds for which a prompt that a rater was shown is kept from helpers.


class Desk:
    """Hold the round's lock to use it."""

    def __init__(self, current: Round) -> None:
        self._round = current
        self._showing: dict[str, str] = {}
        self._seen = {
            rater: max(given.time for given in own.values())
            for rater, own in current.by_rater.items()
            if own
        }

    def show(self, rater: str, *, is_helping: bool) -> Question | None:
        """The rater's next question or, if they have none and will help, one of another's."""
        if is_helping and not self._next(rater):
            self._take(rater)
        if question := self._next(rater):
            self._showing[rater], self._seen[rater] = question.key, time.time()
        return question

    def return_to(self, rater: str, key: str) -> None:
        self._showing[rater] = key

    def waiting(self, rater: str) -> int:
        return sum(len(wave.queues[rater]) for wave in self._round.waves)

    def to_help_with(self, rater: str) -> int:
        return len({question.key for _, question, _ in self._free(rater)})

    def _next(self, rater: str) -> Question | None:
        """The one on their screen stays there, whatever else is passed to them meanwhile."""
        waves, showing = [x for x in self._round.waves if x.queues[rater]], self._showing.get(rater)
        for wave in waves:
            if showing in wave.queues[rater]:
                return wave.questions[showing]
        asked = (waves[0].questions[key] for key in waves[0].queues[rater]) if waves else ()
        return min(asked, key=lambda question: question.place, default=None)

    def _take(self, rater: str) -> None:
        """All that one rater has left of a prompt, from the end that they would reach last."""
        if not (free := list(self._free(rater))):
            return
        wave, last, giver = max(free, key=lambda x: (-x[0].number, x[1].place))
        keys = [x.key for w, x, g in free if (w, x.place[0], g) == (wave, last.place[0], giver)]
        self._round.record("help", rater=rater, giver=giver, wave=wave.number, keys=keys)

    def _free(self, helper: str) -> Iterator[tuple[Wave, Question, str]]:
        """Questions that are due from another rater, who is not working on that prompt."""
        if helper in self._round.set_aside:
            return
        recent = [rater for rater, then in self._seen.items() if time.time() < then + _HELD]
        held = {rater: self._next(rater) for rater in recent}
        for wave in self._round.waves:
            for key, raters in wave.due.items():
                question = wave.questions[key]
                for rater in () if helper in raters or helper in wave.answers[key] else raters:
                    if not (own := held.get(rater)) or own.prompt is not question.prompt:
                        yield wave, question, rater
