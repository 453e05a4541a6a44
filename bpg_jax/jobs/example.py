"""`example`: small files of the kinds that a team brings, from the demo's simulated world."""

import csv
import dataclasses
import io
import random
from collections.abc import Iterable, Sequence

from bpg_jax import files
from bpg_jax.data import simulated
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.jobs.guard import guarded

_RATINGS, _UNSEEN = 300, 100
_RUBRIC = "Deal with the guest's question in a sentence or two. Do not snap, and sell nothing.\n"
_ABOUT = """Everything here is simulated: the guests, a restaurant's past agents, and the rater.

ratings.csv      the agents' replies, each rated from 0 to 2
rubric.txt       what the rater was told
examples.csv     a good reply to each kind of message
new_prompts.csv  other guests' messages, for a test
"""


@dataclasses.dataclass(frozen=True)
class Example:
    out: str
    ratings: int

    def __str__(self) -> str:
        return f"Wrote an example in {self.out}. {_ABOUT}".rstrip()


@guarded
def example(out: PathLike = "example") -> Example:
    """Writes simulated ratings, a rubric, examples and unseen prompts, the same every time."""
    chance, exchanges = random.Random(0), dict[str, tuple[str, int]]()
    while len(exchanges) < _RATINGS + _UNSEEN:
        question, reply, needed = simulated.exchange(chance)
        exchanges[question] = reply, simulated.rate(reply, needed, chance)
    rows = [(asked, *rest, "simulated", "model") for asked, rest in exchanges.items()]
    header = ("prompt", "completion", "rating", "rater", "labelled_by")
    texts = {
        "README.txt": _ABOUT,
        "rubric.txt": _RUBRIC,
        "ratings.csv": _table([header, *rows[:_RATINGS]]),
        "examples.csv": _table([header[:2], *simulated.good_exchanges(chance)]),
        "new_prompts.csv": _table(row[:1] for row in (header, *rows[_RATINGS:])),
    }
    folder = files.as_path(out)
    if folder.is_file() or any(
        (folder / name).exists() and (folder / name).read_bytes() != text.encode()
        for name, text in texts.items()
    ):
        raise UserError(f"{out} already holds other work. Choose another --out.")
    for name, text in texts.items():
        files.write_text(folder / name, text)
    return Example(str(out), _RATINGS)


def _table(rows: Iterable[Sequence[object]]) -> str:
    csv.writer(stream := io.StringIO(), lineterminator="\n").writerows(rows)
    return stream.getvalue()
