"""A rival to rating at random: the replies about which a judge has most to learn."""

import numpy as np
from scipy import sparse

from bpg_jax.judging.description import Description
from bpg_jax.judging.judge import Judge


def most_worth_rating(
    judge: Judge, replies: Description, groups: np.ndarray, count: int
) -> list[int]:
    """The rows whose ratings would teach the judge most, best first.

    Training follows the differences between replies to one prompt, which share a number in
    `groups`. So each pick is the reply whose rating would most shrink the doubt about those
    differences in the other groups. Its own does not count: the bot will not write that reply
    again, and the oddest replies would win, which teach only about themselves. How much a rating
    shrinks a doubt does not depend on its value, so the picks allow for one another, and are not
    near copies. A reply that is alone in its group is set against all others.

    Time and memory grow as the square of the number of replies: give it a few thousand at most.
    """
    doubt = judge.covariance(replies, sparse.eye_array(replies.size, format="csr"))
    is_own = groups[:, None] == groups
    rivals = is_own | (is_own.sum(axis=1, keepdims=True) == 1)
    contrasts = np.eye(replies.size) - rivals / rivals.sum(axis=1, keepdims=True)
    moves = contrasts @ doubt  # The covariance of each difference with each reply's worth.
    counted = 1.0 - is_own if not is_own.all() else np.ones_like(moves)
    picks: list[int] = []
    for _ in range(min(count, replies.size)):
        spreads = doubt.diagonal() + judge.noise
        lessons = np.einsum("ij,ij,ij->j", counted, moves, moves) / spreads
        lessons[picks] = -1
        picks.append(pick := int(lessons.argmax()))
        gains = doubt[pick] / spreads[pick]
        moves -= np.outer(moves[:, pick], gains)
        doubt -= np.outer(doubt[pick], gains)
    return picks
