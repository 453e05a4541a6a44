"""The bot against the start: a forecast after each wave, and the model that the run leaves."""

import dataclasses

from bpg_jax import files
from bpg_jax.data.grouping import earlier_keys, prompt_key
from bpg_jax.evaluation.report.review import review
from bpg_jax.inference.readings import read
from bpg_jax.jobs.inputs import usable_examples, weighed, whole_examples
from bpg_jax.jobs.proposer import answered
from bpg_jax.jobs.taught import Taught
from bpg_jax.jobs.waves.blind_test import greedy
from bpg_jax.jobs.waves.folder import Row, State, WaveFolder
from bpg_jax.jobs.waves.setting import Setting
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.judging.judge import Judge
from bpg_jax.models.encoder import load_encoder
from bpg_jax.models.folder import save_model
from bpg_jax.models.policy import Model
from bpg_jax.models.seen import seen_prompts, write_seen
from bpg_jax.training.change import Change
from bpg_jax.training.recipe import Recipe

_EXAMPLES = 5


def watch(
    setting: Setting, state: State, model: files.PathLike, rated: list[Row]
) -> tuple[float | None, float | None]:
    """The gain that today's judge expects, and its error. `state` gets replies to show."""
    prompts = [record.prompt for record in setting.watched]
    if not state.before:
        replies = greedy(setting.load(setting.start), prompts, setting.limit)
        state.before = [(reply.text, reply.finished) for reply in replies]
    bot = setting.load(model)
    after = [(reply.text, reply.finished) for reply in greedy(bot, prompts, setting.limit)]
    old, new = (
        [answered(record, *reply) for record, reply in zip(setting.watched, side, strict=True)]
        for side in (state.before, after)
    )
    state.examples = [
        {"prompt": a.last_turn, "before": a.reply.text, "after": b.reply.text}
        for a, b in zip(old[:_EXAMPLES], new, strict=False)
    ]
    known, recipe = setting.knowing(model, rated), Recipe.of(setting.training)
    reader = Change(bot, train_all=recipe.train_all, origin=known.origin).first_model
    if not (judge := _judge_of(known, reader, recipe)).summary.trusted:
        return None, None
    sides = (whole_examples(reader, side) for side in (old, new))
    return judge.gain(*(judge.describe(side, read(reader, side)) for side in sides))


def _judge_of(known: Taught, reader: Model, recipe: Recipe) -> Judge:
    """As `train` fits it."""
    rated = usable_examples(reader, known.feedback)
    rated = weighed(rated) if recipe.weigh_raters else rated
    return fit_judge(
        rated,
        read(reader, rated),
        rubric=known.rubric,
        encoder=load_encoder(recipe.encoder),
        centre_raters=recipe.centre_raters,
        weigh_raters=recipe.weigh_raters,
        seed=recipe.seed,
    )


def publish(setting: Setting, folder: WaveFolder, latest: files.PathLike, rated: list[Row]) -> None:
    """The model that was kept becomes the folder's own, and remembers every wave."""
    state = folder.state
    kept = folder.model(state.kept or 0)
    if not state.is_moving:
        known = setting.knowing(latest, rated)
        prompts = {record.prompt for record in known.feedback}
        keys = {key for prompt in prompts for key in (prompt_key(prompt), *earlier_keys(prompt))}
        if state.kept:
            write_seen(kept, keys | seen_prompts(latest))
            known = dataclasses.replace(known, origin=None)  # It has its own.
        else:
            files.remove(kept)
            kept.mkdir()
            save_model(setting.load(setting.start), kept, parent=setting.start, seen=keys)
        known.write(kept)
        if sum(wave.improved for wave in state.waves) > 1:
            _review_from_start(setting, kept)
        state.is_moving = True
        folder.save()
    folder.publish(kept)


def _review_from_start(setting: Setting, kept: files.Path) -> None:
    """Otherwise `report` would show as "before" the bot of the wave before."""
    bots = setting.load(setting.start), setting.load(kept)
    prompts = [record.prompt for record in setting.watched]
    old, new = (greedy(bot, prompts, setting.limit) for bot in bots)
    changes = review(bots, prompts, old, new, setting.limit)
    files.write_json(files.private_folder(kept) / "review.json", changes)
