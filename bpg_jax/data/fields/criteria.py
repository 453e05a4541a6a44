"""Several criteria with weights, as one rating."""

import math

from bpg_jax.data.containers.text import Row, nested
from bpg_jax.data.fields.layout import spelling
from bpg_jax.data.fields.numbers import RatingParser, to_number
from bpg_jax.data.notes import Notes
from bpg_jax.errors import UserError

_HOLDERS = ("rating", "ratings", "criteria", "conversation_rating")  # May hold them as an object.


class Criteria:
    """The rating is the sum of weight times value, over the sum of the weights' sizes."""

    def __init__(self, text: str) -> None:
        self.weights: dict[str, float] = {}
        for part in text.split(","):
            name, _, weight = part.partition("=")
            number = to_number(weight) if weight else 1.0
            if not name.strip() or not number or not math.isfinite(number):
                raise UserError(
                    f"--criteria has {part!r} where NAME=WEIGHT belongs. Write 'helpful=2,rude=-1'."
                )
            self.weights[name.strip()] = number
        self._unseen = set(self.weights)

    def rate(self, row: Row, place: str, parse: RatingParser, notes: Notes) -> None:
        """Sets the row's rating, in place of any that it has."""
        holders = [name for name in _HOLDERS if isinstance(row.get(name), dict)]
        fields = {
            spelling(k): v
            for part in (row, *map(row.get, holders))
            for k, v in (part or {}).items()
        }
        values = {x: parse.apart(fields.get(spelling(x), nested(row, x))) for x in self.weights}
        given = {name: value for name, value in values.items() if value is not None}
        self._unseen -= given.keys()
        if 0 < len(given) < len(values):
            notes.change("some of the --criteria are empty, so the reply counts as unrated", place)
        total = sum(self.weights[name] * value for name, value in given.items())
        rating = total / sum(map(abs, self.weights.values())) if given == values else None
        for name in ("ratings", "label"):
            row.pop(name, None)
        row["conversation_rating" if "conversation_rating" in holders else "rating"] = rating

    def finish(self) -> None:
        if self._unseen:
            raise UserError(f"No row has the criterion {min(self._unseen)!r}. Check --criteria.")
