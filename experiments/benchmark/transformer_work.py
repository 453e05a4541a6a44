"""Our side of the transformer benchmarks, on the demo's simulated conversations.

No reply is let end early, so that both sides do the same work whatever they draw.
"""

import copy
import dataclasses
import random
from typing import Any

import jax
import numpy as np

from bpg_jax.core.products import product
from bpg_jax.data import simulated
from bpg_jax.data.reading import read_prompts, read_rated
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_replies
from bpg_jax.inference.scoring import encode_for
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.models.policy import Model
from bpg_jax.models.transformer.policy import TransformerPolicy
from bpg_jax.training import cross_validation, rehearsal
from bpg_jax.training.change import Change
from bpg_jax.training.experience import prepare
from bpg_jax.training.fitting import RunState, fit
from bpg_jax.training.options import TrainOptions
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rounds import Rounds
from bpg_jax.training.vetting import Vetting

PROMPTS, REPLIES, TOKENS = 32, 4, 48  # For sampling.
RATED, ROUND_PROMPTS = 64, 16


def rows(count: int) -> list[dict[str, Any]]:
    """Rated replies to distinct prompts."""
    chance, found = random.Random(0), dict[str, dict[str, Any]]()
    while len(found) < count:
        *prompt, reply = simulated.conversation(chance)
        rating = len(found) % 2
        found[str(prompt)] = {"prompt": prompt, "completion": reply["content"], "rating": rating}
    return list(found.values())


class Ours:
    def __init__(self, model: Model) -> None:
        self.recipe = recipe = Recipe.of(TrainOptions(rounds=15, batch_size=16))
        self.rated = encode_for(model, read_rated(rows(RATED)))
        endless = copy.copy(model.tokenizer)
        endless.end_ids = (-1,)
        self.model = model = dataclasses.replace(model, tokenizer=endless)
        self.prompts = [record.prompt for record in read_prompts(rows(PROMPTS))]
        self.experience, self.seen = prepare(model, self.rated, recipe, cache_gb=8)
        change = Change(model)
        self.trainer = cross_validation.log_trainer(
            change, self.experience, self.seen.cache, recipe
        )
        self.on_log = RunState([self.trainer.new_learner()], change.start)

        observed = self.seen.logprobs, self.seen.states
        judge = fit_judge(self.rated, *observed, recipe.judge, centre_raters=False, seed=0)
        judge = dataclasses.replace(
            judge, summary=dataclasses.replace(judge.summary, information=20)
        )
        full = dataclasses.replace(
            self.rated, replies=[np.resize(x, TOKENS) for x in self.rated.replies]
        )
        self.rounds = Rounds(
            model, judge, self.prompts, full, recipe, Vetting([], 0, [], recipe.vetting)
        )
        learners, start = [self.trainer.new_learner()], change.start
        self.rehearsing = rehearsal.RehearsalState(
            learners=learners, kept=start, average=start, assured=0
        )

    def sample(self) -> None:
        asked = [prompt for prompt in self.prompts for _ in range(REPLIES)]
        sample_replies(self.model, asked, Decoding(max_tokens=TOKENS), seed=0)

    def epoch(self) -> None:
        """One learner's pass, with the critic, on cached features."""
        everything = [np.arange(RATED)]
        folds = cross_validation.Folds(everything, everything, np.zeros(RATED))
        updates = cross_validation.epoch_updates(1, self.experience, folds, self.recipe)
        fit(self.trainer, self.experience, self.seen.cache, updates, self.on_log)

    def rehearse(self) -> None:
        rehearsal.one_round(self.trainer, self.rounds, self.rehearsing, self.recipe)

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

        def learning(prompt_tokens: int, reply_tokens: int) -> float:
            return 3 * prompt_tokens * (head - layer) + reply_tokens * (3 * head + 2 * output)

        share, asked = ROUND_PROMPTS / PROMPTS, REPLIES * sum(map(len, ids))
        return {
            "sample": sampling,
            "epoch": learning(
                *(sum(map(len, x)) for x in (self.rated.prompts, self.rated.replies))
            ),
            # The starting model reads each reply once more, for the judge and the distance.
            "rehearse": share * (2 * sampling + learning(asked, PROMPTS * REPLIES * TOKENS)),
        }


def large_product(dtype: str) -> tuple[Any, float]:
    """A job, and its operations."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    square = jax.random.normal(jax.random.key(0), (size, size))
    multiply = jax.jit(lambda x: product("ab,bc->ac", x, x, dtype))
    return lambda: multiply(square).block_until_ready(), 2.0 * size**3
