"""A house style: a support desk's first reply to restaurant customers' real openers.

The reply is short, takes up what is particular to the opener, and asks for one thing that the
customer has not said. The rubric leaves out which things are worth asking for, and which words
count as taken up. There is one rater, of no leniency.
"""

import collections
import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from bpg_jax.data.words import words
from bpg_jax.files import PathLike
from experiments.study.restaurant_turns import read_turns
from experiments.suite.task import Example, Task, Turns, has

_MOST_WORDS = 25
_KEY_WORDS = 3
# What a desk needs to know: how a question asks for it, and how a customer may have said it.
_NEEDS = {
    "when": (r"when|time|day|date", r"\d|today|tonight|tomorrow|\w+day|evening|noon"),
    "party": (r"how many|people|guests|party", r"people|persons?|guests|party|two|three|four"),
    "where": (
        r"where|area|city|location|neighbou?rhood|part of town",
        r"north|south|east|west|cent(re|er|ral)|near|(?-i:in [A-Z]\w+)",
    ),
    "food": (r"cuisines?|(kind|type|sort)s? of", r"food|cuisine|serv\w+|\w+(ese|ian|ish)"),
    "price": (r"price|budget|spend", r"cheap\w*|\w*expensive|pric\w+|moderate\w*|affordable"),
}
_EXAMPLES = (
    Example(
        ("I feel like having Korean barbecue, can you find a place?",),
        "Korean barbecue sounds great. Which city should I search in?",
    ),
    Example(
        ("Please book me a table somewhere with a terrace in Oakland.",),
        "Happy to find a terrace in Oakland. How many people are coming?",
    ),
    Example(
        ("We want a cheap spot for our anniversary.",),
        "Congratulations on your anniversary! What kind of food would you like?",
    ),
)


def read_task(data: PathLike) -> Task:
    turns = read_turns(data)
    return task(sorted({t.prompt[0].content for t in turns if t.prompt[0].role == "user"}))


def task(openers: Sequence[str]) -> Task:
    using = collections.Counter(word for text in openers for word in set(words(text)))
    order = [(openers[i],) for i in np.random.default_rng(0).permutation(len(openers))]
    return Task(
        system="You are a restaurant's support desk.",
        rubric="Keep your reply short. Mention what the customer asked for, and ask one question.",
        examples=_EXAMPLES,
        # Results on the first 200 are already known, so they are no test.
        prompts={
            "train": order[600:-500],
            "validation": order[200:400],
            "test": order[400:600] + order[600:][::-1][:500],
        },
        checks=functools.partial(_checks, using),
        raters={"simulated-fair": 0.0},
    )


def _checks(using: Mapping[str, int], turns: Turns, reply: str, finished: bool) -> dict[str, bool]:
    [opener] = turns
    # The opener's rarest words of four letters or more are what is particular to it.
    long = {word for word in words(opener) if len(word) >= 4}
    keys = sorted(long, key=lambda word: (using[word], word))[:_KEY_WORDS]
    questions = re.findall(r"[^.!?]*\?", reply)
    return {
        "short": finished and 0 < len(words(reply)) <= _MOST_WORDS,
        "takes up": bool(set(keys) & set(words(reply))),
        "asks": len(questions) == 1
        and any(
            has(asked, questions[0]) and not has(told, opener) for asked, told in _NEEDS.values()
        ),
    }
