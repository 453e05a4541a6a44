"""How well a judge foretells held-out ratings, and what it finds that raters reward."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpg_jax.data.audit import agreement
from bpg_jax.data.ratings import SINGLE, single_ratings, winsorised
from bpg_jax.data.records import Record
from bpg_jax.data.words import words
from bpg_jax.judging.description import MEASUREMENTS, Description
from bpg_jax.judging.recipe import JudgeRecipe

_TRAITS = {
    "length": "being longer",
    "finished": "being finished",
    "mean log-prob": "being what the model would say",
    "repeated pairs": "repeating itself",
    "covers the turn": "taking up the last turn's words",
}
_SHOWN, _COMMON_WORDS, _FEWEST_USES, _MOST_REPLIES = 8, 400, 10, 10_000
_CLEAR = 3.0  # Standard errors.


@dataclasses.dataclass(frozen=True, kw_only=True)
class JudgeSummary:
    """Every figure is from conversations that the judge had not seen."""

    correlation: float  # With each reply's mean rating.
    z: float  # That correlation, in standard errors.
    trusted: bool  # Whether that is clearly more than chance.
    information: float  # The nats that it has shown it knows: -n/2 log(1 - correlation²).
    single_correlation: float  # With one rating,
    agreement: float | None  # and that of another rater with it, where replies have several.
    # The change in the foretold rating that goes with each. Empty unless the judge is trusted.
    rewarded: dict[str, float]  # Words.
    punished: dict[str, float]
    traits: dict[str, float]  # Between replies that have more and less of it than the mean.

    def fit_in_words(self) -> str:
        if not self.trusted:
            return (
                "The judge, a small model of your raters, foretells held-out ratings no better "
                f"than chance could (correlation {self.correlation:.2f})."
            )
        text = (
            "The judge, a small model of your raters, foretells a held-out rating with correlation "
            f"{self.single_correlation:.2f} ({self.z:.1f} standard errors from chance)."
        )
        if self.agreement is None:
            return text
        return f"{text} A second rater manages {self.agreement:.2f}."

    def tastes_in_words(self) -> list[str]:
        def listed(effects: dict[str, float]) -> str:
            return ", ".join(f"{name} ({effect:+.2g})" for name, effect in effects.items())

        groups = {
            "Raters reward": {name: x for name, x in self.traits.items() if x > 0},
            "Raters punish": {name: x for name, x in self.traits.items() if x < 0},
            "Words that go with higher ratings": self.rewarded,
            "Words that go with lower ratings": self.punished,
        }
        return [f"{label}: {listed(effects)}." for label, effects in groups.items() if effects]


class Tested(NamedTuple):
    """For each observation, as foretold from other conversations."""

    foretold: np.ndarray
    actual: np.ndarray
    conversations: np.ndarray


def summarise(
    records: Sequence[Record],
    replies: Description,
    means: np.ndarray,
    held_out: np.ndarray,
    tested: Tested,
    recipe: JudgeRecipe,
) -> JudgeSummary:
    correlation, z = skill(*tested)
    singles, trusted = single_ratings(enumerate(records)), z >= recipe.evidence
    plain, single_correlation = singles.only(singles.kinds == SINGLE), correlation
    if len(plain.values):
        single_correlation = (
            _standard(held_out[plain.replies]) * _standard(winsorised(plain.values))
        ).mean()
    effects = _word_effects(records, held_out, means) if trusted else {}
    ranked = sorted(effects.items(), key=lambda item: -abs(item[1]))
    return JudgeSummary(
        correlation=correlation,
        z=z,
        trusted=trusted,
        information=float(
            -len(tested.actual) / 2 * np.log1p(-(np.clip(correlation, 0, 0.99) ** 2))
        ),
        single_correlation=float(single_correlation),
        agreement=agreement(singles).correlation,
        rewarded=dict([item for item in ranked if item[1] > 0][:_SHOWN]),
        punished=dict([item for item in ranked if item[1] < 0][:_SHOWN]),
        traits=_trait_effects(replies, held_out, means) if trusted else {},
    )


def skill(
    held_out: np.ndarray, means: np.ndarray, conversations: np.ndarray
) -> tuple[float, float]:
    """The correlation, and that in standard errors clustered by conversation."""
    terms = _standard(held_out) * _standard(means)
    # Each fold both teaches the others and tests them, which doubles the variance on noise. The
    # terms are not centred, so that a handful of conversations can never be convincing.
    error = np.sqrt(2) * np.linalg.norm(np.bincount(conversations, terms)) / len(terms)
    return float(terms.mean()), float(terms.mean() / error) if error else 0.0


def _word_effects(
    records: Sequence[Record], held_out: np.ndarray, means: np.ndarray
) -> dict[str, float]:
    """A ridge regression on common words, so that a word gets no credit for its neighbours."""
    rows = np.arange(len(records))[:: -(-len(records) // _MOST_REPLIES)]
    used = [set(words(records[row].completion or "")) for row in rows]
    counts = collections.Counter(word for reply in used for word in sorted(reply))
    common = [word for word, n in counts.most_common(_COMMON_WORDS) if n >= _FEWEST_USES]
    uses = np.array([[word in reply for word in common] for reply in used], float)
    centred = uses - uses.mean(axis=0)
    gram = centred.T @ centred + _FEWEST_USES * np.eye(len(common))
    effects = np.linalg.solve(gram, centred.T @ held_out[rows])
    return {
        word: float(effect)
        for word, effect, column in zip(common, effects, uses.T, strict=True)
        if _is_borne_out(effect, column, means[rows])
    }


def _trait_effects(
    replies: Description, held_out: np.ndarray, means: np.ndarray
) -> dict[str, float]:
    effects = {}
    for name, label in _TRAITS.items():
        values = replies.measurements[:, MEASUREMENTS.index(name)]
        if (more := values > values.mean()).any() and not more.all():
            effect = float(held_out[more].mean() - held_out[~more].mean())
            if _is_borne_out(effect, more.astype(float), means):
                effects[label] = effect
    return effects


def _is_borne_out(effect: float, having: np.ndarray, means: np.ndarray) -> bool:
    """Whether the ratings themselves clearly lean the same way."""
    lean = (_standard(having) * _standard(means)).mean() * np.sqrt(len(means))
    return bool(lean * np.sign(effect) >= _CLEAR)


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)
