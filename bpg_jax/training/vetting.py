"""A model's greedy replies to a sample of prompts. Scoring logged replies shows no breakdown."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bpg_jax.data.records import Prompt
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import Reply, sample_replies
from bpg_jax.inference.wording import habits
from bpg_jax.models.policy import Model
from bpg_jax.training.recipe import VettingRecipe


@dataclasses.dataclass(frozen=True)
class Vetting:
    """Compares models with the one that they were trained from."""

    prompts: list[Prompt]
    max_tokens: int
    before: list[Reply]
    recipe: VettingRecipe

    @classmethod
    def of(
        cls,
        start: Model,
        distinct: Sequence[Prompt],
        logged_lengths: np.ndarray,
        recipe: VettingRecipe,
        seed: int,
    ) -> "Vetting":
        order = np.random.default_rng(seed).permutation(len(distinct))
        count = recipe.prompts_if_large if start.is_large else recipe.prompts
        prompts = [distinct[i] for i in order[:count]]
        # Raters may well prefer longer replies, so the limit lies far beyond what they were shown.
        long = int(np.percentile(logged_lengths, 95))
        limit = min(max(2 * long, recipe.shortest_limit), start.policy.max_reply_tokens)
        return cls(prompts, limit, _greedy(start, prompts, limit), recipe)

    def replies(self, model: Model) -> list[Reply]:
        return _greedy(model, self.prompts, self.max_tokens)

    def alarms(self, replies: Sequence[Reply]) -> list[str]:
        """A sentence for each way in which these replies have broken down."""
        old, new, recipe = habits(self.before), habits(replies), self.recipe
        faults = {
            "unfinished": (recipe.unfinished, "never end"),
            "empty": (recipe.empty, "are empty"),
            "repeating": (recipe.repeating, "repeat a phrase"),
        }
        alarms = [
            f"{new[name]:.0%} of greedy replies now {fault}, up from {old[name]:.0%}."
            for name, (rise, fault) in faults.items()
            if new[name] - old[name] > rise
        ]
        if new["distinct"] < (1 - recipe.distinct) * old["distinct"]:
            alarms.append(
                f"{new['distinct']:.0%} of greedy replies are now distinct, down from "
                f"{old['distinct']:.0%}."
            )
        return alarms


def _greedy(model: Model, prompts: Sequence[Prompt], limit: int) -> list[Reply]:
    return sample_replies(model, prompts, Decoding(temperature=0, max_tokens=limit), seed=0)
