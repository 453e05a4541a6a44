"""A round of rehearsal: fresh replies to unrated prompts, rated by the judge, as Experience."""

from collections.abc import Sequence

import numpy as np

from bpg_jax.data.batching import Packer, Shape, shuffled, usual
from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Prompt, Record
from bpg_jax.data.words import repeats_a_phrase, words
from bpg_jax.inference.features import FeatureCache, Observation, observe
from bpg_jax.inference.footprint import rows_at_once
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import Reply, sample_from_ids
from bpg_jax.judging.description import Description, describe
from bpg_jax.judging.judge import Judge
from bpg_jax.models.policy import Model
from bpg_jax.training.experience import Experience
from bpg_jax.training.fitting import Metrics
from bpg_jax.training.imitation import NOTHING, Imitated
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.stock import stockness
from bpg_jax.training.vetting import Vetting

# The critic's values lie between 0 and 1, which is three deviations either way.
MEAN_REWARD, REWARD_DEVIATION = 0.5, 1 / 6
_DRAWN_FOR_EACH_IMITATED = 2


class Rounds:
    """Each round follows from the seed, its number and the model that is given.

    Every round is packed to the same shapes, so nothing is compiled after the first.
    """

    def __init__(
        self,
        start: Model,
        judge: Judge,
        prompts: Sequence[Prompt],
        rated: Examples,
        recipe: Recipe,
        vetting: Vetting,
        imitated: Imitated = NOTHING,
    ) -> None:
        """The vetting's prompts are kept out of the rounds, if that leaves as many again."""
        self.judge, self._start, self._recipe, self._imitated = judge, start, recipe, imitated
        self.size = size = recipe.rehearsal_size(start.is_large)
        self.width = start.policy.output_layer(start.params).kernel.shape[1]
        logged_lengths = np.array([len(reply) for reply in rated.replies])
        self.mean_length = float(logged_lengths.mean())
        rules = recipe.rehearsal
        # How far the judge may lead: further the more it knows, and the more tokens share the way.
        self.reach = (judge.summary.information * self.mean_length) ** 0.5
        cost = max(rules.distance_cost / self.reach, rules.least_distance_cost)
        self._distance_cost = recipe.penalty * cost
        # Where raters saw cut replies, the judge knows what they think of them.
        self._fault_cost = rules.fault_cost * np.mean([r.finished for r in rated.records])
        repeating = [repeats_a_phrase(words(r.completion or "")) for r in rated.records]
        self._repeat_cost = rules.repeat_cost * (1 - np.mean(repeating))
        held = set(vetting.prompts) if len(prompts) >= 2 * len(vetting.prompts) else set()
        self._prompts = [prompt for prompt in prompts if prompt not in held]
        every = [*self._prompts, *held]
        encoded = start.tokenizer.encode_prompts(every, start.policy.max_prompt_tokens)
        self._ids = {
            prompt: np.array(x, np.int32) for prompt, x in zip(every, encoded, strict=True)
        }

        # The judge knows nothing of replies much longer than the rated ones.
        room = rules.length_room * np.percentile(logged_lengths, 95)
        self._max_tokens = int(min(np.ceil(room), logged_lengths.max()))
        lengths = usual(np.array([len(ids) for ids in encoded]))
        rows = min(
            rows_at_once(start, lengths.max() + self._max_tokens), size.prompts * size.replies
        )
        self._sampled = Shape.of(1.5 * rows * lengths.mean(), lengths.max())
        others = imitated.examples
        longest_prompt = max([lengths.max(), *map(len, others.prompts)])
        longest_reply = max([self._max_tokens, *map(len, others.replies)])
        self._shapes = (
            Shape.of(1.5 * size.batch * lengths.mean(), longest_prompt),
            Shape.of(size.batch * self.mean_length, longest_reply),
        )

    def draw(self, model: Model, number: int) -> tuple[Experience, FeatureCache | None, Metrics]:
        size, chance = self.size, np.random.default_rng([self._recipe.seed, number])
        prompts = [prompt for prompt in self._prompts_of(number) for _ in range(size.replies)]
        replies = sample_from_ids(
            model,
            [self._ids[prompt] for prompt in prompts],
            Decoding(max_tokens=self._max_tokens),
            seed=int(chance.integers(2**31)),
            shape=self._sampled,
        )
        drawn = self._examples(prompts, replies)
        imitated = self._imitated.draw(len(drawn) // _DRAWN_FOR_EACH_IMITATED, chance)
        examples = drawn + imitated.examples
        seen = self._observe(examples, 0 if self._recipe.train_all else np.inf)
        start = seen.logprobs[: len(drawn)]
        described = describe(drawn, start, seen.states[: len(drawn)], self.judge.rarity)
        ratings = self.judge.ratings(described)
        distances = np.array(
            [sum(r.logprobs) - x.sum() for r, x in zip(replies, start, strict=True)]
        )
        faulty = np.array([not (reply.finished and reply.text.strip()) for reply in replies])
        scores = ratings / self.judge.scale.deviation - self._fault_cost * faulty
        scores -= self._repeat_cost * np.array([repeats_a_phrase(words(r.text)) for r in replies])
        groups = np.arange(len(drawn)) // size.replies
        scores -= self._distance_cost * distances + size.stock_cost * stockness(
            drawn.records, self.judge.rarity
        )
        experience = Experience(
            # An update is a number of tokens. It has spare rows, for when replies get shorter.
            tokens=Packer(examples.prompts, examples.replies, 2 * size.batch, self._shapes),
            rewards=rewards_among_siblings(scores.reshape(-1, size.replies)).ravel(),
            temperatures=np.ones(len(drawn)),
            sources=np.full(len(drawn), "logged"),
            conversations=groups,
            prompts=groups,
            behaviour=np.concatenate([reply.logprobs for reply in replies]),
            start=np.concatenate(start),
            emphasis=_DRAWN_FOR_EACH_IMITATED * imitated.weights,
        )
        metrics = {
            "judge_rating": float(ratings.mean()),
            "distance": float(distances.mean()),  # KL(π, start) a reply.
            "kl": float(distances.sum() / len(experience.start)),
        }
        return experience, seen.cache, metrics

    def describe(self, prompts: Sequence[Prompt], replies: Sequence[Reply]) -> Description:
        """As the judge would see these replies in a round: cut at the same length."""
        examples = self._examples(prompts, [self._cut(reply) for reply in replies])
        seen = self._observe(examples, 0)
        return describe(examples, seen.logprobs, seen.states, self.judge.rarity)

    def _prompts_of(self, number: int) -> list[Prompt]:
        """The next few, in an order that is shuffled anew each time all have been used."""
        count, each = len(self._prompts), self.size.prompts
        laps, places = np.divmod(np.arange(number * each, (number + 1) * each), count)
        orders = {lap: shuffled(np.arange(count), self._recipe.seed, lap) for lap in set(laps)}
        return [self._prompts[orders[lap][place]] for lap, place in zip(laps, places, strict=True)]

    def _cut(self, reply: Reply) -> Reply:
        if len(reply.token_ids) <= self._max_tokens:
            return reply
        ids = reply.token_ids[: self._max_tokens]
        return Reply(self._start.tokenizer.decode(ids), ids, reply.logprobs[: len(ids)], False)

    def _examples(self, prompts: Sequence[Prompt], replies: Sequence[Reply]) -> Examples:
        return Examples(
            [
                Record(prompt=prompt, completion=reply.text, finished=reply.finished)
                for prompt, reply in zip(prompts, replies, strict=True)
            ],
            [self._ids[prompt] for prompt in prompts],
            [np.array(reply.token_ids, np.int32) for reply in replies],
        )

    def _observe(self, examples: Examples, cache_gb: float) -> Observation:
        tokens = Packer(examples.prompts, examples.replies, self.size.batch, self._shapes)
        return observe(self._start, tokens, cache_gb, quiet=True)


def rewards_among_siblings(scores: np.ndarray) -> np.ndarray:
    """[prompts, replies] to rewards from 0 to 1: how each compares with its prompt's others.

    Taking off a prompt's own mean only rescales the gradient, and it cancels all that the judge
    thinks of the prompt itself.
    """
    advantages = scores - scores.mean(axis=1, keepdims=True)
    return np.clip(MEAN_REWARD + REWARD_DEVIATION * advantages / max(advantages.std(), 1e-3), 0, 1)
