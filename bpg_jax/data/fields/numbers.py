"""Numbers, ids and ratings as people and spreadsheets spell them."""

import functools
import math
import re
import unicodedata
from typing import Any

from bpg_jax.data.notes import shown
from bpg_jax.errors import UserError

MAX_RATING = 1e15

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# Skin tones and the emoji variation selector say nothing about a thumb's direction.
_PLAIN = str.maketrans("−_", "- ", "\ufe0f\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff")
_THUMBS = {
    **dict.fromkeys(["👍", "up", "thumbs up", "thumbs-up", "true", "yes"], 1.0),
    **dict.fromkeys(["👎", "down", "thumbs down", "thumbs-down", "false", "no"], 0.0),
}
# Thumbs too, unless --rating_words shows that they are steps of a longer scale.
_VERDICTS = {
    **dict.fromkeys(["good", "like", "liked", "positive", "helpful", "upvote", "thumbsup"], 1.0),
    **dict.fromkeys(["bad", "dislike", "disliked", "negative", "unhelpful", "not helpful"], 0.0),
    **dict.fromkeys(["downvote", "thumbsdown"], 0.0),
}
_THUMBS_AND_VERDICTS = _THUMBS | _VERDICTS
_UNRATED = ("", "-", "--", "–", "—", "n/a", "na", "#n/a", "null", "none", "unrated")


def folded(text: str) -> str:
    """Text without the differences of case, width and spacing that people do not mean."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).casefold().split())


_word = functools.lru_cache(maxsize=256)(folded)  # A file spells few different ratings.


def to_number(value: Any, *, decimal_comma: bool = False) -> float | None:
    """None if `value` is no number. `decimal_comma` settles what "1,250" means."""
    if isinstance(value, float):
        return value
    if type(value) is int:
        return float(value) if abs(value) < 1e300 else math.inf
    if not isinstance(value, str):
        return None
    if len(value) < 3 and value.isdecimal():  # Most ratings in most tables.
        return float(value)
    if not _NUMBER.fullmatch(text := _word(value)):
        return None
    if not decimal_comma and _COULD_BE_THOUSANDS.fullmatch(text):
        raise UserError(
            f"the comma in {shown(value)} could mark decimals or thousands. "
            f"Write {text.replace(',', '.')} or {text.replace(',', '')}."
        )
    return float(text.replace(",", "."))


def is_thumb(value: Any) -> bool:
    return isinstance(value, (str, bool)) and folded(str(value)) in _THUMBS_AND_VERDICTS


def looks_like_rating(text: str) -> bool:
    return is_thumb(text) or bool(_NUMBER.fullmatch(folded(text)))


def to_name(value: Any) -> str | None:
    """An id as text, so that 7, 7.0 and "7" name the same thing."""
    if type(value) is str:
        return value.strip() or None
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() or None


class RatingParser:
    """Turns ratings into numbers, and sees that all are on one scale."""

    def __init__(self, words: str | None = None, *, scale: tuple[float, float] = (0, 1)) -> None:
        self._words = dict(map(_word_and_number, words.split(","))) if words else {}
        self._thumbs = _THUMBS if self._words else _THUMBS_AND_VERDICTS
        self.decimal_comma, self._scale = False, scale
        self._thumb: Any = None  # The last thumb seen, and the last number off their 0-1 scale.
        self._off_scale: float | None = None

    def __call__(self, value: Any) -> float | None:
        """None means unrated."""
        if value is None:
            return None
        if self._words or isinstance(value, (str, bool)):
            if (word := _word(str(value))) in self._words:
                return self._words[word]
            if word in _UNRATED:
                return None
            if word in self._thumbs:
                self._thumb = value
                self._refuse_mixed_scales()
                return self._thumbs[word]
        number = to_number(value, decimal_comma=self.decimal_comma)
        if number is None:
            raise UserError(
                f"the rating {shown(value)} is not a number. Correct it, check --rating_column, or "
                "say what words mean: --rating_words='bad=0,good=1,n/a=' (no number: unrated)."
            )
        if not abs(number) <= MAX_RATING:
            raise UserError(
                f"the rating {shown(value)} is not a finite number of size {MAX_RATING:g} or less. "
                "Correct it, or leave it empty (null) if the reply is unrated."
            )
        if not 0 <= number <= 1:
            self._off_scale = number
            self._refuse_mixed_scales()
        return number

    def apart(self, value: Any) -> float | None:
        """A rating that may be on a scale of its own."""
        other = RatingParser()
        other._words, other._thumbs = self._words, self._thumbs
        other.decimal_comma = self.decimal_comma
        return other(value)

    def reads(self, value: Any) -> bool:
        """Whether `value` spells a rating, or the lack of one."""
        if not isinstance(value, str):
            return not isinstance(value, (list, dict))
        word = _word(value)
        is_word = word in self._words or word in self._thumbs or word in _UNRATED
        return is_word or bool(_NUMBER.fullmatch(word))

    def _refuse_mixed_scales(self) -> None:
        if self._thumb is not None and self._scale != (0, 1):
            raise UserError(
                f"the rating {shown(self._thumb)} could mean any number from {self._scale[0]:g} to "
                f"{self._scale[1]:g}. Write one, or say --rating_words='{self._thumb}=NUMBER'."
            )
        if self._thumb is not None and self._off_scale is not None:
            raise UserError(
                f"the ratings mix {shown(self._thumb)} with numbers such as {self._off_scale:g}. "
                f"Put it on their scale with --rating_words='{self._thumb}=NUMBER'."
            )


def _word_and_number(pair: str) -> tuple[str, float | None]:
    word, _, text = pair.rpartition("=")
    number = to_number(text)
    if not word.strip() or (text.strip() and (number is None or abs(number) > MAX_RATING)):
        raise UserError(
            f"--rating_words has {pair!r} where WORD=NUMBER belongs. Write 'bad=0,ok=0.5,good=1'."
        )
    return folded(word), number
