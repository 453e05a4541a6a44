import pytest

from bpg_jax.data.words import repeats_a_phrase, words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We don't open at 9.", ["we", "don't", "open", "at", "9"]),
        ("图书馆9点open", ["图", "书", "馆", "9", "点", "open"]),
        ("スープです。", ["ス", "ー", "プ", "で", "す"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
    ],
)
def test_words_are_found_in_any_script(text, expected):
    assert words(text) == expected


@pytest.mark.parametrize(
    "sound",
    ["We open at nine.", "图书馆九点开门，图书馆五点关门。", "ห้องสมุดเปิดเวลาเก้าโมงเช้า"],
)
def test_a_loop_is_a_repeated_phrase_and_a_sound_reply_is_not(sound):
    assert not repeats_a_phrase(words(sound))
    assert repeats_a_phrase(words(sound * 2))
