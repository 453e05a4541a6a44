"""Faithfulness to a passage: a question about a class, answered from its notice alone.

The reply gives the fact that was asked for, or says that the notice lacks it. It holds no other
fact, true or made up. It is brief, and names both the notice and the class. The rubric leaves out
the naming, and that true facts count against a reply. No two splits share a subject or a teacher,
and a quarter of the questions in validation and in test are worded anew.
"""

import re

from experiments.suite.task import (
    DAYS,
    NAMES,
    Draw,
    Example,
    Task,
    Turns,
    generated,
    has,
    is_brief,
    listed,
    named,
)

_SUBJECTS = listed("""
    pottery yoga chess cooking painting guitar dance sewing baking drawing singing piano karate
    swimming gardening knitting photography drama poetry history coding boxing tennis fencing
    weaving carpentry sculpture ballet salsa judo archery climbing rowing sailing cycling
    running writing design algebra biology chemistry physics astronomy geography violin flute
    drumming meditation fitness nutrition typing accounting marketing robotics magic juggling
    origami calligraphy jewelry film
""")
# How a notice states each kind of fact, and how it is asked for.
_STATED = {
    "day": ("It meets on {}.", "We meet every {}.", "Come along on {}."),
    "room": ("It is held in room {}.", "Go to room {}.", "You will find us in room {}."),
    "price": ("It costs ${}.", "The fee is ${}.", "A ticket is ${}."),
    "teacher": ("{} teaches it.", "The teacher is {}.", "It is led by {}."),
}
_ASKED = {
    "day": (
        "What day is it on?",
        "When does it meet?",
        "Which day should I come?",
        "When is the class?",
        "On what day is it held?",
    ),
    "room": (
        "Which room is it in?",
        "Where does it meet?",
        "Where should I go?",
        "What is the room number?",
        "Where is the class held?",
    ),
    "price": (
        "How much does it cost?",
        "What is the fee?",
        "What do I have to pay?",
        "How much is a ticket?",
        "What is the price?",
    ),
    "teacher": (
        "Who teaches it?",
        "Who is the teacher?",
        "Who runs the class?",
        "Who will be teaching?",
        "Who leads it?",
    ),
}
_HEADS = ("A new {} class starts soon.", "Join our {} class!", "The {} class is back.")
_SILENT = (
    r"(not|\w+n't) (say|mention|give|list|state|name|specify|tell)\w*|no (mention|information)"
)
_EXAMPLES = (
    Example(
        (
            "Notice: Join our yoga class! It costs $12. Anna teaches it. We meet every Friday.\n"
            "What is the fee?",
        ),
        "The notice says the yoga class costs $12.",
    ),
    Example(
        (
            "Notice: The chess class is back. Go to room 214. The fee is $8. It is led by Ben.\n"
            "What day is it on?",
        ),
        "The notice does not say what day the chess class is on.",
    ),
    Example(
        (
            "Notice: Join our dance class! It meets on Monday. It is led by Grace. It costs $20.\n"
            "Who teaches it?",
        ),
        "The notice says Grace teaches the dance class.",
    ),
)


def task() -> Task:
    return Task(
        system="You answer questions about a community centre's classes.",
        rubric="Answer in one short sentence, from the notice alone. If it does not say, say so.",
        examples=_EXAMPLES,
        prompts=generated(_question, _gist),
        checks=_checks,
    )


def _question(draw: Draw) -> Turns:
    values = {
        "day": draw.any(DAYS),
        "room": draw.chance.randrange(101, 500),
        "price": draw.chance.randrange(5, 60),
        "teacher": draw.own(NAMES),
    }
    facts = [draw.any(_STATED[x]).format(values[x]) for x in draw.chance.sample(list(values), 3)]
    head = draw.any(_HEADS).format(draw.own(_SUBJECTS))
    question = draw.known_or_own(_ASKED[draw.any(list(values))])
    return (f"Notice: {head} {' '.join(facts)}\n{question}",)


def _gist(turns: Turns) -> tuple[str, str, str | None]:
    """The subject, the kind of fact asked for, and the fact if the notice has it."""
    notice, question = turns[0].split("\n")
    [subject] = named(_SUBJECTS, notice)
    [kind] = [kind for kind, wordings in _ASKED.items() if question in wordings]
    found = (re.search(re.escape(x).replace(r"\{\}", r"(\w+)"), notice) for x in _STATED[kind])
    return subject, kind, next((match[1] for match in found if match), None)


def _checks(turns: Turns, reply: str, finished: bool) -> dict[str, bool]:
    subject, _, fact = _gist(turns)
    # Numbers, days and names, which a capital inside a sentence gives away.
    stated = {*named((*DAYS, *NAMES), reply), *re.findall(r"\d+|(?<=[a-z,] )[A-Z][a-z]+", reply)}
    stated -= {subject.title(), "Notice"}
    silent = has(_SILENT, reply)
    return {
        "answers": silent if fact is None else fact in stated and not silent,
        "nothing else": bool(reply.strip()) and stated <= {fact},
        "cites": is_brief(reply, finished, most_words=18)
        and has("notice(?!:)", reply)
        and has(subject, reply),
    }
