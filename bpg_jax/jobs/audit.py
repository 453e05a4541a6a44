"""What `check` found: as fields for programs, and in words for people."""

import dataclasses
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from bpg_jax.data.notes import counted
from bpg_jax.data.raters import RaterReport

_BAR, _SHOWN_TEXT = 30, 400  # Characters.
_SHOWN_TURNS, _SHOWN_RATERS = 6, 12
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
    ratings: int
    mean_rating: float | None  # Over all single ratings, on the file's own scale.
    histogram: dict[str, int]
    raters: int  # Those that are named.
    by_rater: list[RaterReport]
    conversation_ratings: int  # Of `ratings`, those of whole conversations,
    comparisons: int  # and half of those that are a side of a comparison.
    corrections: int
    agreement: float | None  # The correlation between two ratings of one reply.
    replies_with_several_ratings: int
    duplicates: int  # Replies with the prompt and the text of an earlier one.
    repeated_ratings: int  # By a rater who had already rated that reply.
    outliers: int
    longest_reply: int  # In characters.
    unfinished: int  # Cut by the bot's length limit.
    too_long: int | None = None  # Over the model's limit, and so left out. None without a model.
    long_prompts: int | None = None  # They lose their oldest turns. None without a model.
    skipped: dict[str, int]  # Rows, by reason.
    behaviour: dict[str, int]  # Replies, by where their probability would come from.
    columns_used: list[str]
    columns_unused: list[str]
    examples: list[dict[str, Any]]  # The first records as read and, with a model, as it sees them.
    warnings: list[str]

    def __str__(self) -> str:
        lines = [line for x in enumerate(self.examples, 1) for line in _example_lines(*x)]
        lines += [f"{counted(self.replies, 'reply')} to {counted(self.prompts, 'prompt')}"]
        if self.ratings:
            raters = f" by {counted(self.raters, 'rater')}" if self.raters else ""
            lines += [f"{counted(self.ratings, 'rating')}{raters}, mean {self.mean_rating:.4g}", ""]
            width, most = max(map(len, self.histogram)), max(self.histogram.values())
            for label, count in self.histogram.items():
                bar = "#" * round(_BAR * count / most)
                lines.append(f"  {label:>{width}}  {count:>{len(f'{most:,}')},}  {bar}".rstrip())
        several = counted(self.replies_with_several_ratings, "reply")
        too_long = f"{self.too_long or 0:,} replies, {self.long_prompts or 0:,} prompts"
        other = {
            "whole conversation": self.conversation_ratings,
            "comparison": self.comparisons,
            "correction": self.corrections,
        }
        facts = {
            "agreement": "unknown" if self.agreement is None else f"{self.agreement:.2f}",
            "several ratings": several,
            "other feedback": ", ".join(counted(n, x) for x, n in other.items() if n) or "none",
            "duplicate replies": f"{self.duplicates:,}",
            "outlying ratings": f"{self.outliers:,}",
            "longest reply": counted(self.longest_reply, "character"),
            "cut off": counted(self.unfinished, "reply"),
            "too long": "unknown without --model" if self.too_long is None else too_long,
            "skipped": counted(sum(self.skipped.values()), "row"),
            "probabilities": ", ".join(f"{_SOURCES[k]} {n:,}" for k, n in self.behaviour.items()),
            "columns used": ", ".join(self.columns_used),
            "columns not used": ", ".join(self.columns_unused) or "none",
        }
        lines += ["", *(f"{name:<18} {fact}" for name, fact in facts.items()), ""]
        lines += _rater_lines(self.by_rater)
        return "\n".join(lines + ([f"warning: {w}" for w in self.warnings] or ["No warnings."]))


def _rater_lines(reports: list[RaterReport]) -> Iterator[str]:
    if not reports:
        return
    yield f"{'rater':<18} ratings    mean  shared  agreement"
    for x in sorted(reports, key=lambda x: (not x.fault, -x.ratings))[:_SHOWN_RATERS]:
        figure = "unknown" if x.agreement is None else f"{x.agreement:.2f}"
        figures = f"{x.ratings:>7,} {x.mean:>7.3g} {x.shared:>7,} {figure:>10}"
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
    yield part("ratings", ", ".join(f"{x:g}" for x in example["ratings"]) or "none")
    for name, label in (("conversation_rating", "whole chat"), ("correction", "correction")):
        if name in example:
            yield part(label, str(example[name]))
    if "templated" in example:
        yield part("templated", example["templated"])
    yield ""
