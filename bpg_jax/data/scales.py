"""The scales that ratings are given on."""

import functools
import itertools
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

_END = r"([+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?)"
_RANGE = re.compile(rf"(?:from )?{_END} ?(?:to|-|–|\.\.|:) ?{_END}")
_ENOUGH_TO_SHOW_A_RANGE = 2  # Distinct ratings.


def scale_name(given: Any) -> str | None:
    """ "1 to 5" for "1-5", "1..5" or [1, 5]. Any other name stays as it is."""
    if isinstance(given, (list, tuple)):
        given = " to ".join(map(str, given))
    return None if given is None else _name(str(given))


@functools.lru_cache(maxsize=1024)
def _name(text: str) -> str | None:
    ends = bounds(text := " ".join(text.split()))
    return f"{ends[0]:.15g} to {ends[1]:.15g}" if ends else text or None


@functools.lru_cache(maxsize=1024)
def bounds(scale: str | None) -> tuple[float, float] | None:
    """The worst and the best rating, if the scale's name gives them."""
    if not (match := _RANGE.fullmatch((scale or "").lower())):
        return None
    worst, best = map(float, match.groups())
    return (worst, best) if worst < best else None


def clash(ratings: Mapping[str, Collection[float]]) -> str | None:
    """Why files that state no scale cannot be taken to share one, or None if they can.

    `ratings` has each file's distinct ratings. A better bot's file may lack the lowest ratings and
    a worse bot's the highest, so ranges that merely differ are no sign. These are: thumbs beside
    stars, five stars beside marks out of ten, and one top five times another.
    """
    ends = {name: (min(x), max(x)) for name, x in ratings.items() if x}
    spans = {x: name for name, x in ends.items() if len(ratings[name]) >= _ENOUGH_TO_SHOW_A_RANGE}
    thumbs = {ends[name] for name, x in ratings.items() if set(x) in ({0, 1}, {-1, 1})}
    for short, long in itertools.permutations(spans, 2):
        is_thumbs = short in thumbs and long[1] > 2
        is_other_thumbs = {short, long} <= thumbs
        is_longer = long[1] >= 5 * short[1] > 0 or (short[1] == 5 and long[1] >= 8)
        if is_thumbs or is_other_thumbs or is_longer:
            one, other = spans[short], spans[long]
            return (
                f"The ratings run from {short[0]:g} to {short[1]:g} in {one}, and from {long[0]:g} "
                f"to {long[1]:g} in {other}, so they may be on different scales. Give each file's "
                f"with --rating_scale='{one}={short[0]:g} to {short[1]:g},{other}={long[0]:g} to "
                f"{long[1]:g}', or the one that they share with --rating_scale='WORST to BEST'."
            )
    return None


def unit_of(values: np.ndarray) -> float:
    """What to divide ratings by, so that their squares neither vanish nor overflow."""
    return float(np.abs(values).max(initial=0)) or 1.0


def deviation(values: np.ndarray) -> float:
    """The standard deviation, in any unit. Rounding errors count as none."""
    unit = unit_of(values)
    spread = float((values / unit).std())
    return spread * unit if spread > 1e-12 else 0.0
