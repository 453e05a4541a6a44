"""`demo`: the whole job on a simulated world, through the functions that serve a user's data."""

import dataclasses
import random
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from bpg_jax import files
from bpg_jax.data import simulated
from bpg_jax.data.reading import read_replies
from bpg_jax.data.records import Record
from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.files import Path, PathLike
from bpg_jax.inference.options import Decoding
from bpg_jax.jobs.guard import guarded
from bpg_jax.jobs.pretrain import pretrain
from bpg_jax.jobs.report import report
from bpg_jax.jobs.sample import sample
from bpg_jax.jobs.train import train
from bpg_jax.terminal import log
from bpg_jax.training.options import PretrainOptions, TrainOptions

_CONVERSATIONS, _RATINGS, _UNSEEN, _SHOWN = 4000, 1500, 300, 5
_BOT = PretrainOptions(steps=600, batch_size=32, hidden_size=64, embed_size=64, vocab_size=800)


@dataclasses.dataclass(frozen=True)
class Demonstrated:
    out: str
    before: float  # The simulated rater's mean, from 0 to 2, for greedy replies to unseen prompts.
    after: float
    examples: list[dict[str, str]]

    def __str__(self) -> str:
        examples = "".join(
            f"guest:  {row['prompt']}\nbefore: {row['before']}\nafter:  {row['after']}\n\n"
            for row in self.examples
        )
        return (
            f"{examples}Mean rating of greedy replies to {_UNSEEN} unseen prompts "
            f"(simulated rater, 0 to 2): {self.before:.2f} before, {self.after:.2f} after.\n"
            f"Read {self.out}/report.html, or talk to the bot: bpg chat --model {self.out}/trained"
        )


@guarded
def demo(out: PathLike = "demo", *, seed: int = 0) -> Demonstrated:
    """Pretrains a bot, has its replies rated, trains it, and rates both bots on unseen prompts."""
    folder, chance = _claim(out, seed), random.Random(seed)
    _write_world(folder, chance)
    log.info(f"1/4 Imitating {_CONVERSATIONS:,} simulated conversations, bad habits included.")
    options = dataclasses.replace(_BOT, seed=seed)
    pretrain(folder / "conversations.jsonl", folder / "pretrained", options)
    log.info(f"2/4 Having a simulated rater mark {_RATINGS:,} of that bot's replies.")
    _sample_and_rate(folder, "pretrained", "prompts", "rated", Decoding(), chance)
    log.info("3/4 Learning from the ratings, and practising on the unrated conversations.")
    paths = folder / "pretrained", folder / "rated.jsonl", folder / "trained"
    prompts = folder / "conversations.jsonl"
    log.info(str(train(*paths, TrainOptions(seed=seed), prompts=prompts)))
    report(folder / "trained", folder / "report.html", overwrite=True)
    log.info("4/4 Rating both bots on unseen prompts.")
    before, after = (
        _sample_and_rate(folder, model, "unseen", name, Decoding(temperature=0), chance)
        for model, name in (("pretrained", "before"), ("trained", "after"))
    )
    examples = [
        {
            "prompt": old.prompt[-1].content,
            "before": f"{old.completion}",
            "after": f"{new.completion}",
        }
        for old, new in zip(before[:_SHOWN], after, strict=False)
    ]
    means = (statistics.fmean(record.ratings[0] for record in rated) for rated in (before, after))
    return Demonstrated(str(out), next(means), next(means), examples)


def _claim(out: PathLike, seed: int) -> Path:
    """The folder, if it is new or holds this same demo."""
    folder, mark = files.as_path(out), {"simulated": True, "seed": seed}
    if (folder / "demo.json").exists():
        if files.read_json(folder / "demo.json") != mark:
            raise UserError(f"{out} holds a demo with another --seed. Choose another --out.")
    elif folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise UserError(f"{out} already holds other work. Choose another --out.")
    files.write_json(folder / "demo.json", mark)
    return folder


def _write_world(folder: Path, chance: random.Random) -> None:
    conversations = [simulated.conversation(chance) for _ in range(_CONVERSATIONS)]
    prompts = [simulated.request(chance) for _ in range(_RATINGS)]
    seen = {str(messages[:end]) for messages in conversations for end in (1, 3)}
    seen |= {str(row["prompt"]) for row in prompts}
    unseen: dict[str, Any] = {}
    while len(unseen) < _UNSEEN:
        row = simulated.request(chance)
        if str(row["prompt"]) not in seen:
            unseen[str(row["prompt"])] = row
    _keep(folder / "conversations.jsonl", ({"messages": messages} for messages in conversations))
    _keep(folder / "prompts.jsonl", prompts)
    _keep(folder / "unseen.jsonl", unseen.values())


def _sample_and_rate(
    folder: Path, model: str, prompts: str, name: str, decoding: Decoding, chance: random.Random
) -> list[Record]:
    seed, rated = chance.randrange(2**31), folder / f"{name}.jsonl"
    if not rated.exists():
        drawn = sample(folder / model, folder / f"{prompts}.jsonl", None, decoding, seed=seed)
        rater = random.Random(seed)
        rows = [
            {
                **r.fields,
                "rating": simulated.rate(r.completion or "", r.fields["needed"], rater),
                "labelled_by": "model",
            }
            for r in read_replies(drawn.records)
        ]
        write_records(rated, rows)
    return read_replies(rated)


def _keep(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """A file from an earlier run stays, in case it was edited."""
    if not path.exists():
        write_records(path, ({**row, "simulated": True} for row in rows))
