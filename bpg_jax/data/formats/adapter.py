"""What an adapter is, and how a row passes down a table of them."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import pickle
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.names import spelling
from bpg_jax.data.fields.scores import Scores
from bpg_jax.data.notes import Notes
from bpg_jax.errors import UserError

Placed = tuple[str, Row]

_BATCH = 256  # Rows.


@dataclasses.dataclass
class Context:
    layout: Layout
    notes: Notes
    scores: Scores
    wants_prompts: bool = False  # Then a conversation that awaits a reply gives a row too.
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)  # As in the row's `Plan`.

    def explain(self, place: str, error: UserError) -> UserError:
        """Adds the place and, if the file has its own name for what is wrong, that name."""
        words = f"{error}".replace(",", " ").split(maxsplit=2)
        column = self.renamed.get(words[1]) if words[0] == "the" else None
        return UserError(f"{place}, column {column!r}: {error}" if column else f"{place}: {error}")


class Adapter(NamedTuple):
    """`convert` sees the rows that have any field among `marks`, or every row if there are none.

    It yields the rows to go on with: the same row if that is not its shape after all. `fits`
    spares it such rows, where they are common.
    """

    shape: str  # For messages.
    marks: tuple[str, ...]
    convert: Callable[[str, Row, Context], Iterable[Placed]]
    fits: Callable[[Row], Any] | None = None


class Spool:
    """Rows that can be gone through more than once. All but the latest few are on disk."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._batches = 0
        self._latest: list[Placed] = []

    def append(self, placed: Placed) -> None:
        self._latest.append(placed)
        if len(self._latest) == _BATCH:
            pickle.dump(self._latest, self._file)
            self._batches, self._latest = self._batches + 1, []

    def __iter__(self) -> Rows:
        self._file.seek(0)
        for _ in range(self._batches):
            yield from pickle.load(self._file)
        yield from self._latest


class Gatherer(NamedTuple):
    """An adapter for rows that refer to one another. It sees all of a file's at once."""

    shape: str
    marks: tuple[str, ...]
    convert: Callable[[Spool, Context], Iterable[Placed]]
    fits: Callable[[Row], Any] | None = None


class Adapters:
    def __init__(
        self, table: Sequence[Adapter | Gatherer], context: Context, stack: contextlib.ExitStack
    ) -> None:
        self._table, self._context = table, context
        self._marked = functools.lru_cache(maxsize=1024)(self._find)
        self._held: dict[int, Spool] = collections.defaultdict(lambda: Spool(stack))

    def apply(self, place: str, row: Row, start: int = 0) -> list[Placed]:
        """What the adapters from `start` on make of the row, so far."""
        for index, adapter in self._marked(tuple(row), start):
            if adapter.fits and not adapter.fits(row):
                continue
            if isinstance(adapter, Gatherer):
                self._held[index].append((place, row))
                return []
            try:
                parts = list(adapter.convert(place, row, self._context))
            except UserError as error:
                raise self._context.explain(place, error) from None
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise UserError(
                    f"{place} is not shaped like {adapter.shape} ({error!r:.100}). Mend or remove "
                    "it."
                ) from None
            if len(parts) == 1:
                return self.apply(*parts[0], index + 1)
            return [done for part in parts for done in self.apply(*part, index + 1)]
        return [(place, row)]

    def end_of_file(self) -> Rows:
        for index, gatherer in enumerate(self._table):
            if index in self._held and isinstance(gatherer, Gatherer):
                for part in gatherer.convert(self._held.pop(index), self._context):
                    yield from self.apply(*part, index + 1)

    def _find(self, header: tuple[str, ...], start: int) -> list[tuple[int, Adapter | Gatherer]]:
        names = set(map(spelling, header))
        return [
            (index, adapter)
            for index, adapter in enumerate(self._table[start:], start)
            if not adapter.marks or not names.isdisjoint(map(spelling, adapter.marks))
        ]


def as_turns(prompt: Any) -> list[Any]:
    return prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]


def name_for(place: str, content: Any) -> str:
    """For a comparison or a conversation that the file does not name."""
    return hashlib.blake2b(ascii((place, content)).encode(), digest_size=8).hexdigest()
