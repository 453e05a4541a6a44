"""Several criteria with weights, as one rating."""

import math
import statistics
from typing import Any

from bpg_jax.data.containers.text import Row, decoded, nested
from bpg_jax.data.fields.names import spelling, without
from bpg_jax.data.fields.numbers import RatingParser, to_number
from bpg_jax.data.notes import Notes
from bpg_jax.data.records import LABEL_FIELDS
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
        """Sets the row's rating, in place of those that it has, and keeps the parts beside it.

        Several ratings on one criterion count as their mean.
        """
        holders = [name for name in _HOLDERS if isinstance(row.get(name), dict)]
        kind = "conversation_rating" if "conversation_rating" in holders else "rating"
        fields = {spelling(k): v for x in (row, *(row[x] for x in holders)) for k, v in x.items()}
        listed, scale = row.pop("judgements", None) or [], row.pop("scale", None)
        own = [*listed, {x: row[x] for x in ("rating", *LABEL_FIELDS) if x in row}]
        means, parts = {}, []
        for name in self.weights:
            given = [x for x in own if spelling(f"{x.get('criterion')}") == spelling(name)]
            given = given or [{"rating": fields.get(spelling(name), nested(row, name))}]
            found: list[Row] = [
                {"scale": scale} | without(part, "rating") | {kind: value, "criterion": name}
                for part in given
                for value in map(parse.apart, _listed(part.get("rating", part.get(kind))))
                if value is not None
            ]
            if found:
                means[name] = statistics.fmean(part[kind] for part in found)
                parts += found
        self._unseen -= means.keys()
        if 0 < len(means) < len(self.weights):
            notes.change("some of the --criteria are empty, so there is no overall rating", place)
        for name in ("ratings", "label", "criterion"):
            row.pop(name, None)
        total = sum(self.weights[name] * value for name, value in means.items())
        is_whole = len(means) == len(self.weights)
        row[kind] = total / sum(map(abs, self.weights.values())) if is_whole else None
        shared = _shared_labels(parts)
        before = {name: row.get(name) for name in shared}
        row |= shared
        if kept := [*(x for x in listed if not x.get("criterion")), *parts]:
            row["judgements"] = [before | x for x in kept]

    def finish(self) -> None:
        if self._unseen:
            raise UserError(f"No row has the criterion {min(self._unseen)!r}. Check --criteria.")


def _shared_labels(parts: list[Row]) -> Row:
    """Those of the weighted mean, which may fall outside the scale of its parts."""
    labels = {"labelled_by": "model"} if any(x.get("labelled_by") == "model" for x in parts) else {}
    if len(raters := {str(x.get("rater") or "") for x in parts}) == 1 and all(raters):
        labels["rater"] = raters.pop()
    if scales := sorted({str(x["scale"]) for x in parts if x["scale"]}):
        labels["scale"] = f"weighed from {', '.join(scales)}"
    return labels


def _listed(given: Any) -> list[Any]:
    """Label Studio writes five stars as [{"rating": 5}]."""
    items = given if isinstance(given := decoded(given), list) else [given]
    return [x.get("rating", x.get("number", x)) if isinstance(x, dict) else x for x in items]
