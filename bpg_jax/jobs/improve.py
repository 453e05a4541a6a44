"""`improve`: from a bot and its raters to a better bot, and a verdict on it."""

import contextlib
import dataclasses
from typing import Any

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.feedback import fingerprint
from bpg_jax.data.grouping import prompt_key
from bpg_jax.data.notes import counted
from bpg_jax.data.reading import read_feedback, read_replies
from bpg_jax.data.records import Record
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.jobs import material, planning
from bpg_jax.jobs.guard import guarded
from bpg_jax.jobs.inputs import describe_texts
from bpg_jax.jobs.proposer import adding, reply_limit, takes_hints
from bpg_jax.jobs.taught import Taught
from bpg_jax.jobs.waves.account import RIVALS, Improved
from bpg_jax.jobs.waves.blind_test import apart_from, set_aside
from bpg_jax.jobs.waves.folder import WaveFolder, begun_waves
from bpg_jax.jobs.waves.loop import Loop
from bpg_jax.jobs.waves.options import ImproveOptions
from bpg_jax.jobs.waves.raters import Program
from bpg_jax.jobs.waves.setting import Setting, load_bot
from bpg_jax.judging.criteria import weights_in
from bpg_jax.judging.fitting import FEWEST_RATINGS
from bpg_jax.models.encoder import load_encoder
from bpg_jax.models.prompting import chosen_mode
from bpg_jax.options import overridden
from bpg_jax.rating.blind import Scale, Terms, read_rubric
from bpg_jax.rating.collecting.options import CollectOptions
from bpg_jax.rating.model_rater import ModelRater
from bpg_jax.rating.programs import RatingFunction, terms_of_program
from bpg_jax.runtime.options import RunOptions
from bpg_jax.terminal import log
from bpg_jax.training.options import TrainOptions
from bpg_jax.training.recipe import Recipe

_LONGER = 1.5  # Than one `train`, by default.
_MOST_WATCHED = 32  # Prompts, and at most an eighth of them.


@guarded
def improve(
    model: PathLike,
    prompts: Data,
    out: PathLike,
    *,
    rater: RatingFunction | None = None,
    data: Data | None = None,
    rubric: PathLike | None = None,
    examples: Data | None = None,
    teacher: PathLike | None = None,
    teacher_url: str | None = None,
    teacher_model: str | None = None,
    ml_data: Data | None = None,
    columns: Columns = Columns(),
    echo: bool = True,
    **flags: Any,
) -> Improved:
    """Has the bot's replies rated in waves, trains on each, and ends with a blind test.

    `rater(prompt, reply)` is as in `rate_with`. Without one, people rate on a page, whose links are
    printed, on standard error if `echo` is off. `data` has ratings already in hand. The flags of
    `train` and `collect` pass through, and `minutes` is for the whole run.
    Calling again with the same arguments resumes it, or returns its result.
    """
    groups = ImproveOptions(), TrainOptions(), CollectOptions(), Scale(), columns, RunOptions()
    options, training, page, scale, columns, run = overridden(flags, *groups)
    page, recipe = dataclasses.replace(page, seed=training.seed), Recipe.of(training)
    _refuse_idle(out, rater, page, columns, run)
    material.require_ml_data(ml_data, Recipe.of(training))
    told = read_rubric(rubric) or (rater.rubric if isinstance(rater, ModelRater) else "")
    taught = adding(
        Taught.read(model),
        [] if data is None else read_feedback(data, columns),
        [] if examples is None else material.read_beside(read_replies, examples, columns),
        told,
    )
    unrated = [] if ml_data is None else material.read_beside(read_replies, ml_data, columns)
    terms = Terms(scale, taught.rubric)
    if rater:
        terms = terms_of_program(rater, scale if flags.keys() & vars(scale) else None, terms.rubric)
    terms = dataclasses.replace(terms, criterion=page.criterion)

    changes = recipe.changes
    recipe, plan = planning.planned(model, recipe, begun := begun_waves(out))
    minutes = training.minutes or (recipe.minutes and _LONGER * recipe.minutes)
    training = dataclasses.replace(training, **plan)  # So that every wave keeps to it.
    bot = load_bot(model, training, columns.system, replies=taught.feedback, begun=begun)
    prompting: dict[str, Any] = {"thinking": chosen_mode(bot.tokenizer), "date": bot.tokenizer.date}
    training = dataclasses.replace(training, **prompting)  # They hold for every wave.
    if taught.examples:
        material.example_replies(bot, taught.examples)  # To refuse them before anyone rates.
    load_encoder(training.encoder)  # Likewise.
    asked = material.practice_prompts(bot, prompts, columns, training.seed)
    wanted = options.test_ratings // (1 if page.side_by_side else 2)
    rest, test = set_aside(asked, taught.feedback + taught.examples, model, wanted, training.seed)
    if len(rest) <= FEWEST_RATINGS + 1:
        raise UserError(
            f"That leaves {counted(len(rest), 'prompt')} to learn from, too few to tell a pattern "
            "from chance. Give --prompts a few hundred, if you can."
        )
    can_be_prompted, watched = takes_hints(bot, taught), min(len(rest) // 8, _MOST_WATCHED)
    if options.against == "prompted" and not can_be_prompted:
        raise UserError("--against=prompted needs a chat model, and a --rubric or --examples.")
    writer, teacher_name = material.teacher_of(teacher, teacher_url, teacher_model, recipe)
    limit = options.max_tokens or reply_limit(bot, taught)
    setting = Setting(
        start=model,
        taught=dataclasses.replace(taught, origin=None),
        prompts=rest[watched:],
        watched=rest[:watched],
        test=test,
        unrated=apart_from(test, unrated),
        limit=min(limit, bot.policy.max_reply_tokens),
        # A wordy rival must not lose for being cut off.
        test_limit=options.max_tokens or min(4 * limit, bot.policy.max_reply_tokens),
        against=options.against or ("prompted" if can_be_prompted else "start"),
        side_by_side=page.side_by_side,
        system=columns.system,
        minutes=minutes,
        teacher=writer,
        teacher_flags={
            "teacher": teacher,
            "teacher_url": teacher_url,
            "teacher_model": teacher_model,
        },
        options=options,
        training=training,
        run=run,
    )
    names = {"model": bot.name, "teacher": teacher_name, "rater": _kind_of(rater)}
    folder = WaveFolder(
        out, names | changes | prompting | _identity(setting, terms) | {"plan": plan}
    )
    chosen = planning.in_words(bot, recipe, minutes)
    del bot
    folder.claim()
    if not folder.has_model:
        log.info(chosen)
        _announce(setting)

    loop = Loop(setting, folder)
    if rater:
        return loop.run(Program(folder, rater, terms, training.seed))
    from bpg_jax.jobs.waves.people import People  # It loads the web server.

    with contextlib.ExitStack() as stack:
        result = loop.run(people := People(folder, terms, page, loop.page_values, stack, echo))
        people.thank()
    return result


def _refuse_idle(
    out: PathLike, rater: object, page: CollectOptions, columns: Columns, run: RunOptions
) -> None:
    if rater is not None and not callable(rater):
        raise UserError("`rater` must be a function of a prompt and a reply. People are `raters`.")
    for name in ("raters", "side_by_side", "overlap", "public_url") if rater else ():
        if getattr(page, name):
            raise UserError(f"--{name} is for people, and a program is to rate. Leave one out.")
    if files.is_remote(out) or run.distributed or run.coordinator:
        raise UserError(
            "`improve` needs one machine, and an --out on its disk. Elsewhere, take turns with "
            "`bpg propose`, `bpg collect` and `bpg train`."
        )
    if weights_in(columns):
        raise UserError(
            "`improve` asks raters one question, so it cannot weigh several criteria. Name one, "
            "or take turns with `bpg propose` and `bpg train`."
        )


def _kind_of(rater: RatingFunction | None) -> str:
    """Any function may take over, so that one which failed can be mended."""
    return rater.model if isinstance(rater, ModelRater) else "a function" if rater else "people"


def _identity(setting: Setting, terms: Terms) -> dict[str, Any]:
    def described(records: list[Record]) -> dict[str, str]:
        return describe_texts(
            ascii((prompt_key(x.prompt), x.completion, fingerprint(x))) for x in records
        )

    return {
        **dataclasses.asdict(setting.options),
        "prompts": described([*setting.watched, *setting.prompts, *setting.test]),
        "data": described(setting.taught.feedback),
        "examples": described(setting.taught.examples),
        "ml_data": described(setting.unrated),
        "rubric": describe_texts([setting.taught.rubric, terms.rubric]),
        "criterion": describe_texts([terms.criterion or ""]),
        "scale": terms.scale and terms.scale.name,
        "side_by_side": setting.side_by_side,
    }


def _announce(setting: Setting) -> None:
    options = setting.options
    log.info(
        f"Asking for up to {counted(options.ratings, 'rating')} in "
        f"{counted(options.wave_count, 'wave')}."
    )
    if setting.test:
        log.info(
            f"Set aside {counted(len(setting.test), 'prompt')} for a blind test against "
            f"{RIVALS[setting.against]}."
        )
