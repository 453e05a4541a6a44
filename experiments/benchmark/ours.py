"""Our side of the race: the code that `bpg train` runs by default."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from unittest import mock

import jax
import numpy as np

from bpg_jax.data.batching import Shape
from bpg_jax.data.reading import read_prompts
from bpg_jax.inference import sampling
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.scoring import encode_for
from bpg_jax.models.folder import load_model
from bpg_jax.training.change import Change
from bpg_jax.training.options import TrainOptions
from bpg_jax.training.pipeline import NOTHING
from bpg_jax.training.practice import REPLIES, Practice
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rewards import FunctionReward
from bpg_jax.training.vetting import Vetting
from experiments.benchmark.job import Job


class Ours:
    def __init__(self, job: Job) -> None:
        self._job, self._records = job, read_prompts(job.rows)
        self._recipe = Recipe.of(TrainOptions(**job.plan._asdict()))
        model = load_model(job.model, **self._recipe.for_training)
        tokenizer = copy.copy(model.tokenizer)
        tokenizer.end_ids = (0,)
        self._model = dataclasses.replace(model, tokenizer=tokenizer)
        self.prompts = encode_for(model, self._records).prompts
        self._course: Practice | None = None

    def sample(self) -> None:
        """As a step asks for them, with the trunk's output."""
        asked = [ids for ids in self.prompts for _ in range(REPLIES)]
        shape = Shape.of(sum(map(len, asked)), max(map(len, asked)))
        decoding = Decoding(max_tokens=self._job.longest)
        with self._set_lengths():
            replies = sampling.sample_from_ids(
                self._model, asked, decoding, seed=0, shape=shape, keep_trunk=True
            )
        self._job.require([len(reply.token_ids) for reply in replies], "bpg_jax")

    def step(self) -> None:
        """Sampling, the KL penalty and every update, against a reward that costs nothing."""
        if self._course is None:
            self._course = self._new_course()
            self._learner = self._course.trainer.new_learner()
        trainer = self._course.trainer
        with self._set_lengths():
            lesson = self._course.lesson(1, self._learner.trainable, trainer.change.start)
        for update in lesson.updates:
            self._learner = trainer.update(self._learner, update)
        jax.block_until_ready(self._learner)
        if not np.isclose(lesson.metrics["length"], np.mean(self._job.lengths)):
            raise RuntimeError("A step of bpg_jax wrote other replies than its rivals are given.")

    def _new_course(self) -> Practice:
        change = Change(self._model)
        vetting = Vetting(change, self._records[:1], 1)  # No check is raced.
        vetting.max_tokens = self._job.longest
        return Practice(
            change,
            FunctionReward(lambda record: len(record.reply.text)),
            self._records,
            vetting,
            self._recipe,
            candidates=NOTHING,
            written=NOTHING,
            varied=NOTHING,
            unrated=NOTHING,
            outside=[],
            cache_gb=8,
        )

    @contextlib.contextmanager
    def _set_lengths(self) -> Iterator[None]:
        """A random number of 0 draws token 0, which stands in for the end token."""
        lengths = self._job.lengths

        def uniforms(seed: int, row: int, count: int) -> np.ndarray:
            numbers = np.random.default_rng([seed, row]).uniform(0.01, 1, count).astype(np.float32)
            numbers[lengths[row] - 1] = 0
            return numbers

        with mock.patch.object(sampling, "_uniforms", uniforms):
            yield
