"""An audit of a data file, before any training. Without a model it streams, and loads no JAX."""

import collections
import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from bpg_jax.data.agreement import Wording
from bpg_jax.data.columns import Columns
from bpg_jax.data.containers.opening import Data
from bpg_jax.data.feedback import merge_repeats
from bpg_jax.data.notes import Notes
from bpg_jax.data.reading import scan
from bpg_jax.data.records import LOSS, TIE, WIN, Record
from bpg_jax.data.table import build_table
from bpg_jax.data.text_audit import TextAudit
from bpg_jax.data.usage import Usage
from bpg_jax.files import PathLike
from bpg_jax.jobs.audit import Audit, audit_fields
from bpg_jax.models.options import Loading
from bpg_jax.options import overridden

_EXAMPLES = 3


def check(
    data: Data, model: PathLike | None = None, *, columns: Columns = Columns(), **flags: Any
) -> Audit:
    """Audits `data`. With `model`, also whether logged token ids and log-probs are that model's."""
    columns, loading = overridden(flags, columns, Loading())
    notes, tally, usage = Notes(), _Tally(), Usage(is_audit=True)
    stream = scan(data, columns, "replies", notes, usage)
    first = list(itertools.islice(stream, _EXAMPLES))
    records: Iterable[Record] = itertools.chain(first, stream)
    if model is not None:
        records = list(records)
    table = build_table(tally.numbered(records))
    found = audit_fields(table, tally.wording)
    replies = tally.rated if tally.rated.sources else tally.unrated
    if tally.rated.sources and tally.first_unrated:
        notes.skip("with no rating", tally.first_unrated, len(tally.unrated.sources))
    about = found["warnings"] if len(table) or not tally.corrections else []
    if not len(table) and usage.rating_flag:
        about = [f"No reply is rated. If a column holds ratings, name it: {usage.rating_flag}"]
    found["warnings"] = notes.warnings() + about + replies.text.warnings()
    result = Audit(
        replies=len(replies.sources),
        prompts=len(replies.prompts),
        **found,
        corrections=tally.corrections,
        duplicates=len(replies.sources) - len(replies.texts),
        longest_reply=replies.text.longest,
        unfinished=replies.text.unfinished if replies.text.knows_endings else None,
        skipped=dict(notes.skipped),
        behaviour=_by_source(replies.sources),
        columns_used=usage.used,
        columns_unused=usage.unused,
        read_as=usage.read_as,
        examples=[_example(record) for record in first],
    )
    if model is None:
        return result
    rated = merge_repeats(x for x in records if x.feedback)
    return _with_model(result, rated or list(records), first, model, loading)


def _example(record: Record) -> dict[str, Any]:
    tools = record.prompt[0].tools if record.prompt else ""
    compared = [x for x in record.feedback if x.kind == "comparison"]
    criteria = [x.criterion for x in record.feedback if x.kind == "rating"]
    names = {WIN: "win", TIE: "tie", LOSS: "loss"} if record.fields.get("rank") is None else {}
    further = {
        "tools": json.loads(tools or "null"),
        "conversation_rating": record.conversation_rating,
        "correction": record.correction,
        "comparisons": [names.get(x.value, f"rank {x.value:g}") for x in compared] or None,
        "criteria": criteria if any(criteria) else None,
    }
    return {
        "prompt": [message.as_dict() for message in record.prompt],
        "completion": record.completion,
        "ratings": list(record.ratings),
        "extras": json.loads(record.reply_extras or "{}"),
        "finished": record.finished,
        "place": record.place,
    } | {name: value for name, value in further.items() if value is not None}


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
        self.wording, self.corrections = Wording(), 0

    def numbered(self, records: Iterable[Record]) -> Iterator[tuple[int, Record]]:
        """Passes on the rated records, each with the number of its reply."""
        numbers: dict[int, int] = {}
        for record in records:
            if "correction" in record.fields or "judgements" in record.fields:
                self.corrections += record.correction is not None
            if not record.feedback:
                self.first_unrated = self.first_unrated or record.place
                self.unrated.add(record)
                continue
            number = numbers.setdefault(hash(record.identity), len(numbers))
            if number == len(self.rated.sources):
                self.rated.add(record)
                self.wording.add(number, record)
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

    model = load_model(name, replies=records, **loading.keywords)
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
