"""Who rates the waves. Both kinds store each answer as it comes, and never ask for it again."""

import dataclasses
from typing import Protocol

from bpg_jax.data.records import Record
from bpg_jax.data.writing import write_records
from bpg_jax.errors import UserError
from bpg_jax.jobs.waves.folder import TEST, WaveFolder
from bpg_jax.rating.blind import Answer, Item, Terms, rated_row, shuffled_items
from bpg_jax.rating.programs import Asking, RatingFunction, name_of_program
from bpg_jax.rating.sources import read_written


class Raters(Protocol):
    """A wave's replies are in the folder's `asked` file before it is opened."""

    work_meanwhile: bool  # Whether they can rate while the bot trains.

    @property
    def is_closed(self) -> bool: ...

    def replies_for(self, ratings: int) -> int:
        """How many replies these ratings cover."""

    def open(self, wave: int | str, ratings: int) -> None:
        """Starts asking for at most these ratings."""

    def finish(self, wave: int | str, ratings: int, *, now: bool = False) -> None:
        """Returns once the wave's `rated` file is whole. `now` gives up the answers yet to come."""

    def spent(self, wave: int | str) -> int:
        """The ratings that a finished wave took."""


@dataclasses.dataclass
class Program:
    """A function, or a model."""

    folder: WaveFolder
    function: RatingFunction
    terms: Terms
    seed: int
    work_meanwhile = False
    is_closed = False

    def replies_for(self, ratings: int) -> int:
        return ratings

    def open(self, wave: int | str, ratings: int) -> None:
        """Nothing is asked until `finish`."""

    def finish(self, wave: int | str, ratings: int, *, now: bool = False) -> None:
        items, path = items_of(self.folder, wave, self.seed), self.folder.rated(wave)
        asking = Asking(self.function, [item.records[0] for item in items], path, keep=True)
        if path.exists() and not asking.so_far:
            return
        try:
            with asking.ratings(self.terms.scale):
                self._write(wave, items, asking.so_far)
        except UserError as error:
            self._write(wave, items, asking.so_far)
            raise UserError(
                f"{error}\nEvery rating so far is kept in {self.folder.work}, and the same call "
                "goes on from there."
            ) from error.__cause__

    def spent(self, wave: int | str) -> int:
        return len(items_of(self.folder, wave, self.seed))

    def _write(self, wave: int | str, items: list[Item], given: dict[int, float | None]) -> None:
        name = name_of_program(self.function)
        terms = dataclasses.replace(self.terms, is_blind=wave == TEST)
        rows = [
            rated_row(record, [Answer(rating, name)], terms)
            for row, rating in sorted(given.items())
            if rating is not None
            for record in items[row].records
        ]
        if rows:
            write_records(self.folder.rated(wave), rows)


def records_of(folder: WaveFolder, wave: int | str) -> list[Record]:
    return read_written(folder.asked(wave))


def items_of(folder: WaveFolder, wave: int | str, seed: int) -> list[Item]:
    return shuffled_items(records_of(folder, wave), seed)
