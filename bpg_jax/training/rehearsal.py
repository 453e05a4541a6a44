"""Rehearsal: the bot answers unrated prompts, the judge rates it, and BPG learns from that.

Rounds are grouped into epochs. After each, a moving average of the weights answers other prompts
greedily. It is kept if the judge is more confident of a gain than before, provided that its replies
have not broken down and that it has moved no further than the judge's skill warrants.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from bpg_jax.data.batching import shuffled
from bpg_jax.models.policy import Params
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.terminal import progress
from bpg_jax.training.change import Change
from bpg_jax.training.critic import CriticSetup
from bpg_jax.training.cross_validation import FromLog
from bpg_jax.training.experience import Experience
from bpg_jax.training.fitting import Metrics, RunState, fit
from bpg_jax.training.losses import LossSettings, Objective
from bpg_jax.training.optimiser import Rates
from bpg_jax.training.recipe import Recipe, RehearsalRecipe
from bpg_jax.training.rounds import MEAN_REWARD, REWARD_DEVIATION, Rounds
from bpg_jax.training.trainer import Trainer, Update, Weighting
from bpg_jax.training.vetting import Vetting

_ROUNDING = 1e-5  # Epochs with the same greedy replies tie, and the earlier one is kept.


class Rehearsed(NamedTuple):
    trainable: Params
    kept: Metrics | None  # The epoch whose weights those are; None if they are the first ones.
    history: list[Metrics]
    stopped_by: str  # "rounds", "no gain", "distance" or "breakdown"


def rehearse(
    change: Change,
    from_log: FromLog,
    rounds: Rounds,
    critic: CriticSetup | None,
    vetting: Vetting,
    recipe: Recipe,
    folder: RunFolder | None = None,
) -> Rehearsed:
    """Goes on from what the logged replies taught, and numbers its epochs after theirs."""
    rules, count, judge = recipe.rehearsal, rounds.size.rounds, rounds.judge
    settings = LossSettings(
        MEAN_REWARD, REWARD_DEVIATION, rounds.mean_length, recipe.lam, recipe.clip
    )
    trainer = Trainer(change, Objective(recipe.loss, recipe.trace), settings, critic=critic)
    ends = np.linspace(0, count, min(rounds.size.epochs, count) + 1).astype(int)[1:].tolist()
    most_distance = rules.most_distance * rounds.reach
    before = rounds.describe(vetting.prompts, vetting.before)

    def check(trainable: Params) -> Metrics:
        replies = vetting.replies(change.applied(trainable, "candidate"))
        gain, error = judge.gain(before, rounds.describe(vetting.prompts, replies))
        broke_down = int(bool(vetting.alarms(replies)))
        return {"judge_gain": gain, "judge_error": error, "broke_down": broke_down}

    first = from_log.trainable if from_log.says_more else change.start
    learners, least = [trainer.new_learner(first)], rules.least_gain * judge.scale.deviation
    state = RehearsalState(learners=learners, kept=first, average=first, assured=least)
    state = state.resumed(folder)
    if from_log.says_more and not state.rounds:
        state.assured = max(_assured(check(first), rules), least)
    with progress("rehearsing", count, done=state.rounds, unit="round") as bar:
        while not (reason := _reason_to_stop(state.history, len(ends), most_distance, rules)):
            updates_before = state.updates
            one_round(trainer, rounds, state, recipe)
            bar.update()
            if epoch_ended := state.rounds in ends:
                epoch = len(from_log.history) + len(state.history) + 1
                metrics = {"epoch": epoch, "round": state.rounds} | check(state.average)
                state.end_epoch(metrics, most_distance, rules)
                if folder:
                    folder.write_metrics(from_log.history + state.history, "epoch")
            if folder and (epoch_ended or folder.wants_checkpoint(state.updates, updates_before)):
                state.save(folder)
        bar.total = bar.n
    kept = next((metrics for metrics in reversed(state.history) if metrics["kept"]), None)
    return Rehearsed(state.kept, kept, state.history, reason)


@dataclasses.dataclass(kw_only=True)
class RehearsalState(RunState):
    ARRAYS = ("learners", "kept", "average")
    STAGE = "rehearsal_checkpoints"

    average: Params  # Of the learner's recent weights, which evens out the optimiser's noise.
    assured: float  # The gain that the judge must be sure of, for other weights to be kept.
    rounds: int = 0
    this_epoch: list[Metrics] = dataclasses.field(default_factory=list)  # A row for each round.

    def end_epoch(self, checked: Metrics, most_distance: float, rules: RehearsalRecipe) -> None:
        """Adds the epoch to the history, and keeps its weights if they are the best safe ones."""
        rows, self.this_epoch = self.this_epoch, []
        metrics = checked | {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
        metrics["ratio_max"] = max(row["ratio_max"] for row in rows)
        is_safe = not metrics["broke_down"] and metrics["distance"] <= most_distance
        if is_best := is_safe and _assured(metrics, rules) > self.assured + _ROUNDING:
            self.kept, self.assured = self.average, _assured(metrics, rules)
        self.history.append(metrics | {"kept": int(is_best)})


def one_round(trainer: Trainer, rounds: Rounds, state: RehearsalState, recipe: Recipe) -> None:
    change, number = trainer.change, state.rounds
    model = change.applied(state.learners[0].trainable, "rehearsing")
    experience, cache, metrics = rounds.draw(model, number)
    updates = [(0, update) for update in _updates(experience, rounds, recipe, number)]
    totals = fit(trainer, experience, cache, updates, state)
    share = min(1 / (recipe.rehearsal.averaged_share * rounds.size.rounds), 1)
    state.average = change.blend(state.average, state.learners[0].trainable, share)
    state.this_epoch.append(metrics | totals.metrics(len(updates)))
    state.rounds += 1


def _updates(experience: Experience, rounds: Rounds, recipe: Recipe, number: int) -> list[Update]:
    rules = recipe.rehearsal
    # The logit scale stays as it is: a sharper bot would explore less.
    rates = Rates(
        weight=recipe.learning_rate * rules.usual_width / max(rounds.width, rules.least_width),
        bias=recipe.bias_learning_rate * rules.bias_rate,
    )
    weighting = Weighting(every_row=1 / rounds.size.batch)
    order = shuffled(np.arange(len(experience.tokens)), recipe.seed, number)
    return [Update([batch], rates, weighting) for batch in experience.tokens.batches(order)]


def _assured(metrics: Metrics, rules: RehearsalRecipe) -> float:
    return metrics["judge_gain"] - rules.caution * metrics["judge_error"]


def _reason_to_stop(
    history: list[Metrics], epochs: int, most_distance: float, rules: RehearsalRecipe
) -> str | None:
    recent = history[-rules.patience :]
    if history and history[-1]["distance"] > most_distance:
        return "distance"
    if len(recent) == rules.patience and not any(metrics["kept"] for metrics in recent):
        return "breakdown" if recent[-1]["broke_down"] else "no gain"
    return "rounds" if len(history) == epochs else None
