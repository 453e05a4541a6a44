"""The prompts that are set aside at the start, and the verdict that they give at the end."""

from collections.abc import Sequence

import numpy as np

from bpg_jax.data.feedback import rated_replies
from bpg_jax.data.grouping import conversation_ids, earlier_keys, prompt_key
from bpg_jax.data.notes import counted
from bpg_jax.data.records import Prompt, Record
from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.evaluation.statistics.comparing import Compared, compare_records
from bpg_jax.evaluation.statistics.paired import MIN_DIFFERING
from bpg_jax.files import PathLike
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import Reply, sample_replies
from bpg_jax.jobs.proposer import answered, row_of
from bpg_jax.jobs.waves.folder import TEST, Row, WaveFolder, rows_in
from bpg_jax.models.policy import Model
from bpg_jax.models.seen import trained_on
from bpg_jax.rating.sources import read_written
from bpg_jax.terminal import log

SIDES = ("baseline", "candidate")
_MOST_ASIDE = 1 / 3  # Of the conversations.


def set_aside(
    prompts: Sequence[Record], known: Sequence[Record], model: PathLike, wanted: int, seed: int
) -> tuple[list[Record], list[Record]]:
    """The prompts to learn from, and those to test on, each in random order.

    A test prompt takes its whole conversation with it. None is in a conversation that `model` was
    trained on, or that `known`, the ratings and examples in hand, has a part of.
    """
    prompts = [prompts[row] for row in np.random.default_rng(seed).permutation(len(prompts))]
    if not wanted:
        return prompts, []
    groups = conversation_ids([*prompts, *known]).tolist()
    own, used = groups[: len(prompts)], set(groups[len(prompts) :])
    used |= {group for group, seen in zip(own, trained_on(prompts, model), strict=True) if seen}
    # Training on a later turn would show the bot a reply to each earlier one.
    shown = {key for x in (*prompts, *known) for key in earlier_keys(x.prompt)}
    shown |= {prompt_key(record.prompt) for record in known}
    fresh: dict[int, Record] = {}
    for group, record in zip(own, prompts, strict=True):
        if group not in used and prompt_key(record.prompt) not in shown:
            fresh.setdefault(group, record)
    test = dict(list(fresh.items())[: min(wanted, int(_MOST_ASIDE * len(set(own))))])
    if len(test) < min(wanted, MIN_DIFFERING):
        raise UserError(
            f"Only {counted(len(test), 'prompt')} could be set aside for the blind test, and a "
            f"verdict needs {MIN_DIFFERING}. Give more --prompts that the model was never trained "
            "on, or --test_ratings=0."
        )
    if len(test) < wanted:
        log.info(
            f"The blind test has {len(test):,} prompts. More --prompts would allow {wanted:,}."
        )
    rest = [record for group, record in zip(own, prompts, strict=True) if group not in test]
    return rest, list(test.values())


def apart_from(test: Sequence[Record], records: Sequence[Record]) -> list[Record]:
    """The records that neither answer a test prompt nor go on from one."""
    keys = {prompt_key(record.prompt) for record in test}
    return [x for x in records if keys.isdisjoint((prompt_key(x.prompt), *earlier_keys(x.prompt)))]


def greedy(bot: Model, prompts: Sequence[Prompt], limit: int) -> list[Reply]:
    return sample_replies(bot, prompts, Decoding(temperature=0, max_tokens=limit), seed=0)


def side_rows(
    side: str, bot: Model, asked: Sequence[Record], replies: Sequence[Reply]
) -> list[Row]:
    """Each stands as a reply to the plain prompt, so that no hint gives a bot away."""
    origin = {"written_by": side, "model": bot.name, "temperature": 0}
    return [
        row_of(answered(record, reply.text, reply.finished), TEST) | origin
        for record, reply in zip(asked, replies, strict=True)
    ]


def verdict_of(folder: WaveFolder) -> Compared | None:
    """None if no prompt has both bots' replies rated. Each bot's ratings also get a file."""
    rows, sides = rows_in(folder.rated(TEST)), []
    for side in SIDES:
        own = [row for row in rows if row["written_by"] == side]
        write_records(folder.rated(side), own)
        sides.append(rated_replies(read_written(own)) if own else [])
    old, new = ({record.prompt for record in side if record.feedback} for side in sides)
    return compare_records(sides[0], sides[1]) if old & new else None
