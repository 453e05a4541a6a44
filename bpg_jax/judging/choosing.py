"""Which replies are most worth rating next."""

import numpy as np
from scipy import sparse, special

from bpg_jax.judging.description import Description
from bpg_jax.judging.judge import Judge

_LEAST_INTEREST = 0.1  # Even in a reply that looks bad, since the judge may be wrong.


def most_worth_rating(
    judge: Judge, replies: Description, groups: np.ndarray, count: int
) -> list[int]:
    """The rows whose ratings would teach the judge most, best first.

    Training follows the differences between replies to one prompt, which share a number in
    `groups`, and it ends among the better ones. So each pick is the reply whose rating would most
    shrink the doubt about those differences, each weighted by the chance that its reply beats the
    rest. How much a rating shrinks a doubt does not depend on its value, so the picks allow for one
    another, and are not near copies. A reply that is alone in its group is set against all others.

    Time and memory grow as the square of the number of replies: give it a few thousand at most.
    """
    doubt = judge.covariance(replies, sparse.eye_array(replies.size, format="csr"))
    same = groups[:, None] == groups
    same[same.sum(axis=1) == 1] = True
    contrasts = np.eye(replies.size) - same / same.sum(axis=1, keepdims=True)
    moves = contrasts @ doubt  # The covariance of each difference with each reply's worth.
    leads = contrasts @ judge.worth(replies) / judge.scale.deviation
    errors = np.sqrt((moves * contrasts).sum(axis=1).clip(1e-12))
    moves *= np.sqrt(np.maximum(special.ndtr(leads / errors), _LEAST_INTEREST))[:, None]
    picks: list[int] = []
    for _ in range(min(count, replies.size)):
        spreads = doubt.diagonal() + judge.noise
        lessons = np.einsum("ij,ij->j", moves, moves) / spreads
        lessons[picks] = -1
        picks.append(pick := int(lessons.argmax()))
        gains = doubt[pick] / spreads[pick]
        moves -= np.outer(moves[:, pick], gains)
        doubt -= np.outer(doubt[pick], gains)
    return picks
