"""Draws replies, and picks those whose ratings would teach most. `propose` and `improve` use it."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from bpg_jax.data.feedback import union
from bpg_jax.data.grouping import prompt_numbers
from bpg_jax.data.raters import without_faulty_raters
from bpg_jax.data.records import REPLY_FIELDS, Prompt, Record
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.data.tokens.reasoning import apart
from bpg_jax.data.tokens.tokenizer import opened_with
from bpg_jax.data.writing import shaped_like_prompt
from bpg_jax.errors import UserError
from bpg_jax.inference.readings import read
from bpg_jax.inference.scoring import encode_for
from bpg_jax.jobs.inputs import usable_examples, weighed, whole_examples
from bpg_jax.jobs.taught import Taught
from bpg_jax.judging.choosing import most_worth_rating
from bpg_jax.judging.description import Description
from bpg_jax.judging.fitting import fit_judge, refuse_too_few
from bpg_jax.judging.judge import Judge
from bpg_jax.models.encoder import load_encoder
from bpg_jax.models.policy import Model
from bpg_jax.terminal import log
from bpg_jax.training.change import Change
from bpg_jax.training.proposals import Writer, hinted, model_writer
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rewards import JudgeReward

Row = dict[str, Any]

_DRAWN, _TO_A_PROMPT = 1.5, 3  # With a judge: replies drawn for each one kept, and to a prompt.
_MOST_WEIGHED = 2000  # Choosing takes the square of this in memory.
_AT_RANDOM = 0.25
_TRIES = 4  # To make up for replies that repeat one another.
_LEAST_LIMIT, _UNGUIDED_LIMIT = 48, 128  # Tokens.


@dataclasses.dataclass(frozen=True)
class Proposer:
    bot: Model
    taught: Taught  # All that is known, of which the bot may have learned only a part.
    recipe: Recipe
    teacher: Writer | None = None

    @functools.cached_property
    def judge(self) -> Judge | None:
        """As `train` would fit it. None while the ratings are too few, or all alike."""
        recipe = self.recipe
        if not can_be_learned(self.taught.feedback, recipe):
            return None
        rated = usable_examples(self.bot, self.taught.feedback)
        rated = weighed(rated) if recipe.weigh_raters else rated
        return fit_judge(
            rated,
            read(self._reader, rated),
            rubric=self.taught.rubric,
            encoder=load_encoder(recipe.encoder),
            centre_raters=recipe.centre_raters,
            weigh_raters=recipe.weigh_raters,
            seed=recipe.seed,
        )

    @property
    def trusted_judge(self) -> Judge | None:
        return self.judge if self.judge and self.judge.summary.trusted else None

    def describe(self, judge: Judge, records: Sequence[Record]) -> Description:
        examples = whole_examples(self.bot, list(records))
        return judge.describe(examples, read(self._reader, examples))

    def rows(
        self, prompts: Sequence[Record], count: int, limit: int, wave: int, *, in_pairs: bool
    ) -> list[Row]:
        """Up to `count` replies that nobody has rated. `in_pairs` gives two to each prompt."""
        chance, judge = np.random.default_rng([self.recipe.seed, wave]), self.trusted_judge
        rated = {record.prompt for record in self.taught.feedback}
        order = [prompts[row] for row in chance.permutation(len(prompts))]
        order.sort(key=lambda record: record.prompt in rated)
        found = self._draw(order, count, limit, chance, in_pairs)
        records = [record for record, _ in found]

        picks = dict.fromkeys(range(len(found)), "random")
        if judge and found:
            lucky = chance.permutation(len(found)).tolist()
            picks = dict.fromkeys(lucky[: round(_AT_RANDOM * count / (1 + in_pairs))], "random")
            rest = lucky[len(picks) :][:_MOST_WEIGHED]
            if weighing := [records[row] for row in rest]:
                replies, groups = self.describe(judge, weighing), prompt_numbers(weighing)
                picks |= {
                    rest[x]: "judge" for x in most_worth_rating(judge, replies, groups, count)
                }
            picks |= {row: "random" for row in lucky if row not in picks}
        chosen = (_pairs(picks, records) if in_pairs else list(picks.items()))[:count]
        return [
            row_of(records[row], wave) | {"written_by": found[row][1], "chosen_by": how}
            for row, how in sorted(chosen)
        ]

    @functools.cached_property
    def _reader(self) -> Model:
        change = Change(self.bot, train_all=self.recipe.train_all, origin=self.taught.origin)
        return change.first_model

    def _draw(
        self,
        prompts: Sequence[Record],
        count: int,
        limit: int,
        chance: np.random.Generator,
        in_pairs: bool,
    ) -> list[tuple[Record, str]]:
        """Different replies, each with its writer: `count`, or more if a judge is to choose."""
        known, judge = {(x.prompt, x.completion) for x in self.taught.feedback}, self.trusted_judge
        # Once ratings have moved the bot, it is its own replies that the judge must know.
        helpers = [] if judge and self.taught.origin else self._helpers
        turns = itertools.cycle(["bot", *(2 * helpers)[:2]])
        each = _TO_A_PROMPT if judge else 2
        size = max(min(int(_DRAWN * count), _MOST_WEIGHED), count) if judge else count
        slots = (record for record in itertools.cycle(prompts) for _ in range(each))
        found: dict[Prompt, list[tuple[Record, str]]] = {record.prompt: [] for record in prompts}
        for _ in range(_TRIES):
            asked = [(next(slots), next(turns)) for _ in range(size)]
            for name in dict.fromkeys(name for _, name in asked):
                own = [record for record, writer in asked if writer == name]
                written = self._write(name, own, limit, int(chance.integers(2**31)))
                for record, (text, finished) in zip(own, written, strict=True):
                    if (record.prompt, text) not in known:
                        known.add((record.prompt, text))
                        reply = answered(record, text, finished)
                        reply = apart(reply) if self.bot.tokenizer.can_think else reply
                        found[record.prompt].append((reply, name))
            usable = sum(2 * (len(x) > 1) if in_pairs else len(x) for x in found.values())
            if usable >= count:
                break
            # Each new size is compiled anew, so a cheap writer keeps to the first.
            size = min(size, 4 * (count - usable)) if helpers or self.bot.is_large else size
        return [reply for replies in found.values() for reply in replies]

    @property
    def _helpers(self) -> list[str]:
        return ["prompted"] * takes_hints(self.bot, self.taught) + ["teacher"] * bool(self.teacher)

    def _write(
        self, writer: str, asked: Sequence[Record], limit: int, seed: int
    ) -> list[tuple[str, bool]]:
        if writer == "bot":
            # As in training, since those are the replies that the judge must know.
            write = model_writer(self.bot, seed, JudgeReward.temperature)
            return write([record.prompt for record in asked], limit)
        write = (
            self.teacher if writer == "teacher" and self.teacher else model_writer(self.bot, seed)
        )
        return write([with_hints(self.bot, self.taught, x.prompt) for x in asked], limit)


def can_be_learned(feedback: list[Record], recipe: Recipe) -> bool:
    if feedback and recipe.weigh_raters:
        feedback = [record for record in without_faulty_raters(feedback)[0] if record.feedback]
    try:
        if feedback:
            refuse_too_few(feedback)
    except UserError as error:
        log.info("There is no judge yet. %s", error)
        return False
    return bool(feedback)


def adding(earlier: Taught, feedback: list[Record], examples: list[Record], rubric: str) -> Taught:
    """What a model remembers, with what is given now."""
    return Taught(
        union(earlier.feedback, feedback),
        list({x.identity: x for x in (*examples, *earlier.examples)}.values()),
        rubric or earlier.rubric,
        earlier.origin,
    )


def takes_hints(bot: Model, taught: Taught) -> bool:
    """Only a chat model makes anything of instructions."""
    return isinstance(bot.tokenizer, ChatTokenizer) and bool(taught.rubric or taught.examples)


def with_hints(bot: Model, taught: Taught, prompt: Prompt) -> Prompt:
    return hinted(opened_with(bot.tokenizer.system, prompt), taught.rubric, taught.examples)


def reply_limit(bot: Model, taught: Taught) -> int:
    """Room for twice the longest example, and for nearly every rated reply."""
    shown, rated = (
        [len(ids) for ids in encode_for(bot, records).replies] if records else []
        for records in (taught.examples, taught.feedback)
    )
    if bot.tokenizer.thinking and not rated:  # Examples say nothing of how long it thinks.
        return bot.policy.max_reply_tokens
    known = max(2 * max(shown, default=0), int(np.percentile(rated or [0], 95)))
    limit = max(known, _LEAST_LIMIT) if known else _UNGUIDED_LIMIT
    return min(limit, bot.policy.max_reply_tokens)


def next_wave(feedback: Collection[Record]) -> int:
    waves = {entry.wave or "" for record in feedback for entry in record.feedback}
    return 1 + max((int(wave) for wave in waves if wave.isdecimal()), default=0)


def answered(asked: Record, text: str, finished: bool) -> Record:
    """The prompt and its fields, with nothing left of any earlier reply."""
    gone = {*REPLY_FIELDS, "model", "tokenizer", "temperature", "top_p"}
    return Record(
        prompt=asked.prompt,
        completion=text,
        finished=finished,
        conversation=asked.conversation,
        place=asked.place,
        fields={name: value for name, value in asked.fields.items() if name not in gone},
    )


def row_of(reply: Record, wave: int | str) -> Row:
    """With no log-probs: a reply that was picked, or written with hints, is no fair sample."""
    name = hashlib.blake2b(repr((wave, reply.identity)).encode(), digest_size=8).hexdigest()
    return {
        **reply.fields,
        "completion": shaped_like_prompt(reply.reply, reply),
        "finish_reason": "stop" if reply.finished else "length",
        "sample_id": name,
        "wave": wave,
    }


def _pairs(picks: dict[int, str], records: Sequence[Record]) -> list[tuple[int, str]]:
    """Each prompt's first two picks, in the order of the first."""
    rivals: dict[Prompt, list[tuple[int, str]]] = {}
    for row, how in picks.items():
        rivals.setdefault(records[row].prompt, []).append((row, how))
    return [pick for own in rivals.values() if len(own) > 1 for pick in own[:2]]
