"""The default course: imitate the best replies in hand, then RL on the bot's own fresh ones."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bpg_jax.data.batching import Room, Shape, round_up, shuffled, usual
from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Prompt, Record
from bpg_jax.inference.features import Trunk, read_trunks, trunks_of
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import Reply, sample_from_ids
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.policy import Params
from bpg_jax.terminal import log
from bpg_jax.training.advantages import Settings, relative
from bpg_jax.training.change import Change
from bpg_jax.training.critic import critic_setup
from bpg_jax.training.loop import Check, Lesson
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.pool import Entry, Update, entries_of, in_groups, packer_of
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rewards import Replies, Reward
from bpg_jax.training.steps import Learner
from bpg_jax.training.trainer import Trainer
from bpg_jax.training.vetting import Vetting

PROMPTS, REPLIES = 16, 4  # In a step, and to each of them.
PASSES = 2  # Over a step's replies.
BATCH = 32  # Replies in an update.
BEST_SHARE, MOST_IMITATED = 0.25, 256  # Of the logged and proposed replies.
REVISITED = 8  # Of those, and of --ml_data, that join each step.
DISTANCE = 0.03  # What a nat from the first model costs a reply, in deviations of the ratings.
CAUTION = 1.0  # Standard errors by which a gain must be over 0.
MOST_STEPS = 500
USUAL_WIDTH = 400  # The step size is --learning_rate at this width, and falls as a model widens.


class Practice:
    """A step draws replies, rewards them, and makes a few updates. The first may only imitate."""

    patience, recency = 3.0, 6.0

    def __init__(
        self,
        change: Change,
        reward: Reward,
        prompts: Sequence[Record],
        vetting: Vetting,
        recipe: Recipe,
        *,
        candidates: Examples,
        models: Examples,
        unrated: Examples,
        cache_gb: float,
    ) -> None:
        """All `models` are imitated, and those `candidates` that beat the bot's own replies."""
        self._change, self._reward, self.vetting, self._recipe = change, reward, vetting, recipe
        self._reader, self._prompts = change.first_model, prompts
        self._ids = encode_for(change.base, list(prompts)).prompts
        self._longest_prompt = int(usual(_lengths([*self._ids, *vetting.ids])).max())
        self.steps = recipe.rounds or MOST_STEPS
        self.checks = {round(1.5**power) for power in range(4, 50)}  # Each half as late again.

        self._before, trunks = self._read(vetting.records, vetting.ids, vetting.before)
        chosen, self._worths = self._best(candidates)
        self._worths = np.concatenate([self._worths, np.full(len(models), np.inf)])
        imitated = candidates.take(chosen) + models
        self._imitated_prompts = {record.prompt for record in imitated.records}
        self._imitated = self._entries(imitated, cache_gb)
        self._unrated = self._entries(unrated, cache_gb)

        greedy = [
            Entry(*row)
            for row in zip(vetting.ids, self._before.examples.replies, trunks, strict=True)
        ]
        length = float(_lengths([x.reply for x in self._imitated or greedy]).mean())
        settings = Settings(length, recipe.lam, recipe.clip)
        critic = critic_setup(change.base, greedy, 0.5) if recipe.critic == "gtd" else None
        self.trainer = Trainer(change, recipe.compiled, settings, critic=critic)
        width = change.base.policy.output_layer(change.base.params).kernel.shape[1]
        # The logit scale stays as it is: a sharper bot would explore less.
        rate = recipe.learning_rate * USUAL_WIDTH / max(width, 64)
        self._rates = Rates(rate, recipe.bias_learning_rate)

    @property
    def imitated(self) -> int:
        return len(self._imitated)

    def lesson(self, step: int, trainable: Params) -> Lesson:
        chance = np.random.default_rng([self._recipe.seed, step])
        if step == 1 and self._imitated:
            return Lesson(
                self._updates(self._imitated, self._recipe.epochs, chance),
                {"imitated": self.imitated},
            )

        rows = np.repeat(self._asked(step), REPLIES)
        ids, groups = [self._ids[row] for row in rows], np.arange(len(rows)) // REPLIES
        drawn = sample_from_ids(
            self._change.applied(trainable, "learning"),
            ids,
            Decoding(max_tokens=self.vetting.max_tokens),
            seed=int(chance.integers(2**31)),
            shape=Shape.of(
                1.3 * len(rows) * usual(_lengths(self._ids)).mean(), self._longest_prompt
            ),
            keep_trunk=True,
        )
        replies, trunks = self._read([self._prompts[row] for row in rows], ids, drawn)

        ratings, terms = self._reward.terms(replies, groups)
        first = replies.readings.logprobs
        distances = np.array([sum(x.logprobs) - y.sum() for x, y in zip(drawn, first, strict=True)])
        terms["distance"] = -DISTANCE * self._recipe.penalty * distances
        # A critic is its own baseline, so it is given rewards relative to the whole step's.
        siblings = groups if self._recipe.critic == "group" else np.zeros_like(groups)
        rewards = relative(np.sum(list(terms.values()), axis=0), siblings)

        cached = trunks if self._change.cacheable(1) else [None] * len(rows)
        entries = [
            Entry(prompt, np.array(x.token_ids, np.int32), trunk, np.array(x.logprobs), reward)
            for prompt, x, trunk, reward in zip(ids, drawn, cached, rewards, strict=True)
        ]
        metrics = {"reward": _mean(ratings), "distance": _mean(distances)}
        metrics |= {f"reward/{name}": _mean(values) for name, values in terms.items()}
        metrics["length"] = _mean(_lengths(replies.examples.replies))
        entries += self._revisited(metrics["reward"], chance)
        return Lesson(self._updates(entries, PASSES, chance), metrics)

    def check(self, step: int, learner: Learner) -> Check:
        vetting = self.vetting
        drawn = vetting.replies(learner.trainable)
        gain, error = self._reward.gain(
            self._before, self._read(vetting.records, vetting.ids, drawn)[0]
        )
        broke_down, assured = bool(vetting.alarms(drawn)), gain - CAUTION * error
        log.info(f"Step {step}: held-back prompts gain {gain:.2g}, give or take {error:.1g}.")
        metrics = {"gain": gain, "gain_error": error, "broke_down": int(broke_down)}
        return Check(assured, assured > 0 and not broke_down, metrics)

    def practised(self, steps: int) -> set[Prompt]:
        """The prompts that the first few steps trained on."""
        rows = {row for step in range(1, steps + 1) for row in self._asked(step)}
        return {self._prompts[row].prompt for row in rows} | self._imitated_prompts

    def _asked(self, step: int) -> np.ndarray:
        """The step's prompts, from an order that is shuffled anew each time all have been used."""
        count = len(self._prompts)
        laps, places = np.divmod(np.arange((step - 1) * PROMPTS, step * PROMPTS), count)
        orders = {lap: shuffled(np.arange(count), self._recipe.seed, lap) for lap in set(laps)}
        return np.array([orders[lap][place] for lap, place in zip(laps, places, strict=True)])

    def _best(self, candidates: Examples) -> tuple[np.ndarray, np.ndarray]:
        """The rows worth imitating, and their ratings."""
        if not len(candidates):
            return np.zeros(0, int), np.zeros(0)
        worths, bar = self._reward.assured(candidates), _mean(self._reward.assured(*self._before))
        held = {record.prompt for record in self.vetting.records}
        usable = [x.finished and x.prompt not in held for x in candidates.records]
        order = np.argsort(-worths, kind="stable")
        is_best = (worths >= worths[order[int(BEST_SHARE * len(order))]]) & (worths > bar)
        rows = order[(usable & is_best)[order]][:MOST_IMITATED]
        return rows, worths[rows]

    def _revisited(self, own_rating: float, chance: np.random.Generator) -> list[Entry]:
        """Some replies to go on imitating: --ml_data, and those that the bot has yet to match."""
        rows = chance.permutation(len(self._imitated))[:REVISITED]
        entries = [self._imitated[row] for row in rows if self._worths[row] > own_rating]
        rows = chance.permutation(len(self._unrated))[:REVISITED]
        weight = self._recipe.ml_weight * PROMPTS * REPLIES / REVISITED
        return entries + [dataclasses.replace(self._unrated[row], imitation=weight) for row in rows]

    def _updates(
        self, entries: list[Entry], passes: int, chance: np.random.Generator
    ) -> list[Update]:
        room = self._room([x.prompt for x in entries], [x.reply for x in entries])
        order = np.concatenate([chance.permutation(len(entries)) for _ in range(passes)])
        batches = packer_of(entries, room).batches(order)
        if len(batches) > passes and 2 * len(batches[-1]) < len(batches[0]):
            batches.pop()  # It would cost as much as a full one, and its replies have been seen.
        return [
            Update(
                [[entries[row] for row in rows] for rows in group], room, self._rates, 2 / room.rows
            )
            for group in in_groups(batches, self._recipe.accumulate)
        ]

    def _room(self, prompts: Sequence[np.ndarray], replies: Sequence[np.ndarray]) -> Room:
        """Coarse, so that little is compiled as replies change. Spare rows let batches fill it."""
        size = self._recipe.batch_size or BATCH
        prompt, reply = (usual(_lengths(side)).mean() for side in (prompts, replies))
        tokens = round_up(size * reply / 1.5, bits=1)
        return Room(
            2 * size,
            Shape.of(round_up(tokens * prompt / reply, bits=2), self._longest_prompt),
            Shape.of(tokens, self.vetting.max_tokens),
        )

    def _entries(self, examples: Examples, cache_gb: float) -> list[Entry]:
        if not len(examples):
            return []
        tokens = self._room(examples.prompts, examples.replies).packer(
            examples.prompts, examples.replies
        )
        return entries_of(self._change.base, tokens, self._change.cacheable(cache_gb), imitation=1)

    def _read(
        self, asked: Sequence[Record], ids: list[np.ndarray], drawn: Sequence[Reply]
    ) -> tuple[Replies, list[Trunk]]:
        """What the first model makes of these replies. Sampling has already run the trunk."""
        records = [
            dataclasses.replace(record, completion=reply.text, finished=reply.finished)
            for record, reply in zip(asked, drawn, strict=True)
        ]
        examples = Examples(records, ids, [np.array(x.token_ids, np.int32) for x in drawn])
        tokens = self._room(ids, examples.replies).packer(ids, examples.replies)
        trunks = [reply.trunk for reply in drawn if reply.trunk]
        if self._change.train_all or not self._reader.policy.has_frozen_states:
            trunks = trunks_of(self._reader, tokens, np.inf, states=True) or []
        return Replies(examples, read_trunks(self._reader, tokens, trunks)), trunks


def _lengths(sequences: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([len(ids) for ids in sequences])


def _mean(values: np.ndarray) -> float:
    """Of those that are known."""
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else 0.0
