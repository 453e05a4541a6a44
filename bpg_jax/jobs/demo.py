"""`demo`: the whole job on a simulated world, through the functions that serve a user's data."""

import dataclasses
import json
import random
from collections.abc import Iterable, Mapping
from typing import Any

from bpg_jax import files
from bpg_jax.data import simulated
from bpg_jax.data.reading import read_prompts, read_replies
from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.files import Path, PathLike
from bpg_jax.jobs.guard import guarded
from bpg_jax.jobs.improve import improve
from bpg_jax.jobs.pretrain import pretrain
from bpg_jax.jobs.report import report
from bpg_jax.jobs.waves.folder import rated_file, rows_in
from bpg_jax.rating.programs import RatingFunction
from bpg_jax.terminal import log
from bpg_jax.training.options import PretrainOptions

_CONVERSATIONS, _PROMPTS, _SHOWN = 4000, 1500, 5
_BOT = PretrainOptions(steps=600, batch_size=32, hidden_size=64, embed_size=64, vocab_size=800)
_LOOP: dict[str, Any] = {"ratings": 300, "waves": 2, "test_ratings": 200, "rounds": 8}


@dataclasses.dataclass(frozen=True)
class Demonstrated:
    out: str
    before: float  # The simulated rater's mean, from 0 to 2, for greedy replies to unseen prompts.
    after: float
    verdict: str
    ratings: int  # That were learned from.
    examples: list[dict[str, str]]

    def __str__(self) -> str:
        examples = "".join(
            f"guest:  {row['prompt']}\nbefore: {row['before']}\nafter:  {row['after']}\n\n"
            for row in self.examples
        )
        return (
            f"{examples}After {self.ratings} ratings, a blind test on unseen prompts (simulated "
            f"rater, 0 to 2) gave {self.before:.2f} before and {self.after:.2f} after. The "
            f"verdict: {self.verdict}.\n"
            f"Read {self.out}/report.html, or talk to the bot: bpg chat --model {self.out}/trained"
        )


@guarded
def demo(out: PathLike = "demo", *, seed: int = 0) -> Demonstrated:
    """Pretrains a bot, and has `improve` take it through waves of ratings and a blind test."""
    folder = _claim(out, seed)
    start, prompts, trained = folder / "pretrained", folder / "prompts.jsonl", folder / "trained"
    _write_world(folder, random.Random(seed))
    log.info(f"1/2 Imitating {_CONVERSATIONS:,} simulated conversations, bad habits included.")
    pretrain(folder / "conversations.jsonl", start, dataclasses.replace(_BOT, seed=seed))
    log.info("2/2 Improving that bot, with a simulated rater.")
    rater = _rater(prompts, seed)
    result = improve(start, prompts, trained, rater=rater, worst=0, best=2, seed=seed, **_LOOP)
    if not (tested := result.comparison):
        raise UserError(f"The demo's bot learned nothing with --seed={seed}. Try another.")

    # The ratings, where other commands can be tried on them.
    before, after = folder / "before.jsonl", folder / "after.jsonl"
    waves = range(1, len(result.waves) + 1)
    _keep(folder / "rated.jsonl", (x for wave in waves for x in rows_in(rated_file(trained, wave))))
    _keep(before, rows_in(rated_file(trained, "baseline")))
    _keep(after, rows := rows_in(rated_file(trained, "candidate")))
    _keep(folder / "unseen.jsonl", ({x: row[x] for x in ("prompt", "needed")} for row in rows))
    page = folder / "report.html"
    report(trained, page, rated_baseline=before, rated_candidate=after, overwrite=True)
    examples = [
        {"prompt": old.last_turn, "before": old.reply.text, "after": new.reply.text}
        for old, new in zip(read_replies(before)[:_SHOWN], read_replies(after), strict=False)
    ]
    means = tested.baseline_rating, tested.candidate_rating
    return Demonstrated(str(out), *means, tested.verdict, result.ratings, examples)


def _claim(out: PathLike, seed: int) -> Path:
    """The folder, if it is new or holds this same demo."""
    folder, mark = files.as_path(out), {"simulated": True, "seed": seed, **_LOOP}
    if (folder / "demo.json").exists():
        if files.read_json(folder / "demo.json") != mark:
            raise UserError(
                f"{out} holds a demo with another --seed, or of another release. Delete it, or "
                "choose another --out."
            )
    elif folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise UserError(f"{out} already holds other work. Choose another --out.")
    files.write_json(folder / "demo.json", mark)
    return folder


def _write_world(folder: Path, chance: random.Random) -> None:
    """No prompt is in a conversation that the bot imitates, so any of them can test it."""
    conversations = [simulated.conversation(chance) for _ in range(_CONVERSATIONS)]
    seen = {str(messages[:end]) for messages in conversations for end in (1, 3)}
    prompts: dict[str, Any] = {}
    while len(prompts) < _PROMPTS:
        row = simulated.request(chance)
        if str(row["prompt"]) not in seen:
            prompts[str(row["prompt"])] = row
    _keep(folder / "conversations.jsonl", ({"messages": messages} for messages in conversations))
    _keep(folder / "prompts.jsonl", prompts.values())


def _rater(prompts: Path, seed: int) -> RatingFunction:
    needs = {record.last_turn: record.fields["needed"] for record in read_prompts(prompts)}

    def simulated_rater(prompt: list[dict[str, str]], reply: str) -> int:
        chance = random.Random(json.dumps([seed, prompt, reply]))
        return simulated.rate(reply, needs[prompt[-1]["content"]], chance)

    return simulated_rater


def _keep(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """A file from an earlier run stays, in case it was edited."""
    if not path.exists():
        write_records(path, ({**row, "simulated": True} for row in rows))
