"""Experience: replies with all that learning from them needs. Nothing changes it once made."""

import dataclasses

import numpy as np

from bpg_jax.data.batching import Packer
from bpg_jax.data.examples import Examples
from bpg_jax.data.grouping import conversation_ids, prompt_numbers
from bpg_jax.inference.behaviour import behaviour_of, scoring_temperature
from bpg_jax.inference.features import Observation, logprobs_of, observe
from bpg_jax.models.policy import Model
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rewards import rewards_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experience:
    """The rated rows come first. Any rows after them are unrated, and are there to be imitated."""

    tokens: Packer
    # One for each rated row:
    rewards: np.ndarray  # From 0 to 1.
    temperatures: np.ndarray  # At which each reply was drawn, and so is scored.
    sources: np.ndarray  # Of q: "logged", "behaviour_model" or "starting_model".
    conversations: np.ndarray  # Equal numbers mark one conversation,
    prompts: np.ndarray  # or one prompt.
    # One for each token of their replies:
    behaviour: np.ndarray  # log q
    start: np.ndarray  # The starting model's log-probs.
    # One for each unrated row, or none if all count alike:
    emphasis: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    @classmethod
    def unrated(cls, tokens: Packer) -> "Experience":
        names = [field.name for field in dataclasses.fields(cls) if field.name != "tokens"]
        return cls(tokens=tokens, **dict.fromkeys(names, np.zeros(0, np.float32)))

    @property
    def rated(self) -> int:
        return len(self.rewards)

    @property
    def lengths(self) -> np.ndarray:
        """Of the rated replies."""
        return self.tokens.replies.lengths[: self.rated]

    def sums(self, by_token: np.ndarray) -> np.ndarray:
        """Each rated reply's total."""
        starts = self.tokens.replies.starts[: self.rated]
        return np.add.reduceat(by_token[: len(self.start)], starts, dtype=float)


def batch_size_for(replies: int, recipe: Recipe) -> int:
    return recipe.batch_size or int(np.clip(2 ** np.round(np.log2(replies / 60)), 16, 64))


def prepare(
    model: Model,
    rated: Examples,
    recipe: Recipe,
    *,
    behaviour_model: Model | None = None,
    unrated: Examples | None = None,
    cache_gb: float,
) -> tuple[Experience, Observation]:
    """The experience in a log, and what the starting model makes of its replies."""
    rewards = rewards_of(
        rated.records, centre_raters=recipe.centre_raters, centre_prompts=recipe.centre_prompts
    )
    examples = rated + unrated if unrated else rated
    tokens = Packer(examples.prompts, examples.replies, batch_size_for(len(rated), recipe))
    seen = observe(model, tokens, 0 if recipe.train_all else cache_gb)
    temperatures = np.array([scoring_temperature(r) for r in examples.records], np.float32)
    start = seen.logprobs[: len(rated)]
    if (temperatures != 1).any():
        start = logprobs_of(model, tokens, seen.cache, temperatures)[: len(rated)]
    behaviour = behaviour_of(rated, model, behaviour_model, start)
    experience = Experience(
        tokens=tokens,
        rewards=rewards,
        temperatures=temperatures[: len(rated)],
        sources=np.array(behaviour.sources),
        conversations=conversation_ids(rated.records),
        prompts=prompt_numbers(rated.records),
        behaviour=np.concatenate(behaviour.logprobs),
        start=np.concatenate(start),
    )
    return experience, seen
