"""Our side of the transformer benchmarks, on the demo's simulated conversations.

No reply is let end early, so that both sides do the same work whatever they draw.
"""

import copy
import dataclasses
import random
from typing import Any

import jax

from bpg_jax.core.products import product
from bpg_jax.data import simulated
from bpg_jax.data.reading import read_prompts
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_replies
from bpg_jax.models.policy import Model
from bpg_jax.models.transformer.policy import TransformerPolicy
from bpg_jax.training.change import Change
from bpg_jax.training.options import TrainOptions
from bpg_jax.training.pipeline import NOTHING
from bpg_jax.training.practice import PASSES, PROMPTS, REPLIES, Practice
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rewards import FunctionReward
from bpg_jax.training.vetting import Vetting

TOKENS = 32  # In every reply.


def rows(count: int) -> list[dict[str, Any]]:
    """Distinct prompts."""
    chance, found = random.Random(0), dict[str, dict[str, Any]]()
    while len(found) < count:
        prompt = simulated.conversation(chance)[:-1]
        found[str(prompt)] = {"prompt": prompt}
    return list(found.values())


class Ours:
    def __init__(self, model: Model) -> None:
        endless = copy.copy(model.tokenizer)
        endless.end_ids = (-1,)
        self.model = dataclasses.replace(model, tokenizer=endless)
        records, change = read_prompts(rows(PROMPTS)), Change(self.model)
        self.prompts = [record.prompt for record in records]
        self.course = Practice(
            change,
            FunctionReward(lambda record: len(record.reply.text)),
            records,
            Vetting(change, records[:1], TOKENS),
            Recipe.of(TrainOptions()),
            candidates=NOTHING,
            models=NOTHING,
            unrated=NOTHING,
            cache_gb=8,
        )
        self.learner = self.course.trainer.new_learner()

    def sample(self) -> None:
        """The replies of one step of RL."""
        asked = [prompt for prompt in self.prompts for _ in range(REPLIES)]
        sample_replies(self.model, asked, Decoding(max_tokens=TOKENS), seed=0)

    def step(self) -> None:
        """A whole step, as the default makes it, against a function that costs nothing."""
        for update in self.course.lesson(
            1, self.learner.trainable, self.course.trainer.change.start
        ).updates:
            self.learner = self.course.trainer.update(self.learner, update)
        jax.block_until_ready(self.learner)

    def operations(self) -> dict[str, float]:
        """Of the weights' products that each job needs. Shared text counts once."""
        policy = self.model.policy
        assert isinstance(policy, TransformerPolicy)
        layer = 2 * sum(x.size for x in jax.tree.leaves(self.model.params["layers_0"]))
        output = 2 * policy.architecture.vocab_size * policy.architecture.block.hidden_size
        whole, head = policy.layers * layer, policy.trainable_layers * layer
        ids = self.model.tokenizer.encode_prompts(self.prompts, policy.max_prompt_tokens)
        distinct = len({tuple(row[: end + 1]) for row in ids for end in range(len(row))})
        sampling = distinct * whole + PROMPTS * REPLIES * TOKENS * (whole + output)
        asked, drawn = REPLIES * sum(map(len, ids)), PROMPTS * REPLIES * TOKENS
        reading = asked * (head - layer) + drawn * (
            head + output
        )  # Twice: for the judge, and the KL.
        learning = 3 * asked * (head - layer) + drawn * (3 * head + 2 * output)
        return {"sample": sampling, "step": sampling + 2 * reading + PASSES * learning}


def large_product(dtype: str) -> tuple[Any, float]:
    """A job, and its operations."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    square = jax.random.normal(jax.random.key(0), (size, size))
    multiply = jax.jit(lambda x: product("ab,bc->ac", x, x, dtype))
    return lambda: multiply(square).block_until_ready(), 2.0 * size**3
