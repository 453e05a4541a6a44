"""From what a team has to a model.

sources ──> pool of replies ──> reward ──> advantages ──> one loss ──> one selector ──> Model
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from bpg_jax.data.examples import Examples
from bpg_jax.data.feedback import CORRECTED
from bpg_jax.data.records import Prompt, Record
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.data.tokens.tokenizer import opened_with
from bpg_jax.errors import UserError
from bpg_jax.inference.outside import openings, outside_requests
from bpg_jax.inference.readings import read
from bpg_jax.inference.sampling import Reply
from bpg_jax.inference.scoring import encode_for
from bpg_jax.judging.fitting import fit_judge
from bpg_jax.judging.judge import Judge
from bpg_jax.models.encoder import load_encoder
from bpg_jax.models.policy import Model
from bpg_jax.runtime.budget import Budget
from bpg_jax.runtime.plan import PROMPTS
from bpg_jax.runtime.run_folder import RunFolder
from bpg_jax.terminal import log
from bpg_jax.training import loop
from bpg_jax.training.change import Change
from bpg_jax.training.on_log import OnLog
from bpg_jax.training.pool import Entry
from bpg_jax.training.practice import REPLIES, Practice
from bpg_jax.training.proposals import PROPOSED_FOR, Writer, model_writer, propose, variants
from bpg_jax.training.recipe import Recipe
from bpg_jax.training.rewards import FunctionReward, JudgeReward, Reward
from bpg_jax.training.vetting import MOST_PROMPTS, Vetting

NOTHING = Examples([], [], [])
_OWN, _TAUGHT = 2, 4  # Proposals to a prompt, by the bot with hints and by a teacher.
_LENGTH_ROOM = 1.25  # A reply is cut at this times the known ones' 95th percentile,
_UNGUIDED_LIMIT = 64  # or, where none is known, at this many tokens.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Material:
    """All that a run learns from."""

    logged: Examples = NOTHING  # With their feedback, unless there is a `function`.
    prompts: Sequence[Record] = ()  # To practise on. By default, those of the logged replies.
    function: Callable[[Record], float | None] | None = None  # In place of a judge.
    criteria: dict[str, float] | None = None
    rubric: str = ""
    examples: Examples = NOTHING
    has_new_hints: bool = True  # Whether the bot has yet to learn from those two.
    teacher: Writer | None = None
    unrated: Examples = NOTHING  # To go on imitating.
    behaviour_model: Model | None = None

    @property
    def corrections(self) -> Examples:
        records = enumerate(self.logged.records)
        return self.logged.take(row for row, record in records if record.sample_id == CORRECTED)


@dataclasses.dataclass(frozen=True)
class Outcome:
    model: Model  # The starting model itself, if nothing was learned.
    judge: Judge | None
    course: OnLog | Practice | None = None  # None where the ratings hold no pattern.
    state: loop.State | None = None
    replies: Sequence[Reply] = ()  # The model's greedy replies to the held-back prompts.
    practised: frozenset[Prompt] = frozenset()


def learn(
    change: Change,
    material: Material,
    recipe: Recipe,
    budget: Budget,
    *,
    cache_gb: float,
    folder: RunFolder | None = None,
) -> Outcome:
    logged, judge = material.logged, None
    course: OnLog | Practice
    if recipe.on_log:
        imitated = material.unrated + material.examples
        course = OnLog(change, logged, imitated, material.behaviour_model, recipe, cache_gb)
    else:
        reward: Reward
        if material.function:
            reward = FunctionReward(material.function)
        else:
            encoder = load_encoder(recipe.encoder)
            judge = fit_judge(
                logged,
                read(change.first_model, logged),
                criteria=material.criteria,
                rubric=material.rubric,
                encoder=encoder,
                centre_raters=recipe.centre_raters,
                weigh_raters=recipe.weigh_raters,
                seed=recipe.seed,
            )
            if not judge.summary.trusted:
                return Outcome(change.base, judge)
            has_written = bool(material.examples or material.corrections)
            reward = JudgeReward(judge, logged, has_written=has_written)
        course = _practice(change, material, reward, recipe, cache_gb, folder)

    state = loop.run(course, budget, folder)
    if not state.best:
        return Outcome(change.base, judge, course, state, course.vetting.before)
    practised = course.practised(int(state.best["step"])) if isinstance(course, Practice) else ()
    replies = course.vetting.recalled(state.kept)
    return Outcome(change.applied(state.kept), judge, course, state, replies, frozenset(practised))


def most_sampled(material: Material, recipe: Recipe) -> int:
    """The bot's replies in a check, a step or its proposals, whichever has more."""
    proposed = PROPOSED_FOR * _OWN if material.rubric or material.examples else 0
    return max(MOST_PROMPTS, (recipe.step_prompts or PROMPTS) * REPLIES, proposed)


def split_prompts(material: Material, seed: int) -> tuple[list[Record], list[Record]]:
    """The prompts to practise on, and those held back for checking, in random order."""
    distinct = {
        x.prompt: Record(prompt=x.prompt, place=x.place, fields={"prompt": x.fields.get("prompt")})
        for x in material.prompts or material.logged.records
    }
    if len(records := list(distinct.values())) < 2:
        raise UserError(
            "Training needs at least 2 different prompts, since it holds some back to check on. "
            "Give --prompts a few hundred, if you can."
        )
    order = [records[row] for row in np.random.default_rng(seed).permutation(len(records))]
    held = min(max(len(records) // 4, 1), MOST_PROMPTS)
    return order[held:], order[:held]


def _practice(
    change: Change,
    material: Material,
    reward: Reward,
    recipe: Recipe,
    cache_gb: float,
    folder: RunFolder | None,
) -> Practice:
    start, logged, limit = change.base, material.logged, _reply_limit(change.base, material, recipe)
    prompts, held_back = split_prompts(material, recipe.seed)
    log.info(f"The bot practises on {len(prompts):,} prompts, in replies of up to {limit} tokens.")

    def proposals() -> list[tuple[int, str]]:
        hints = material.rubric, material.examples.records
        # Only a chat model makes anything of instructions.
        follows = (
            isinstance(start.tokenizer, ChatTokenizer) and any(hints) and material.has_new_hints
        )
        writers = [(model_writer(start, recipe.seed), _OWN)] if follows else []
        writers += [(material.teacher, _TAUGHT)] if material.teacher else []
        asked = [opened_with(start.tokenizer.system, record.prompt) for record in prompts]
        return [x for write, each in writers for x in propose(write, each, asked, *hints, limit)]

    # Each is kept as a reply to the plain prompt, so the trained bot needs no hints.
    texts = folder.remembered("proposals", proposals) if folder else proposals()
    proposed = [dataclasses.replace(prompts[row], completion=text) for row, text in texts]
    held = {record.prompt for record in held_back}
    examples, corrections = (
        each.take(row for row, record in enumerate(each.records) if record.prompt not in held)
        for each in (material.examples if material.has_new_hints else NOTHING, material.corrections)
    )
    vetting = Vetting(change, held_back, limit)
    own = [reply.text for reply in vetting.before]
    copies = variants(start, examples.records, prompts, own, recipe.seed)
    varied = [copy for copy in copies if copy.prompt not in held]
    known = change.first_model, prompts, logged, material.examples
    requests = outside_requests(*known) if recipe.keep_weight else []
    return Practice(
        change,
        reward,
        prompts,
        vetting,
        recipe,
        candidates=logged + (encode_for(start, proposed) if proposed else NOTHING),
        written=examples + corrections,
        varied=encode_for(start, varied) if varied else NOTHING,
        unrated=material.unrated,
        outside=[
            Entry(prompt, reply, None if change.train_all else trunk, q, keeping=recipe.keep_weight)
            for prompt, reply, trunk, q in openings(start, requests, limit)
        ],
        cache_gb=cache_gb,
    )


def _reply_limit(start: Model, material: Material, recipe: Recipe) -> int:
    """A judge knows nothing of replies much longer than the rated ones."""
    lengths = [len(ids) for ids in material.logged.replies]
    shown = max(map(len, material.examples.replies), default=0)
    limit: float
    if material.function and start.tokenizer.thinking:
        limit = start.policy.max_reply_tokens
    elif material.function:
        limit = recipe.max_reply_tokens or max(lengths, default=0) or 2 * shown or _UNGUIDED_LIMIT
    else:
        limit = max(min(_LENGTH_ROOM * np.percentile(lengths, 95), max(lengths)), shown)
    return int(min(np.ceil(limit), start.policy.max_reply_tokens))
