"""The bot against the start: a forecast after each wave, and the model that the run leaves."""

import dataclasses

from bpg_jax import files
from bpg_jax.data.grouping import earlier_keys, prompt_key
from bpg_jax.evaluation.report.review import review
from bpg_jax.jobs.proposer import Proposer, answered
from bpg_jax.jobs.waves.blind_test import greedy
from bpg_jax.jobs.waves.folder import Row, State, WaveFolder
from bpg_jax.jobs.waves.setting import Setting
from bpg_jax.models.folder import save_model
from bpg_jax.models.seen import seen_prompts, write_seen

_EXAMPLES = 5


def watch(setting: Setting, state: State, now: Proposer) -> tuple[float | None, float | None]:
    """The gain that today's judge expects, and its error. `state` gets replies to show."""
    prompts = [record.prompt for record in setting.watched]
    if not state.before:
        replies = greedy(setting.load(setting.start), prompts, setting.limit)
        state.before = [(reply.text, reply.finished) for reply in replies]
    after = [(reply.text, reply.finished) for reply in greedy(now.bot, prompts, setting.limit)]
    old, new = (
        [answered(record, *reply) for record, reply in zip(setting.watched, side, strict=True)]
        for side in (state.before, after)
    )
    state.examples = [
        {"prompt": a.last_turn, "before": a.reply.text, "after": b.reply.text}
        for a, b in zip(old[:_EXAMPLES], new, strict=False)
    ]
    if not (judge := now.trusted_judge):
        return None, None
    return judge.gain(now.describe(judge, old), now.describe(judge, new))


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
