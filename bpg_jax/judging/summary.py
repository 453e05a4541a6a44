"""How well a judge foretells held-out ratings, and what it finds that raters reward."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bpg_jax.data.audit import agreement
from bpg_jax.data.ratings import tamed
from bpg_jax.data.records import Record
from bpg_jax.data.table import RATING, Table
from bpg_jax.judging.description import Description
from bpg_jax.judging.observations import Observations, RatingScale
from bpg_jax.judging.recipe import JudgeRecipe
from bpg_jax.judging.tastes import Evidence, standard, trait_effects, word_effects

_SHOWN = 8  # Words.
_REGULAR = 8  # Ratings, from which a rater is tested against their own mean.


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
    """One criterion's feedback, and each reply's worth as foretold from other conversations."""

    observed: Observations
    held_out: np.ndarray
    table: Table


def summarise(
    records: Sequence[Record],
    replies: Description,
    conversations: np.ndarray,
    tests: Sequence[Tested],
    shares: np.ndarray,
    scale: RatingScale,
    recipe: JudgeRecipe,
) -> JudgeSummary:
    """Each criterion counts by its share. The figures for one rating are of the weightiest."""
    parts = [
        share
        * _within_raters(x.observed, np.c_[x.observed.weights @ x.held_out, x.observed.targets])
        for share, x in zip(shares, tests, strict=True)
    ]
    foretold, actual = np.concatenate(parts).T
    clusters = np.concatenate([conversations[x.observed.replies] for x in tests])
    correlation, z = skill(foretold, actual, clusters)
    words, traits, trusted = {}, {}, z >= recipe.evidence
    if trusted:
        weights = sparse.csr_array(sparse.vstack([x.observed.weights for x in tests]))
        worth = shares @ [x.held_out for x in tests]
        evidence = Evidence(worth, scale.deviation, weights, actual)
        words, traits = word_effects(records, evidence), trait_effects(replies, evidence)
    ranked = sorted(words.items(), key=lambda item: -abs(item[1]))

    _, held_out, table = tests[np.abs(shares).argmax()]
    singles = table.only((table.measures == table.main) & (table.kinds == RATING))
    single_correlation = correlation
    if len(singles):
        single_correlation = standard(held_out[singles.replies]) @ standard(tamed(singles))
        single_correlation /= len(singles)
    return JudgeSummary(
        correlation=correlation,
        z=z,
        trusted=trusted,
        information=float(-len(actual) / 2 * np.log1p(-(np.clip(correlation, 0, 0.99) ** 2))),
        single_correlation=float(single_correlation),
        agreement=agreement(table).correlation,
        rewarded=dict([item for item in ranked if item[1] > 0][:_SHOWN]),
        punished=dict([item for item in ranked if item[1] < 0][:_SHOWN]),
        traits=traits,
    )


def skill(
    foretold: np.ndarray, actual: np.ndarray, conversations: np.ndarray
) -> tuple[float, float]:
    """The correlation, and that in standard errors clustered by conversation."""
    terms = standard(foretold) * standard(actual)
    # Each fold both teaches the others and tests them, which doubles the variance on noise. The
    # terms are not centred, so that a handful of conversations can never be convincing.
    error = np.sqrt(2) * np.linalg.norm(np.bincount(conversations, terms)) / len(terms)
    return float(terms.mean()), float(terms.mean() / error) if error else 0.0


def _within_raters(observed: Observations, columns: np.ndarray) -> np.ndarray:
    """Less each measure's and regular rater's mean: knowing who rated a reply is no skill."""
    own = observed.measures[:, None] == np.flatnonzero(~observed.is_contrast)
    regulars = observed.raters[:, np.flatnonzero(observed.raters.sum(axis=0) >= _REGULAR)]
    design = sparse.hstack([sparse.csr_array(own, dtype=float), regulars])
    means = np.linalg.lstsq((design.T @ design).toarray(), design.T @ columns)[0]
    return (columns - design @ means).round(9)
