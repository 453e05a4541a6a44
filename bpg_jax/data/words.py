"""The one way in which text is split into words, in any script."""

from collections.abc import Sequence

import regex

# These scripts put no spaces between words, so each letter, with its marks, stands for one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+"
WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|{_LETTERS}(?:['’]{_LETTERS})*", regex.VERSION1)
_IS_UNSPACED = regex.compile(_UNSPACED)
_PHRASE = 3  # Words,
_LETTERS_A_WORD = 3  # or this many times as many letters of a script without spaces.


def words(text: str) -> list[str]:
    """In lower case."""
    return WORD.findall(text.lower())


def repeats_a_phrase(reply: Sequence[str]) -> bool:
    """Whether some run of these `words` comes twice."""
    is_unspaced = 2 * sum(bool(_IS_UNSPACED.match(word)) for word in reply) > len(reply)
    size = _PHRASE * _LETTERS_A_WORD if is_unspaced else _PHRASE
    phrases = [tuple(reply[first : first + size]) for first in range(len(reply) - size + 1)]
    return len(set(phrases)) < len(phrases)
