"""Keeps a bot from answering every prompt with the kind of reply that a judge likes best.

A judge soon learns that one kind, such as a polite refusal, is rated well on the whole, and only
slowly which prompts it suits. If a kind costs more the commoner it grows, each stays about as
common as in the imitated replies, and goes to the prompts that the judge thinks it suits most.
"""

from collections.abc import Sequence

import numpy as np


def overuse(
    fresh: Sequence[np.ndarray], groups: np.ndarray, models: Sequence[np.ndarray]
) -> np.ndarray:
    """For each fresh reply, how much commoner its tokens are in other groups than in the `models`.

    A token's commonness is the share of replies that hold it. The sum is divided by the models'
    mean number of distinct tokens, so that it means the same in a task with longer replies.
    """
    tokens = np.unique(np.concatenate([*fresh, *models]))
    holds = np.array([np.isin(tokens, reply) for reply in fresh], float)
    usual = np.mean([np.isin(tokens, reply) for reply in models], axis=0)
    others = groups[:, None] != groups
    shares = others @ holds / np.maximum(others.sum(axis=1, keepdims=True), 1)
    return (holds * (shares - usual).clip(0)).sum(axis=1) / usual.sum()
