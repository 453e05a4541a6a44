"""A test of two bots on fresh ratings, with only what the two files show of it."""

import collections
import dataclasses
import random
from collections.abc import Sequence
from typing import NamedTuple

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers import memory
from bpg_jax.data.containers.opening import Data, paths_of
from bpg_jax.data.notes import Notes, counted
from bpg_jax.data.reading import read_rated, scan
from bpg_jax.data.records import TIE, Prompt, Record
from bpg_jax.errors import UserError
from bpg_jax.evaluation.report.review import last_turns
from bpg_jax.evaluation.statistics.comparing import Compared, compare_records
from bpg_jax.evaluation.statistics.verdict import spell

_SHOWN = 6  # Examples.
_LONGEST = 2000  # Characters of a reply.


class Side(NamedTuple):
    source: str  # The file's name.
    records: Sequence[Record]  # The rated replies.
    skipped: int

    @property
    def writers(self) -> set[str]:
        return {record.origin.model for record in self.records if record.origin.model}


class Example(NamedTuple):
    prompt: list[tuple[str, str]]
    replies: list[tuple[str, str]]  # The baseline's and the candidate's, each with its ratings.


@dataclasses.dataclass(frozen=True)
class Trial:
    compared: Compared
    baseline: Side
    candidate: Side
    is_own: bool  # The files show that the model in question wrote the candidate's replies.

    @classmethod
    def of(cls, baseline: Side, candidate: Side, model: str | None) -> "Trial":
        """`model` is a fingerprint, which `sample` writes beside each reply."""
        old, new = baseline.writers, candidate.writers
        if (old & new and len(old | new) > 1) or (model in new and len(new) > 1):
            raise UserError(
                f"One file holds the replies of several bots ({', '.join(sorted(old | new))}). "
                "Give each bot's own file: `bpg collect` and `bpg rate` write them beside --out."
            )
        is_marked = any(x.origin.model and x.origin.tokenizer for x in candidate.records)
        if model and model not in new and (is_marked or model in old):
            raise UserError(
                "--model did not write the replies in --rated_candidate. Check the files, or leave "
                "out --model."
            )
        is_own = bool(model) and all(x.origin.model == model for x in candidate.records)
        return cls(
            compare_records(baseline.records, candidate.records), baseline, candidate, is_own
        )

    @property
    def is_simulated(self) -> bool:
        """Simulated prompts keep their mark even when people rate the replies here."""
        rated = (*self.baseline.records, *self.candidate.records)
        return not self.compared.blind and any(x.fields.get("simulated") for x in rated)

    @property
    def who(self) -> str:
        if self.is_simulated:
            return "a simulated rater"
        if self.compared.labelled_by == "model":
            return "a model or program"
        return "people" if self.compared.blind else "raters"

    @property
    def skipped(self) -> int:
        return self.baseline.skipped + self.candidate.skipped

    @property
    def scale(self) -> str:
        if self.compared.comparisons:
            return "side by side: the figures are each bot's share of the wins"
        if self.compared.scale:
            return self.compared.scale
        given = [
            x for side in (self.baseline, self.candidate) for r in side.records for x in r.ratings
        ]
        return f"not stated; the ratings run from {min(given):g} to {max(given):g}"

    def examples(self) -> list[Example]:
        """Prompts to which the two bots replied differently, drawn at random."""
        sides: dict[Prompt, dict[int, Record]] = collections.defaultdict(dict)
        for number, side in enumerate((self.baseline, self.candidate)):
            for record in side.records:
                if not record.trained_on:
                    sides[record.prompt].setdefault(number, record)
        pairs = [x for x in sides.values() if len(x) == 2 and x[0].reply != x[1].reply]
        return [
            Example(last_turns(pair[0].prompt), [_shown(record) for record in pair.values()])
            for pair in random.Random(0).sample(pairs, min(len(pairs), _SHOWN))
        ]

    def in_public_words(self) -> str:
        """For a model card, so it names no rater, file or prompt."""
        result = self.compared
        said = [
            f"Verdict against a baseline: **{result.verdict}**, from "
            f"{counted(result.ratings, 'rating')} of replies to {counted(result.pairs, 'prompt')}, "
            f"given by {self.who}.",
            f"The difference was {spell(result.difference, result.interval)}. Scale: {self.scale}.",
            "The test was blind." if result.blind else "Nothing shows that the test was blind.",
        ]
        if not self.is_own:
            said.append("The rated files do not show that this model wrote the replies.")
        return " ".join(said)


def read_trial(
    baseline: Data | None, candidate: Data | None, columns: Columns, model: str | None
) -> Trial | None:
    """None if neither file is given."""
    if baseline is None and candidate is None:
        return None
    if baseline is None or candidate is None:
        raise UserError("A test needs both --rated_baseline and --rated_candidate.")
    return Trial.of(_side(baseline, columns), _side(candidate, columns), model)


def _side(data: Data, columns: Columns) -> Side:
    name = " and ".join(files.as_path(x).name for x in paths_of(data)) or "a table"
    data = data if paths_of(data) else memory.listed(data)  # It is read twice.
    every = {record.identity for record in scan(data, columns, "replies", Notes())}
    rated = [record for record in read_rated(data, columns) if record.feedback]
    return Side(name, rated, len(every) - len(rated))


def _shown(record: Record) -> tuple[str, str]:
    text, marks = record.reply.text, []
    for entry in record.feedback:
        if entry.kind == "rating":
            marks.append(f"{entry.criterion or 'rated'} {entry.value:g}")
        else:
            marks.append("tie" if entry.value == TIE else "won" if entry.value < TIE else "lost")
    return text[:_LONGEST] + "…" * (len(text) > _LONGEST), ", ".join(marks[:8])
