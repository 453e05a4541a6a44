"""`train`: a better model from rated replies, or from a reward function."""

import dataclasses
import functools
from typing import Any

from bpg_jax import files
from bpg_jax.data.audit import rating_warnings
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.examples import Examples
from bpg_jax.data.feedback import union, with_feedback
from bpg_jax.data.grouping import earlier_keys, prompt_key
from bpg_jax.data.reading import read_feedback, read_replies
from bpg_jax.data.records import Record
from bpg_jax.data.text_audit import TextAudit
from bpg_jax.errors import UserError
from bpg_jax.evaluation.report.review import review, stock_signs
from bpg_jax.files import PathLike
from bpg_jax.inference.behaviour import require_same_tokenizer
from bpg_jax.inference.scoring import encode_for
from bpg_jax.inference.verification import verify
from bpg_jax.jobs import material as inputs
from bpg_jax.jobs import planning
from bpg_jax.jobs.guard import guarded_run
from bpg_jax.jobs.inputs import (
    describe_data,
    describe_limits,
    describe_texts,
    usable_examples,
    warn,
    weighed,
)
from bpg_jax.jobs.taught import Taught
from bpg_jax.jobs.trained import Trained, result_of
from bpg_jax.judging.criteria import weights_in
from bpg_jax.judging.fitting import refuse_too_few
from bpg_jax.models.folder import load_model, require_whole, save_model, with_system
from bpg_jax.models.policy import Model
from bpg_jax.options import overridden
from bpg_jax.rating.blind import read_rubric
from bpg_jax.rating.programs import RatingFunction, rating_of
from bpg_jax.runtime import devices
from bpg_jax.runtime.budget import Budget
from bpg_jax.runtime.options import RunOptions
from bpg_jax.runtime.run_folder import RunFolder, begun_run, reading_run
from bpg_jax.terminal import log
from bpg_jax.training.change import Change
from bpg_jax.training.footprint import announce
from bpg_jax.training.held_out import rewards_of
from bpg_jax.training.options import WITHOUT_RATIOS, TrainOptions
from bpg_jax.training.pipeline import NOTHING, Material, Outcome, learn, most_sampled, split_prompts
from bpg_jax.training.recipe import LOG_ALONE, Recipe


@guarded_run
def train(
    model: PathLike,
    data: Data | None,
    out: PathLike,
    options: TrainOptions = TrainOptions(),
    *,
    prompts: Data | None = None,
    rubric: PathLike | None = None,
    examples: Data | None = None,
    teacher: PathLike | None = None,
    teacher_url: str | None = None,
    teacher_model: str | None = None,
    reward: RatingFunction | None = None,
    behaviour_model: PathLike | None = None,
    ml_data: Data | None = None,
    columns: Columns = Columns(),
    run: RunOptions = RunOptions(),
    **flags: Any,
) -> Trained:
    """Improves `model`, or writes it unchanged if it cannot.

    It learns from the ratings in `data` and those that `model` remembers, or else from
    `reward(prompt, reply)`. It practises on `prompts`, else on the rated ones. `rubric`, `examples`
    and a teacher propose replies that the bot would not write. `ml_data` is imitated throughout.
    Calling again with the same arguments resumes the run, or returns its result.
    """
    options, columns, run = overridden(flags, options, columns, run)
    devices.connect(run)
    recipe = Recipe.of(options)
    only_in_practice = {"prompts": prompts, "teacher": teacher or teacher_url, "reward": reward}
    _refuse_idle(recipe, behaviour_model, only_in_practice)
    inputs.require_ml_data(ml_data, recipe)
    changes, earlier = recipe.changes, Taught.read(model)
    recipe, plan = planning.planned(model, recipe, begun := begun_run(out))
    budget = Budget(recipe.minutes)

    shown = [] if examples is None else inputs.read_beside(read_replies, examples, columns)
    told = read_rubric(rubric)
    if rubric is not None and not told:
        raise UserError("--rubric is empty. Write what raters were told, or leave it out.")
    given = [] if data is None else (read_replies if reward else read_feedback)(data, columns)
    taught = Taught(
        earlier.feedback if reward else union(earlier.feedback, _under(told, given)),
        list({x.identity: x for x in (*shown, *earlier.examples)}.values()),
        told or earlier.rubric,
    )
    records = given if reward else taught.feedback
    if not records and not (reward and prompts is not None):
        raise UserError("There is nothing to learn from. Give --data, or `reward` and `prompts`.")

    load = functools.partial(load_model, replies=records, begun=begun)
    start = load(model, train_all=recipe.train_all, **recipe.for_training)
    start = with_system(start, columns.system)
    writer, teacher_name = inputs.teacher_of(teacher, teacher_url, teacher_model, recipe)
    material = Material(
        logged=usable_examples(start, records) if records else NOTHING,
        prompts=()
        if prompts is None
        else inputs.practice_prompts(start, prompts, columns, recipe.seed),
        function=reward and functools.partial(rating_of, reward),
        criteria=weights_in(columns),
        rubric=taught.rubric,
        examples=inputs.example_replies(start, taught.examples) if taught.examples else NOTHING,
        has_new_hints=not earlier.origin
        or (taught.rubric, len(taught.examples)) != (earlier.rubric, len(earlier.examples)),
        teacher=writer,
        unrated=NOTHING
        if ml_data is None
        else inputs.unrated_replies(start, ml_data, columns, len(records), recipe.seed),
        behaviour_model=load(behaviour_model, **recipe.keywords) if behaviour_model else None,
    )
    identity = _identity(start, material) | {
        "options": changes,
        "plan": plan,
        "teacher": teacher_name,
        "reward": reward and describe_texts(inputs.source_of(reward)),
    }
    folder = RunFolder(out, identity, run.checkpoint_every)
    if (result := folder.finished_result()) is None:
        log.info(planning.in_words(start, recipe, recipe.minutes))
        material = _checked(start, material, recipe)
        sized, sampled = _sized(start, material), most_sampled(material, recipe)
        announce(start, sized, recipe.batch_size, sampled=sampled, train_all=recipe.train_all)
        change = Change(start, train_all=recipe.train_all, origin=earlier.origin)
        with folder.working():
            budget.remember_as(folder.key)
            outcome = learn(change, material, recipe, budget, cache_gb=run.cache_gb, folder=folder)
            origin = earlier.origin if outcome.model is start else change.origin
            dataclasses.replace(taught, origin=origin).write(folder.path)
            _write_account(folder, start, outcome)
            seen = {x.prompt for x in (*records, *taught.examples)} | outcome.practised
            keys = {key for prompt in seen for key in (prompt_key(prompt), *earlier_keys(prompt))}
            save_model(outcome.model, folder.path, parent=model, seen=keys, system=columns.system)
            folder.finish(result := result_of(outcome, material, recipe))
    else:
        require_whole(out)
    with reading_run(out):
        return Trained.from_json(out, result)


def _refuse_idle(recipe: Recipe, author: PathLike | None, only_in_practice: dict[str, Any]) -> None:
    if recipe.encoder and only_in_practice["reward"]:
        raise UserError("--encoder is for the judge, whose place `reward` takes. Leave one out.")
    if author and not recipe.on_log:
        log.info("The judge needs no log-probs, so --behaviour_model only checks those in the log.")
    for name, value in only_in_practice.items() if recipe.on_log else ():
        if value is not None:
            raise UserError(f"--{name} is for RL, which {LOG_ALONE} turns off. Leave one out.")


def _under(rubric: str, records: list[Record]) -> list[Record]:
    """Feedback that names no rubric was given under this one."""
    if not rubric:
        return records
    return [
        with_feedback(record, [x._replace(rubric=x.rubric or rubric) for x in record.feedback])
        for record in records
    ]


def _identity(start: Model, material: Material) -> dict[str, Any]:
    author, prompts = material.behaviour_model, [prompt_key(x.prompt) for x in material.prompts]
    sets = {"data": material.logged, "examples": material.examples, "ml_data": material.unrated}
    return {
        "command": "train",
        "model": start.name,
        "behaviour_model": author and author.name,
        **{name: describe_data(each) if each else None for name, each in sets.items()},
        "prompts": describe_texts(prompts) if prompts else None,
        "rubric": describe_texts(material.rubric) if material.rubric else None,
        "criteria": material.criteria,
        "limits": describe_limits(start),
        "date": start.tokenizer.date,
    }


def _checked(start: Model, material: Material, recipe: Recipe) -> Material:
    """Refuses, before anything is written, what training could not use. Faulty raters go."""
    rated, author = material.logged, material.behaviour_model
    if author:
        require_same_tokenizer(start, author)
    if not material.function:
        rated = weighed(rated) if recipe.weigh_raters else rated
        rewards_of(rated, recipe)
        if not recipe.on_log:
            refuse_too_few(rated.records, material.criteria)
        warn(rating_warnings(material.logged.records) + TextAudit(rated.records).warnings())
    if rated and (recipe.on_log or author):
        verified = verify(author or start, rated, [start] if author else [])
        warn(verified.warnings)
        rated = verified.examples
    material = dataclasses.replace(material, logged=rated)
    if not recipe.on_log:
        first = split_prompts(material, recipe.seed)[0][0]
        if material.teacher:
            material.teacher([first.prompt], 1)  # So that a wrong address shows now.
    if recipe.method in WITHOUT_RATIOS:
        log.warning(
            f"--method={recipe.method} does not allow for the bot's changing, so its replies "
            "can collapse while its held-out score rises. Use it only to compare."
        )
    return material


def _sized(start: Model, material: Material) -> Examples:
    """Examples as long as those that training will meet."""
    return material.logged or encode_for(start, material.prompts[:1000])


def _write_account(folder: RunFolder, start: Model, outcome: Outcome) -> None:
    """What the report shows. All of it quotes users, so it is private."""
    folder.write_metrics(outcome.state.history if outcome.state else [])
    accounts = {"judge": outcome.judge and dataclasses.asdict(outcome.judge.summary)}
    if outcome.course:
        vetting = outcome.course.vetting
        replies = [x.prompt for x in vetting.records], vetting.before, outcome.replies
        accounts["review"] = changes = review((start, outcome.model), *replies, vetting.max_tokens)
        warn([f"These may be stock replies. {sign}" for sign in stock_signs(changes)])
    for name, account in accounts.items():
        if account and devices.is_leader():
            files.write_json(files.private_folder(folder.path) / f"{name}.json", account)
