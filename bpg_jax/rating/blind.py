"""Blind rating: replies stripped of their source, shuffled, and joined to their ratings again."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bpg_jax import files
from bpg_jax.data.containers.text import as_text
from bpg_jax.data.records import FEEDBACK_FIELDS, Prompt, Record
from bpg_jax.errors import UserError
from bpg_jax.options import Options, option

CUT_MARK = " [cut off]"  # After a reply that a length limit ended.
WITHOUT_HISTORY = "If raters saw a table's turns without their history, pass --turn_column=''."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scale(Options):
    worst: float = option(0.0, "The rating of the worst reply.")
    best: float = option(2.0, "The rating of the best reply.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.worst >= self.best:
            raise UserError(f"--worst={self.worst:g} must be below --best={self.best:g}.")

    def __contains__(self, rating: float) -> bool:
        return self.worst <= rating <= self.best

    def __str__(self) -> str:
        return f"from {self.worst:g} (worst) to {self.best:g} (best)"

    @property
    def name(self) -> str:
        return f"{self.worst:.15g} to {self.best:.15g}"

    def check(self, ratings: Iterable[float], place: str) -> None:
        for rating in ratings:
            if rating not in self:
                raise UserError(
                    f"{place}: the rating {rating:g} is not on the scale {self}. Correct "
                    "it, or give the raters' scale with --worst and --best."
                )


class Item(NamedTuple):
    """One question to a rater. Models that give the same reply share it, and its rating."""

    key: str
    prompt: Prompt
    reply: str
    records: list[Record]

    @property
    def is_cut(self) -> bool:
        return not all(record.finished for record in self.records)

    @property
    def shown(self) -> str:
        return self.reply + CUT_MARK * self.is_cut


class Answer(NamedTuple):
    rating: float
    rater: str | None


@dataclasses.dataclass(frozen=True)
class Terms:
    """What raters were asked, and how. Every answer is written with it."""

    scale: Scale | None  # None for comparisons, and for a function that states none.
    rubric: str = ""
    criterion: str | None = None
    by_model: bool = False
    is_blind: bool = False  # Several bots' replies were shuffled together.
    wave: int = 1

    def row(self, fields: Mapping[str, Any], rater: str | None, **said: Any) -> dict[str, Any]:
        """A record as it came, token ids and log-probs included, with only this feedback."""
        is_proposed = fields.keys() & set(FEEDBACK_FIELDS) == {"wave"}  # Made for a named wave.
        labels = {
            "rater": rater,
            "scale": self.scale and self.scale.name,
            "criterion": self.criterion,
            "labelled_by": "model" if self.by_model else "person",
            "wave": fields["wave"] if is_proposed else self.wave,
            "rubric": self.rubric,
            "blinded_by": "bpg" if self.is_blind else None,
        }
        kept = {name: value for name, value in fields.items() if name not in FEEDBACK_FIELDS}
        return kept | said | {name: x for name, x in labels.items() if x not in (None, "")}


def item_key(record: Record) -> str:
    """Made from the text alone, so it gives no model away and needs no key file.

    The conversation counts, because statistics take two conversations' ratings as independent.
    """
    extras = [[m.extras, m.tools] for m in (*record.prompt, record.reply) if m.extras or m.tools]
    return _key(record, record.prompt, *extras)


def former_keys(record: Record) -> set[str]:
    """In a sheet from before tool calls and `system` columns were read."""
    has_system = record.prompt and record.prompt[0].role == "system"
    return {_key(record, record.prompt), _key(record, record.prompt[bool(has_system) :])}


def _key(record: Record, prompt: Prompt, *more: object) -> str:
    said = [(message.role, message.content) for message in prompt]
    text = json.dumps([record.conversation, said, record.completion, *more])
    return "item-" + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def shuffled_items(records: Iterable[Record], seed: int) -> list[Item]:
    """Prompts in random order, each with its replies together, so that half a wave is of use."""
    prompts: dict[tuple[str | None, Prompt], dict[str, Item]] = {}
    for record in records:
        key, rivals = item_key(record), prompts.setdefault((record.conversation, record.prompt), {})
        item = rivals.setdefault(key, Item(key, record.prompt, record.reply.text, []))
        item.records.append(record)
    generator = np.random.default_rng(seed)

    def shuffled(things: list[Any]) -> list[Any]:
        return [things[index] for index in generator.permutation(len(things))]

    groups = shuffled([list(rivals.values()) for rivals in prompts.values()])
    return [item for group in groups for item in shuffled(group)]


def rated_row(record: Record, answers: Sequence[Answer], terms: Terms) -> dict[str, Any]:
    ratings, raters = [x.rating for x in answers], [x.rater for x in answers]
    if len(answers) == 1:
        return terms.row(record.fields, raters[0], rating=ratings[0])
    named = {"raters": raters} if any(raters) else {}
    return terms.row(record.fields, None, ratings=ratings, **named)


def transcript(prompt: Prompt) -> str:
    """A turn's later lines are indented, so that none can pass for another speaker's."""
    return "\n".join(f"{m.role}: " + m.text.replace("\n", "\n    ") for m in prompt)


def read_rubric(rubric: files.PathLike | None) -> str:
    """The text of a file, or the instructions themselves."""
    if not rubric:
        return ""
    if os.path.isfile(path := os.path.expanduser(rubric)):
        with open(path, "rb") as stream, as_text(stream, str(rubric), None) as text:
            return _tidied(text.read())
    if not isinstance(rubric, str) or (
        len(rubric.split()) == 1 and os.path.splitext(rubric)[1][1:]
    ):
        raise UserError(f"{rubric} does not exist. Give --rubric a text file, or the text itself.")
    return _tidied(rubric)


def rubric_files(rubric: files.PathLike | None) -> list[files.PathLike]:
    return [rubric] if rubric and os.path.isfile(os.path.expanduser(rubric)) else []


def _tidied(text: str) -> str:
    """An editor that changes only the line endings has not changed the rubric."""
    return "\n".join(text.strip().splitlines())
