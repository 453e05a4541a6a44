"""What stays the same from the first wave to the blind test."""

import dataclasses
from typing import Any

from bpg_jax.data.columns import Columns
from bpg_jax.data.raters import without_faulty_raters
from bpg_jax.data.reading import read_feedback
from bpg_jax.data.records import Record
from bpg_jax.data.writing import to_rows
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.jobs.proposer import Proposer, adding
from bpg_jax.jobs.taught import Taught
from bpg_jax.jobs.train import train
from bpg_jax.jobs.trained import Trained
from bpg_jax.jobs.waves.folder import Row
from bpg_jax.jobs.waves.options import ImproveOptions
from bpg_jax.judging.fitting import refuse_too_few
from bpg_jax.models.folder import load_model, with_system
from bpg_jax.models.policy import Model
from bpg_jax.runtime.options import RunOptions
from bpg_jax.terminal import log
from bpg_jax.training.options import TrainOptions
from bpg_jax.training.proposals import Writer
from bpg_jax.training.recipe import Recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """No model is held here, so that only one is in memory while it trains."""

    start: PathLike
    taught: Taught  # What the start remembers, with the ratings, examples and rubric in hand.
    prompts: list[Record]  # To propose replies to, and to practise on.
    watched: list[Record]  # For the forecast.
    test: list[Record]
    unrated: list[Record]  # To go on imitating.
    limit: int  # Of a reply to learn from, in tokens.
    test_limit: int
    against: str
    side_by_side: bool
    system: str | None
    minutes: float | None  # None where steps or epochs bound each wave's training.
    teacher: Writer | None
    teacher_flags: dict[str, Any]
    options: ImproveOptions
    training: TrainOptions
    run: RunOptions

    def load(self, model: PathLike) -> Model:
        return load_bot(model, self.training, self.system)

    def knowing(self, model: PathLike, rated: list[Row]) -> Taught:
        """All that is known once these rows are rated, and the origin of `model`."""
        feedback = read_feedback(rated, Columns(turn_column="")) if rated else []
        known = adding(self.taught, feedback, [], "")
        return dataclasses.replace(known, origin=Taught.read(model).origin)

    def proposer(self, model: PathLike, rated: list[Row]) -> Proposer:
        known = self.knowing(model, rated)
        return Proposer(self.load(model), known, self.training.seed, self.teacher)

    def can_train(self, known: Taught) -> bool:
        """False where `train` would refuse the ratings, as too few or all alike."""
        feedback = known.feedback
        if feedback and Recipe.of(self.training).weigh_raters:
            feedback = [record for record in without_faulty_raters(feedback)[0] if record.feedback]
        try:
            if feedback:
                refuse_too_few(feedback)
        except UserError as error:
            log.info("There is no judge yet. %s", error)
            return False
        return bool(feedback)

    def train(
        self, model: PathLike, known: Taught, out: PathLike, wave: int, minutes: float | None
    ) -> Trained:
        """`train` counts once the feedback that `model` already remembers."""
        seed = (self.training.seed + wave) % 2**31  # So that each wave practises on other prompts.
        prompts = list(to_rows(Record(prompt=record.prompt) for record in self.prompts))
        practice = {"prompts": prompts, **self.teacher_flags}
        return train(
            model,
            list(to_rows(known.feedback)),
            out,
            dataclasses.replace(self.training, seed=seed, minutes=minutes),
            rubric=known.rubric or None,
            examples=list(to_rows(known.examples)) or None,
            ml_data=list(to_rows(self.unrated)) or None,
            columns=Columns(turn_column="", system=self.system),
            run=self.run,
            **({} if Recipe.of(self.training).on_log else practice),
        )


def load_bot(model: PathLike, training: TrainOptions, system: str | None, **others: Any) -> Model:
    """As `train` opens it."""
    bot = load_model(model, train_all=training.train_all, **training.for_training, **others)
    return with_system(bot, system)
