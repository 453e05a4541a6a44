"""What an adapter is, and how a row passes down a table of them."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from bpg_jax.data.containers.text import Row, Rows
from bpg_jax.data.fields.layout import Layout, spelling
from bpg_jax.data.notes import Notes
from bpg_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Context:
    layout: Layout
    notes: Notes
    wants_prompts: bool  # Then a conversation that awaits a reply gives a row too.


class Adapter(NamedTuple):
    """`convert` sees the rows that have any field among `marks`, or every row if there are none.

    It yields the rows to go on with: the same row if that is not its shape after all.
    """

    shape: str  # For messages.
    marks: tuple[str, ...]
    convert: Callable[[str, Row, Context], Iterable[tuple[str, Row]]]


class Adapters:
    def __init__(self, table: Sequence[Adapter], context: Context) -> None:
        self._table, self._context = table, context
        self._next = functools.lru_cache(maxsize=1024)(self._find)

    def apply(self, place: str, row: Row, start: int = 0) -> Rows:
        """What the adapters from `start` on make of the row."""
        if (index := self._next(tuple(row), start)) is None:
            yield place, row
            return
        adapter = self._table[index]
        try:
            parts = list(adapter.convert(place, row, self._context))
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"{place} is not shaped like {adapter.shape} ({error!r:.100}). Mend or remove it."
            ) from None
        for part in parts:
            yield from self.apply(*part, index + 1)

    def _find(self, header: tuple[str, ...], start: int) -> int | None:
        names = set(map(spelling, header))
        for index, adapter in enumerate(self._table[start:], start):
            if not adapter.marks or not names.isdisjoint(map(spelling, adapter.marks)):
                return index
        return None


def column_of(row: Row, name: str) -> str | None:
    """The row's own spelling of a name."""
    return name if name in row else next((x for x in row if spelling(x) == spelling(name)), None)


def value_of(row: Row, name: str) -> Any:
    return row.get(column_of(row, name) or name)


def without(row: Row, *names: str) -> Row:
    return {name: value for name, value in row.items() if name not in names}


def as_turns(prompt: Any) -> list[Any]:
    return prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
