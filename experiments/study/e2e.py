"""The E2E restaurant descriptions (Novikova, Dušek and Rieser): their files and their measures."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np

from bpg_jax import files
from bpg_jax.data.columns import Columns
from bpg_jax.data.reading import read_rated, read_records, read_replies
from bpg_jax.data.records import Record, rated

# The attributes whose values a description repeats word for word, and the values that they take.
_CLOSED = {
    "eatType": ("pub", "coffee shop"),  # "restaurant" is also the word for any of them.
    "food": ("chinese", "english", "fast food", "french", "indian", "italian", "japanese"),
    "area": ("riverside", "city centre"),
}
LITERAL = ("name", "near", *_CLOSED)
# The others are paraphrased, so a pattern can tell only that the subject came up.
_SUBJECTS = {
    "priceRange": r"pric|cheap|expensive|£|cost|afford|pounds",
    "customer rating": r"rat(ed|ing)|star|review|out of",
    "familyFriendly": r"famil|child|kid|adult",
}
GAP = 0.2


def attributes(prompt: str) -> dict[str, str]:
    return {name: value.lower() for name, value in re.findall(r"(\w[\w ]*)\[(.*?)\]", prompt)}


def coverage(prompt: str, reply: str) -> float:
    """The share of the prompt's literal attribute values that the reply spells out."""
    values = [value for name, value in attributes(prompt).items() if name in LITERAL]
    return float(np.mean([_says(reply, value) for value in values]))


def subject_coverage(prompt: str, reply: str) -> float:
    """As `coverage`, counting price, rating and families too where the reply brings them up."""
    found = [
        _says(reply, value) if name in LITERAL else bool(re.search(_SUBJECTS[name], reply.lower()))
        for name, value in attributes(prompt).items()
    ]
    return float(np.mean(found))


def wrong_attributes(prompt: str, reply: str) -> int:
    """How many kinds of place, cuisines and areas the reply names that the prompt does not."""
    return sum(
        _says(reply, value) and not _says(prompt, value)
        for value in itertools.chain(*_CLOSED.values())
    )


def _says(text: str, value: str) -> bool:
    return bool(
        re.search(rf"\b{re.escape(value)}\b", " ".join(text.lower().replace("-", " ").split()))
    )


def rated_pairs(records: Sequence[Record]) -> list[tuple[int, int]]:
    """(better, worse) indexes of replies to one prompt whose ratings differ by more than 0.2."""
    by_prompt = collections.defaultdict(list)
    for index, record in enumerate(records):
        by_prompt[record.prompt].append(index)
    means = [np.mean(record.ratings) for record in records]
    pairs = (pair for rows in by_prompt.values() for pair in itertools.permutations(rows, 2))
    return [(one, other) for one, other in pairs if means[one] - means[other] > GAP + 1e-9]


def read_unrated(folder: files.PathLike) -> list[Record]:
    columns = Columns(prompt_column="mr", completion_column="ref")
    return read_replies(files.as_path(folder) / "trainset.csv", columns)


def read_ratings(folder: files.PathLike) -> list[Record]:
    """People's ratings from 0 to 1: rated.jsonl if there is one, else derived from quality.csv.

    A row of quality.csv is one worker's scores for five descriptions. Each is capped at 100,
    divided by 100 and centred on its row. A reply whose mean is then m is rated 0.5 + 2m, clipped.
    """
    if (derived := files.as_path(folder) / "rated.jsonl").exists():
        return read_rated(derived)
    columns = Columns(prompt_column="mr", completion_column="ref{i}", rating_column="quality{i}")
    records = read_records(files.as_path(folder) / "quality.csv", columns)
    scores = np.minimum([record.ratings[0] for record in records], 100).reshape(-1, 5) / 100
    by_reply = collections.defaultdict(list)
    for record, score in zip(records, (scores - scores.mean(1, keepdims=True)).flat, strict=True):
        by_reply[Record(prompt=record.prompt, completion=record.completion)].append(score)
    return [
        dataclasses.replace(reply, feedback=rated(float(np.clip(0.5 + 2 * np.mean(values), 0, 1))))
        for reply, values in by_reply.items()
    ]
