"""The bot's fresh replies, and what other weights make of them, on the trunk's output alone."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from bpg_jax.data.batching import Packer, Room, Shape, round_up, usual
from bpg_jax.data.examples import Examples
from bpg_jax.data.records import Record
from bpg_jax.inference.features import Trunk, read_trunks, trunks_of
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.readings import Readings
from bpg_jax.inference.sampling import Reply, sample_from_ids
from bpg_jax.inference.scoring import score_examples
from bpg_jax.models.policy import Params
from bpg_jax.training.change import Change
from bpg_jax.training.pool import Entry


@dataclasses.dataclass(frozen=True)
class Drawn:
    examples: Examples
    tokens: Packer
    behaviour: list[np.ndarray]  # log q
    trunks: list[Trunk]
    temperature: float
    change: Change

    @functools.cached_property
    def readings(self) -> Readings:
        """By the model as it was before any ratings."""
        reader, trunks = self.change.first_model, self.trunks
        if self.change.train_all or not reader.policy.has_frozen_states:
            trunks = trunks_of(reader, self.tokens, np.inf, states=True) or []
        return read_trunks(reader, self.tokens, trunks)

    def moved(self, anchor: Params) -> np.ndarray:
        """Each reply's log q less its log-prob under the `anchor` weights."""
        model = self.change.applied(anchor, "anchor")
        if self.change.train_all:
            then = score_examples(model, self.examples, self.temperature)
        else:
            by_row = [self.temperature] * len(self.examples)
            then = read_trunks(model, self.tokens, self.trunks, by_row).logprobs
        return np.array([x.sum() - y.sum() for x, y in zip(self.behaviour, then, strict=True)])

    def entries(self, rewards: np.ndarray) -> list[Entry]:
        examples = self.examples
        trunks = [None] * len(examples) if self.change.train_all else self.trunks
        rows = zip(examples.prompts, examples.replies, trunks, self.behaviour, rewards, strict=True)
        return [Entry(*row, temperature=self.temperature) for row in rows]


class Drawer:
    """All its batches have a few coarse shapes, so that little is compiled as replies change."""

    def __init__(
        self,
        change: Change,
        prompts: Sequence[np.ndarray],
        max_tokens: int,
        batch_size: int,
        others: Sequence[np.ndarray] = (),
    ) -> None:
        """Batches are sized for `prompts`, and can also hold `others`."""
        self._change, self._max_tokens, self._batch_size = change, max_tokens, batch_size
        self._prompt_lengths = usual(lengths_of(prompts))
        self._longest = max(usual(lengths_of(each)).max() for each in (prompts, others or prompts))

    def draw(
        self,
        trainable: Params,
        asked: Sequence[Record],
        ids: list[np.ndarray],
        temperature: float,
        seed: int,
    ) -> Drawn:
        model, lengths = self._change.applied(trainable, "learning"), self._prompt_lengths
        decoding = Decoding(temperature=temperature, max_tokens=self._max_tokens)
        shape = Shape.of(1.3 * len(ids) * lengths.mean(), lengths.max())
        replies = sample_from_ids(model, ids, decoding, seed=seed, shape=shape, keep_trunk=True)
        return self.read(asked, ids, replies, temperature)

    def read(
        self,
        asked: Sequence[Record],
        ids: list[np.ndarray],
        replies: Sequence[Reply],
        temperature: float = 1.0,
    ) -> Drawn:
        records = [
            dataclasses.replace(record, completion=reply.text, finished=reply.finished)
            for record, reply in zip(asked, replies, strict=True)
        ]
        examples = Examples(records, ids, [np.array(x.token_ids, np.int32) for x in replies])
        tokens = self.packer(examples.prompts, examples.replies)
        trunks = [reply.trunk for reply in replies if reply.trunk]
        behaviour = [np.array(reply.logprobs) for reply in replies]
        return Drawn(examples, tokens, behaviour, trunks, temperature, self._change)

    def packer(self, prompts: Sequence[np.ndarray], replies: Sequence[np.ndarray]) -> Packer:
        """A batch holds a power of two of reply tokens: from 2/3 to 4/3 of the batch size."""
        tokens = round_up(self._batch_size * usual(lengths_of(replies)).mean() * 2 / 3, bits=1)
        rows, lengths = round_up(self._batch_size * 1.5, bits=2), self._prompt_lengths
        of_prompts = Shape.of(self._batch_size * lengths.mean() * 4 / 3, self._longest)
        room = Room(rows, of_prompts, Shape.of(tokens, self._max_tokens))
        return room.packer(prompts, replies)


def lengths_of(sequences: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([len(ids) for ids in sequences])
