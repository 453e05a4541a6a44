"""What raters were told: which instructions count now, and the words that they name."""

from collections.abc import Sequence

import numpy as np

from bpg_jax.data.records import Record
from bpg_jax.data.table import Table
from bpg_jax.data.words import words
from bpg_jax.judging.measurements import WORD_SLOTS, slots_of

_STEM = 5  # Letters that two forms of a word must share, as "apologise" and "apology" do.


def under_present_rubric(table: Table, rows: np.ndarray, rubric: str) -> np.ndarray:
    """Those of `rows` that were given under `rubric` or, if none was, under the last to appear.

    Feedback that names no rubric counts as given under it.
    """
    stated = np.array([label.rubric or "" for label in table.label_list], object)
    used = list(dict.fromkeys(filter(None, stated[np.unique(table.labels[rows])])))
    present = rubric if rubric in used or not used else used[-1]
    return rows & ((stated == present) | (stated == ""))[table.labels]


def stem_slots(text: str) -> np.ndarray:
    """A number for each distinct stem."""
    return np.unique(slots_of(word[:_STEM] for word in words(text)))


def named_stems(records: Sequence[Record], rubric: str) -> np.ndarray:
    """For each slot, its rarity among the replies if a rubric has that stem, and otherwise 0."""
    rubrics = {rubric, *(entry.rubric or "" for record in records for entry in record.feedback)}
    named, rarity = stem_slots(" ".join(rubrics)), np.zeros(WORD_SLOTS, np.float32)
    if len(named):
        said = np.concatenate([stem_slots(record.reply.text) for record in records])
        using = np.bincount(said, minlength=WORD_SLOTS)[named]
        rarity[named] = np.log((1 + len(records)) / (1 + using))
    return rarity
