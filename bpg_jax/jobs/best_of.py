"""`sample --best_of`: a judge keeps one of several replies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bpg_jax.data.records import Record
from bpg_jax.errors import UserError
from bpg_jax.files import PathLike
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.readings import read
from bpg_jax.jobs.inputs import whole_examples
from bpg_jax.terminal import log

if TYPE_CHECKING:
    from bpg_jax.judging.folder import StoredJudge

_MOST = 256
_AT_ONCE = 32  # Groups whose readings are held together.


def chooser(judge: PathLike | None, best_of: int, decoding: Decoding) -> "StoredJudge | None":
    """Refuses, before anything is drawn, flags that would choose nothing."""
    if not 1 <= best_of <= _MOST:
        raise UserError(f"--best_of={best_of} is out of range. It must be from 1 to {_MOST}.")
    if judge is None and best_of == 1:
        return None
    if judge is None:
        raise UserError("--best_of needs a --judge to choose: the --out of `bpg judge`.")
    if best_of == 1:
        raise UserError("--judge has nothing to choose among. Add --best_of=4, or leave it out.")
    if decoding.temperature == 0:
        raise UserError("At --temperature=0 every draw is the same. Raise it for --best_of.")
    from bpg_jax.judging.folder import load_judge  # A plain `sample` starts sooner without SciPy.

    stored = load_judge(judge)
    if not stored.judge.summary.trusted:
        log.warning(stored.judge.summary.fit_in_words())
    return stored


def best_rows(stored: "StoredJudge", drawn: Sequence[Record], best_of: int) -> list[int]:
    """The best of each run of `best_of`. One that was cut off wins only if all of them were."""
    kept, step = [], _AT_ONCE * best_of
    for first in range(0, len(drawn), step):
        examples = whole_examples(stored.model, list(drawn[first : first + step]))
        worth = stored.judge.worth(stored.judge.describe(examples, read(stored.model, examples)))
        finished = np.array([record.finished for record in examples.records])
        ranks = np.lexsort((worth.reshape(-1, best_of), finished.reshape(-1, best_of)))
        kept += (first + np.arange(0, len(examples), best_of) + ranks[:, -1]).tolist()
    return kept
