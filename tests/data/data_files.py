"""Small data files for the readers' tests."""

import json

from bpg_jax.data.columns import Columns
from bpg_jax.data.feedback import merge_repeats
from bpg_jax.data.notes import Notes
from bpg_jax.data.reading import scan


def jsonl(path, *rows):
    return text(path, "".join(json.dumps(row) + "\n" for row in rows))


def text(path, content, encoding="utf-8"):
    path.write_bytes(content.encode(encoding))
    return path


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def read(path, need="ratings", **columns):
    """The merged records, and all the warnings as one string."""
    notes = Notes()
    records = merge_repeats(scan(path, Columns(**columns), need, notes))
    return records, " ".join(notes.warnings())


def values(record):
    """Its ratings, with 1 for each comparison that it won, 0.5 for a tie and 0 for a loss."""
    kinds = {"rating": lambda x: x, "comparison": lambda x: 2 - x}
    return tuple(kinds[x.kind](x.value) for x in record.feedback if x.kind in kinds)


def brief(records):
    """(the prompt's texts joined by "|", the completion, its `values`) for each record."""
    return [("|".join(m.content for m in r.prompt), r.completion, values(r)) for r in records]
