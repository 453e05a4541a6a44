import collections
import random

import numpy as np
import pytest

from bpg_jax.data.records import Message, Record
from bpg_jax.data.variants import Varier
from bpg_jax.data.words import words

NAMES = [f"{first}{last}" for first in ("Al", "Bo", "Cy", "Di", "Ed") for last in "abcdefgh"]
FRUITS = [f"fruit{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
TOOLS = [f"tool{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
DAYS = ("Monday", "Tuesday", "Friday")
SYSTEM = Message("system", "You work for Acme.")


def record(*turns, reply=None, **fields):
    said = [Message(("user", "assistant")[n % 2], text) for n, text in enumerate(turns)]
    return Record(prompt=(SYSTEM, *said), completion=reply, **fields)


PROMPTS = [
    record(f"Hi, I am {NAMES[n % 40]}. I want {n + 2} of the {thing} on {DAYS[n % 3]}.")
    for n, thing in enumerate((FRUITS + TOOLS) * 2)
]


def vectors_of(spelled):
    """Words are alike if they are of one sort."""
    sorts = [[x.startswith("fruit"), x.startswith("tool"), x.endswith("day")] for x in spelled]
    return np.array(sorts, float)


def copies(example, *others, prompts=PROMPTS, count=200):
    vary, chance = Varier([example, *others], prompts, [], vectors_of), random.Random(0)
    return [vary(example, chance) for _ in range(count)]


def test_particulars_change_alike_in_every_turn_and_the_reply():
    example = record(
        "Hello, I am Zoe and I want the fruitzz.",
        "How many, Zoe?",
        "Just 500 please.",
        reply="Fruitzz it is, Zoe: Acme will send the 500.",
    )
    made = copies(example)
    for copy in made:
        thing, _, _, name, *_, number = words(copy.completion)
        assert name.title() in (*NAMES, *DAYS)
        assert number.isdigit()
        assert number != "500"
        assert number in words(copy.last_turn)
        assert copy.completion == (
            f"{thing.title()} it is, {name.title()}: Acme will send the {number}."
        )
        assert [x.content for x in copy.prompt[:3]] == [
            SYSTEM.content,
            f"Hello, I am {name.title()} and I want the {thing}.",
            f"How many, {name.title()}?",
        ]
    sorts = collections.Counter(words(copy.completion)[0][:4] for copy in made)
    assert sorts["frui"] > 0.85 * len(made)
    assert len({copy.completion for copy in made}) > 150


def test_a_name_from_a_short_list_is_a_particular_too():
    made = copies(record("Come on Friday.", reply="See you on Friday."))
    days = collections.Counter(copy.completion.split()[-1] for copy in made)
    assert {day for day, _ in days.most_common(2)} == {"Monday.", "Tuesday."}


def test_the_rest_of_the_last_turn_is_blurred():
    turn = "one two three four five six seven eight nine ten"
    made = [words(copy.last_turn) for copy in copies(record(turn, reply="Well counted."))]
    kept = np.mean([len(set(said) & set(turn.split())) for said in made])
    assert 7.5 < kept < 8.5
    assert 1.5 < np.mean([len(said) for said in made]) - kept < 2.5


def test_a_word_of_one_example_is_never_put_in_another():
    refused = record("Do you sell the fruita?", reply="No fruita, sorry.")
    made = copies(record("Do you sell the fruitb?", reply="Yes, we have fruitb."), refused)
    assert len({copy.completion for copy in made}) > 10
    assert not any("fruita" in copy.completion for copy in made)


@pytest.mark.parametrize(
    "example",
    [
        record("How much is the fruita?", reply="The fruita costs $3."),
        record("图书馆几点开门", reply="图书馆九点开门"),
        record("A fruita", reply="One fruita", reply_extras='{"reasoning_content": "A fruita."}'),
    ],
    ids=["a figure of its own", "no spaces", "reasoning"],
)
def test_a_reply_that_a_swap_would_spoil_is_left_as_written(example):
    prompts = [*PROMPTS, record("博物院在哪里")]
    assert {copy.reply for copy in copies(example, prompts=prompts)} == {example.reply}


@pytest.mark.parametrize("prompts", [[], [Record(prompt=())], [record("")]])
def test_with_no_words_to_lend_the_reply_stays(prompts):
    for example in (record("I am Zoe", reply="Hi Zoe"), Record(prompt=(), completion="Hi")):
        assert {x.completion for x in copies(example, prompts=prompts)} == {example.completion}
