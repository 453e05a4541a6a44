"""Draws replies that nobody has rated, for `propose` and `improve`.

No judge picks among them. Its picks taught it no more than chance did (docs/results.md).
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from bpg_jax.data.feedback import union
from bpg_jax.data.records import REPLY_FIELDS, Prompt, Record
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.data.tokens.reasoning import apart
from bpg_jax.data.tokens.tokenizer import opened_with
from bpg_jax.data.writing import shaped_like_prompt
from bpg_jax.inference.scoring import encode_for
from bpg_jax.jobs.taught import Taught
from bpg_jax.models.policy import Model
from bpg_jax.training.proposals import Writer, hinted, model_writer
from bpg_jax.training.rewards import JudgeReward

Row = dict[str, Any]

_TO_A_PROMPT = 2  # Training follows the differences between replies to one prompt.
_TRIES = 4  # To make up for replies that repeat one another.
_LEAST_LIMIT, _UNGUIDED_LIMIT = 48, 128  # Tokens.


@dataclasses.dataclass(frozen=True)
class Proposer:
    bot: Model
    taught: Taught  # All that is known, of which the bot may have learned only a part.
    seed: int
    teacher: Writer | None = None

    def rows(
        self, prompts: Sequence[Record], count: int, limit: int, wave: int, *, in_pairs: bool
    ) -> list[Row]:
        """Up to `count` replies that nobody has rated. `in_pairs` gives two to each prompt."""
        chance = np.random.default_rng([self.seed, wave])
        rated = {record.prompt for record in self.taught.feedback}
        order = [prompts[row] for row in chance.permutation(len(prompts))]
        order.sort(key=lambda record: record.prompt in rated)
        found = self._draw(order, count, limit, chance, in_pairs)
        return [row_of(reply, wave) | {"written_by": name} for reply, name in found[:count]]

    def _draw(
        self,
        prompts: Sequence[Record],
        count: int,
        limit: int,
        chance: np.random.Generator,
        in_pairs: bool,
    ) -> list[tuple[Record, str]]:
        """Different replies, each with its writer, until there are `count` or the tries run out."""
        known, size = {(x.prompt, x.completion) for x in self.taught.feedback}, count
        helpers = self._helpers
        turns = itertools.cycle(["bot", *(2 * helpers)[:2]])
        slots = (record for record in itertools.cycle(prompts) for _ in range(_TO_A_PROMPT))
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
            groups = [x[:2] for x in found.values() if len(x) > 1] if in_pairs else found.values()
            if len(usable := [reply for group in groups for reply in group]) >= count:
                break
            # Each new size is compiled anew, so a cheap writer keeps to the first.
            size = min(size, 4 * (count - len(usable))) if helpers or self.bot.is_large else size
        return usable

    @property
    def _helpers(self) -> list[str]:
        if self.taught.origin:  # Ratings have moved the bot, so the judge must know its replies.
            return []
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
    """With no log-probs: replies that may not repeat, or that had hints, are no fair sample."""
    name = hashlib.blake2b(repr((wave, reply.identity)).encode(), digest_size=8).hexdigest()
    return {
        **reply.fields,
        "completion": shaped_like_prompt(reply.reply, reply),
        "finish_reason": "stop" if reply.finished else "length",
        "sample_id": name,
        "wave": wave,
    }
