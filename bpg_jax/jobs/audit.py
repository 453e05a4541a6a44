"""What `check` found: as fields for programs, and in words for people."""

import dataclasses
import json
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from bpg_jax.data import audit
from bpg_jax.data.agreement import Wording
from bpg_jax.data.notes import counted
from bpg_jax.data.raters import RaterReport, assess
from bpg_jax.data.ratings import tamed
from bpg_jax.data.table import COMPARISON, CONVERSATION, Table

_BAR, _SHOWN_TEXT = 30, 400  # Characters.
_SHOWN_TURNS, _SHOWN_RATERS, _SHOWN_MEASURES = 6, 12, 8
_SOURCES = {
    "logged": "logged with the reply",
    "behaviour_model": "scored afterwards",
    "starting_model": "unknown",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Audit:
    """Of the replies that `train` would read or, in a file with no ratings, of all of them."""

    replies: int  # A reply that is rated on several rows counts once.
    prompts: int
    ratings: int  # On the criterion that is learned, and by people if people gave any.
    mean_rating: float | None  # Of those on the main scale,
    histogram: dict[str, int]  # and likewise.
    measures: list[audit.Measured]  # Each scale and criterion apart, the main one first.
    raters: int  # Those that are named.
    by_rater: list[RaterReport]
    conversation_ratings: int  # Of `ratings`, those of whole conversations.
    comparisons: int
    ties: int  # Of `comparisons`.
    corrections: int
    agreement: float | None  # The correlation between two ratings of one reply.
    replies_with_several_ratings: int
    duplicates: int  # Replies with the prompt and the text of an earlier one.
    repeated_ratings: int  # By a rater who had already rated that reply.
    outliers: int
    longest_reply: int  # In characters.
    unfinished: int | None  # Cut by the bot's length limit. None if the file does not say.
    too_long: int | None = None  # Over the model's limit, and so left out. None without a model.
    long_prompts: int | None = None  # They lose their oldest turns. None without a model.
    skipped: dict[str, int]  # Rows, by reason.
    behaviour: dict[str, int]  # Replies, by where their probability would come from.
    columns_used: list[str]
    columns_unused: list[str]
    read_as: dict[str, str] = dataclasses.field(default_factory=dict)  # {"Stars": "rating"}
    examples: list[dict[str, Any]]  # The first records as read and, with a model, as it sees them.
    warnings: list[str]

    def __str__(self) -> str:
        lines = [line for x in enumerate(self.examples, 1) for line in _example_lines(*x)]
        lines += [f"{counted(self.replies, 'reply')} to {counted(self.prompts, 'prompt')}"]
        raters = f"by {counted(self.raters, 'rater')}" * bool(self.raters)
        for measure in self.measures[:_SHOWN_MEASURES]:
            lines += _measure_lines(measure, raters if len(self.measures) == 1 else "by people")
        if len(self.measures) > _SHOWN_MEASURES:
            lines.append(f"and {len(self.measures) - _SHOWN_MEASURES:,} more kinds, in --json")
        several = counted(self.replies_with_several_ratings, "reply")
        too_long = f"{self.too_long or 0:,} replies, {self.long_prompts or 0:,} prompts"
        other = {
            "whole conversation": self.conversation_ratings,
            "comparison": self.comparisons,
            "tie": self.ties,
            "correction": self.corrections,
        }
        facts = {
            "agreement": "unknown" if self.agreement is None else f"{self.agreement:.2f}",
            "several ratings": several,
            "other feedback": ", ".join(counted(n, x) for x, n in other.items() if n) or "none",
            "duplicate replies": f"{self.duplicates:,}",
            "outlying ratings": f"{self.outliers:,}",
            "longest reply": counted(self.longest_reply, "character"),
            "cut off": "unknown" if self.unfinished is None else counted(self.unfinished, "reply"),
            "too long": "unknown without --model" if self.too_long is None else too_long,
            "skipped": counted(sum(self.skipped.values()), "row"),
            "probabilities": ", ".join(f"{_SOURCES[k]} {n:,}" for k, n in self.behaviour.items()),
            "columns used": ", ".join(
                f"{x} (as {self.read_as[x]})" if x in self.read_as else x for x in self.columns_used
            ),
            "columns not used": ", ".join(self.columns_unused) or "none",
        }
        lines += ["", *(f"{name:<18} {fact}" for name, fact in facts.items()), ""]
        lines += _rater_lines(self.by_rater)
        return "\n".join(lines + ([f"warning: {w}" for w in self.warnings] or ["No warnings."]))


def audit_fields(table: Table, wording: Wording) -> dict[str, Any]:
    """The fields of `Audit` that the table gives. `warnings` has those about the feedback."""
    measures, agreement = audit.measured(table), audit.agreement(table)
    used = [x for x in measures if x.used]
    counted_in = [x for x in used if x.labelled_by == used[0].labelled_by]
    reports, is_comparison = assess(table, wording), table.kinds == COMPARISON
    return {
        "ratings": sum(x.ratings for x in counted_in),
        "mean_rating": used[0].mean if used else None,
        "histogram": used[0].histogram if used else {},
        "measures": measures,
        "raters": len(table.rater_names),
        "by_rater": reports,
        "conversation_ratings": int(np.sum((table.kinds == CONVERSATION) & table.on_criterion)),
        "comparisons": int(is_comparison.sum()),
        "ties": int(np.sum(is_comparison & (table.values == 0))),
        "agreement": agreement.correlation,
        "replies_with_several_ratings": agreement.replies,
        "repeated_ratings": audit.repeated_ratings(table),
        "outliers": int((tamed(table) != table.values).sum()),
        "warnings": audit.warnings_about(table, agreement)
        + [x.warning for x in reports if x.fault],
    }


def _measure_lines(measure: audit.Measured, people: str) -> Iterator[str]:
    words = [
        counted(measure.ratings, "rating"),
        "of whole conversations" * (measure.kind == "conversation"),
        f"for {measure.criterion}" * bool(measure.criterion),
        f"on the scale {measure.scale}" * bool(measure.scale),
        "by a model" if measure.labelled_by == "model" else people,
    ]
    yield f"{' '.join(filter(None, words))}, mean {measure.mean:.4g}" + " (kept apart)" * (
        not measure.used
    )
    width, most = max(map(len, measure.histogram)), max(measure.histogram.values())
    for label, count in measure.histogram.items():
        bar = "#" * round(_BAR * count / most)
        yield f"  {label:>{width}}  {count:>{len(f'{most:,}')},}  {bar}".rstrip()


def _rater_lines(reports: list[RaterReport]) -> Iterator[str]:
    if not reports:
        return
    yield f"{'rater':<18} ratings    mean  shared  agreement"
    for x in sorted(reports, key=lambda x: (not x.fault, -x.ratings))[:_SHOWN_RATERS]:
        figure = "unknown" if x.agreement is None else f"{x.agreement:.2f}"
        mean = "" if x.mean is None else f"{x.mean:.3g}"
        figures = f"{x.ratings:>7,} {mean:>7} {x.shared:>7,} {figure:>10}"
        yield f"{' '.join(x.name.split()):<18.18} {figures}  {x.fault or ''}".rstrip()
    yield f"and {len(reports) - _SHOWN_RATERS:,} more, in --json\n" * (len(reports) > _SHOWN_RATERS)


def _example_lines(number: int, example: dict[str, Any]) -> Iterator[str]:
    def part(label: str, text: str) -> str:
        half = _SHOWN_TEXT // 2
        short = text if len(text) <= _SHOWN_TEXT else f"{text[:half]} […] {text[-half:]}"
        return f"  {label:<10} " + textwrap.indent(short or "(empty)", " " * 13)[13:]

    yield f"Record {number} ({example['place']})"
    turns = [
        *example["prompt"],
        {"role": "REPLY", "content": example["completion"]} | example["extras"],
    ]
    if tools := example.get("tools"):
        yield part("tools", json.dumps(tools, ensure_ascii=False))
    if (hidden := len(turns) - _SHOWN_TURNS) > 0:
        yield f"  ({counted(hidden, 'earlier message')})"
    for turn in turns[-_SHOWN_TURNS:]:
        yield part(turn["role"], turn["content"])
        for name, label in (("reasoning_content", "reasoning"), ("tool_calls", "calls")):
            if name in turn:
                yield part(label, json.dumps(turn[name], ensure_ascii=False))
    criteria = example.get("criteria") or [None] * len(example["ratings"])
    ratings = zip(example["ratings"], criteria, strict=True)
    said = [f"{x:g} for {name}" if name else f"{x:g}" for x, name in ratings]
    if said or "comparisons" not in example:
        yield part("ratings", ", ".join(said) or "none")
    if "comparisons" in example:
        yield part("compared", ", ".join(example["comparisons"]))
    for name, label in (("conversation_rating", "whole chat"), ("correction", "correction")):
        if name in example:
            yield part(label, str(example[name]))
    if "templated" in example:
        yield part("templated", example["templated"])
    yield ""
