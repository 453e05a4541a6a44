"""An audit of a data file, before any training. Without a model it streams, and loads no JAX."""

import collections
import dataclasses
import itertools
import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bpg_jax.data import audit
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.notes import Notes, counted
from bpg_jax.data.ratings import single_ratings, winsorised
from bpg_jax.data.reading import merge_repeats, scan
from bpg_jax.data.records import Record
from bpg_jax.data.text_audit import TextAudit
from bpg_jax.data.usage import Usage
from bpg_jax.files import PathLike
from bpg_jax.models.options import Loading
from bpg_jax.options import overridden

_BAR, _SHOWN_TEXT = 30, 400  # Characters.
_EXAMPLES, _SHOWN_TURNS = 3, 6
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
        facts = {
            "agreement": "unknown" if self.agreement is None else f"{self.agreement:.2f}",
            "several ratings": several,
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
        return "\n".join(lines + ([f"warning: {w}" for w in self.warnings] or ["No warnings."]))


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
                yield part(f"  {label}"[:10], json.dumps(turn[name], ensure_ascii=False))
    yield part("ratings", ", ".join(f"{x:g}" for x in example["ratings"]) or "none")
    if "templated" in example:
        yield part("templated", example["templated"])
    yield ""


def check(
    data: Data, model: PathLike | None = None, *, columns: Columns = Columns(), **flags: Any
) -> Audit:
    """Audits `data`. With `model`, also whether logged token ids and log-probs are that model's."""
    columns, loading = overridden(flags, columns, Loading())
    notes, tally, usage = Notes(), _Tally(), Usage()
    stream = scan(data, columns, "replies", notes, usage)
    first = list(itertools.islice(stream, _EXAMPLES))
    records: Iterable[Record] = itertools.chain(first, stream)
    if model is not None:
        records = list(records)
    ratings = single_ratings(tally.numbered(records))
    values = ratings.values
    replies = tally.rated if len(values) else tally.unrated
    if len(values) and tally.first_unrated:
        notes.skip("with no rating", tally.first_unrated, len(tally.unrated.sources))
    agreement = audit.agreement(ratings)
    result = Audit(
        replies=len(replies.sources),
        prompts=len(replies.prompts),
        ratings=len(values),
        mean_rating=float(values.mean()) if len(values) else None,
        histogram=audit.histogram(values),
        raters=len(np.unique(ratings.raters[ratings.raters >= 0])),
        agreement=agreement.correlation,
        replies_with_several_ratings=agreement.replies,
        duplicates=len(replies.sources) - len(replies.texts),
        repeated_ratings=audit.repeated_ratings(ratings),
        outliers=int((winsorised(values) != values).sum()),
        longest_reply=replies.text.longest,
        unfinished=replies.text.unfinished,
        skipped=dict(notes.skipped),
        behaviour=_by_source(replies.sources),
        columns_used=usage.used,
        columns_unused=usage.unused,
        examples=[_example(record) for record in first],
        warnings=notes.warnings() + audit.warnings_about(ratings) + replies.text.warnings(),
    )
    if model is None:
        return result
    rated = merge_repeats(record for record in records if record.ratings)
    return _with_model(result, rated or list(records), first, model, loading)


def _example(record: Record) -> dict[str, Any]:
    tools = record.prompt[0].tools if record.prompt else ""
    return {
        "prompt": [message.as_dict() for message in record.prompt],
        "completion": record.completion,
        "ratings": list(record.ratings),
        "extras": json.loads(record.reply_extras or "{}"),
        "finished": record.finished,
        "place": record.place,
    } | ({"tools": json.loads(tools)} if tools else {})


class _Replies:
    """Counts that need hashes of the text, not the text."""

    def __init__(self) -> None:
        self.sources: list[str | None] = []  # One for each reply.
        self.prompts: set[int] = set()
        self.texts: set[int] = set()
        self.text = TextAudit()

    def add(self, record: Record) -> None:
        prompt = hash(record.prompt)
        self.sources.append(record.logprob_source)
        self.prompts.add(prompt)
        self.texts.add(hash((prompt, record.completion, record.reply_extras)))
        self.text.add(record)


class _Tally:
    def __init__(self) -> None:
        self.rated, self.unrated = _Replies(), _Replies()
        self.first_unrated: str | None = None

    def numbered(self, records: Iterable[Record]) -> Iterator[tuple[int, Record]]:
        """Passes on the rated records, each with the number of its reply."""
        numbers: dict[int, int] = {}
        for record in records:
            if not record.ratings:
                self.first_unrated = self.first_unrated or record.place
                self.unrated.add(record)
                continue
            number = numbers.setdefault(hash(record.identity), len(numbers))
            if number == len(self.rated.sources):
                self.rated.add(record)
            elif self.rated.sources[number] is None:
                self.rated.sources[number] = record.logprob_source
            yield number, record


def _by_source(sources: Iterable[str | None]) -> dict[str, int]:
    return dict(collections.Counter(source or "starting_model" for source in sources))


def _with_model(
    result: Audit, records: list[Record], first: list[Record], name: PathLike, loading: Loading
) -> Audit:
    # These load JAX.
    from bpg_jax.inference.behaviour import logged_sources
    from bpg_jax.inference.scoring import encode_for
    from bpg_jax.inference.verification import verify
    from bpg_jax.jobs.inputs import encoding_warnings
    from bpg_jax.models.folder import load_model

    model = load_model(name, **loading.keywords)
    examples = encode_for(model, records)
    verified = verify(model, examples)
    for example, record in zip(result.examples, first, strict=True):
        if one := encode_for(model, [record]):
            prompt, reply = (
                model.tokenizer.spell(x.tolist()) for x in (*one.prompts, *one.replies)
            )
            example |= {"templated": prompt + reply, "prompt_tokens": len(one.prompts[0])}
    return dataclasses.replace(
        result,
        too_long=len(examples.too_long),
        long_prompts=len(examples.cut),
        behaviour=_by_source(logged_sources(verified.examples, model)),
        warnings=result.warnings + verified.warnings + encoding_warnings(model, examples),
    )
