"""A tally of what a reader left out or changed, so that none of it happens in silence."""

import collections

_MOST_NAMED = 20


class Notes:
    """Counts rows by what happened to them, and remembers where it first did."""

    def __init__(self) -> None:
        self.skipped: collections.Counter[str] = collections.Counter()
        self._changed: collections.Counter[str] = collections.Counter()
        self._first: dict[str, str] = {}
        self._places: dict[str, list[str]] = {}
        self.remarks: dict[str, None] = {}

    def skip(self, reason: str, place: str, rows: int = 1) -> None:
        """`reason` completes "Skipped 3 rows ..."."""
        self.skipped[reason] += rows
        self._first.setdefault(reason, place)

    def damaged(self, reason: str, place: str) -> None:
        """As `skip`, for rows that someone can mend, and so must find."""
        self.skip(reason, place)
        if len(places := self._places.setdefault(reason, [])) < _MOST_NAMED:
            places.append(place)

    def change(self, what: str, place: str) -> None:
        """`what` completes "In 3 rows, ..."."""
        self._changed[what] += 1
        self._first.setdefault(what, place)

    def first(self, text: str) -> str | None:
        """Where this was first noted, if it was."""
        return self._first.get(text)

    def remark(self, sentence: str) -> None:
        """About a whole file or column."""
        self.remarks[sentence] = None

    def warnings(self) -> list[str]:
        tallies = [
            f"{form.format(counted(count, 'row'), text)} ({self._where(text, count)})."
            for form, tally in (("Skipped {} {}", self.skipped), ("In {}, {}", self._changed))
            for text, count in tally.items()
        ]
        return [*tallies, *self.remarks]

    def _where(self, text: str, count: int) -> str:
        places = self._places.get(text)
        more = "; ..." * (count > _MOST_NAMED)
        return "; ".join(places) + more if places else f"first: {self._first[text]}"


def counted(count: int, noun: str) -> str:
    """ "1 reply", "2,000 replies"."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "e" * noun.endswith("s") + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def shown(value: object) -> str:
    """A value from a user's file, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
