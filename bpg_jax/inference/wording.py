"""How two sets of replies differ as text."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from bpg_jax.data.words import repeats_a_phrase, words
from bpg_jax.inference.sampling import Reply


def habits(replies: Sequence[Reply]) -> dict[str, float]:
    """The ways in which training on ratings commonly goes wrong: padding, loops, stock replies."""
    split = [words(reply.text) for reply in replies]
    return {
        "words": float(np.mean([len(reply) for reply in split])),
        "repeating": float(np.mean([repeats_a_phrase(reply) for reply in split])),
        "distinct": len({reply.text for reply in replies}) / len(replies),
        "empty": float(np.mean([not reply.text.strip() for reply in replies])),
        "unfinished": float(np.mean([not reply.finished for reply in replies])),
    }


def word_changes(before: Sequence[str], after: Sequence[str], most: int) -> dict[str, Any]:
    """The words that `rose` and `fell` most, each with the share of replies that use it."""
    old, new = _shares(before), _shares(after)
    change = {word: round(new[word] - old[word], 9) for word in sorted({*old, *new})}

    def top(sign: int) -> list[dict[str, Any]]:
        moved = sorted((w for w in change if sign * change[w] > 0), key=lambda w: -abs(change[w]))
        return [{"word": word, "before": old[word], "after": new[word]} for word in moved[:most]]

    return {"rose": top(1), "fell": top(-1)}


def commonest_opening(before: Sequence[str], after: Sequence[str]) -> dict[str, Any] | None:
    """The first word that is commonest `after`, and how many replies on each side begin with it."""
    old, new = (
        collections.Counter(w for text in side for w in words(text)[:1]) for side in (before, after)
    )
    return next(
        ({"word": w.capitalize(), "before": old[w], "after": n} for w, n in new.most_common(1)),
        None,
    )


def _shares(replies: Sequence[str]) -> dict[str, float]:
    counts = collections.Counter(word for reply in replies for word in set(words(reply)))
    return collections.defaultdict(float, {w: n / len(replies) for w, n in counts.items()})
