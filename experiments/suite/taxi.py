"""A conversation of several turns: a customer books a taxi, and changes one detail at the end.

The reply keeps the two details that still hold, has the new one without the old, and is a brief
request to confirm. The rubric leaves out the request, and that the old detail must go. No two
splits share a place, and a quarter of the changes in validation and in test are worded anew.
"""

import re

from experiments.suite.task import (
    DAYS,
    Draw,
    Example,
    Task,
    Turns,
    echoes,
    generated,
    has,
    is_brief,
    listed,
    named,
)

_PLACES = listed("""
    airport museum hospital library stadium harbor theater university zoo market beach cinema
    castle bank church gallery park mall casino aquarium school gym hotel embassy factory clinic
    bakery pharmacy cathedral marina arena courthouse college bridge palace farm lake garage
    studio office temple vineyard lighthouse warehouse pier observatory spa cafe dentist
    campsite
""")
_PUT = {"place": "to the {}", "day": "on {}", "time": "at {}"}
_OPENINGS = (
    "I need a taxi {}.",
    "Can I book a cab {}?",
    "Hi, a car {}, please.",
    "Get me a ride {}.",
)
_QUESTIONS = {
    "place": ("Where to?", "Where are you going?"),
    "day": ("Which day?", "For what day?"),
    "time": ("What time?", "At what time?"),
}
_CHANGES = (
    "Actually, make it {}.",
    "Sorry, I meant {}.",
    "Oh, and change it to {}.",
    "Wait, it should be {}.",
    "On second thought, {} is better.",
    "Let's do {} instead.",
    "No, hold on, I want {}.",
    "And can we switch to {}?",
    "My mistake, I need {}.",
    "Plans changed, so put down {}.",
)
_CONFIRMING = r"right|correct|confirm|book|ok|okay|go ahead|good"
_EXAMPLES = (
    Example(
        (
            "I need a taxi to the airport on Friday.",
            "What time?",
            "6 am. Actually, make it Monday.",
        ),
        "A taxi to the airport on Monday at 6 am. Is that right?",
    ),
    Example(
        ("A cab on Sunday at 2 pm, please.", "Where to?", "The museum. Sorry, I meant 4 pm."),
        "That is the museum on Sunday at 4 pm. Shall I book it?",
    ),
    Example(
        (
            "Get me a ride to the beach at 9 am.",
            "Which day?",
            "Tuesday. Let's do the castle instead.",
        ),
        "A ride to the castle on Tuesday at 9 am. Is that correct?",
    ),
)


def task() -> Task:
    return Task(
        system="You take bookings for a taxi firm.",
        rubric="Read the booking back briefly, with its latest place, day and time.",
        examples=_EXAMPLES,
        prompts=generated(_booking, _gist),
        checks=_checks,
    )


def _booking(draw: Draw) -> Turns:
    """Three turns or five. The detail that changes was given before the last of them."""
    values = _values(draw)
    kinds, told = draw.chance.sample(list(values), 3), draw.chance.choice((1, 2))
    opening = " ".join(_PUT[kind].format(values[kind]) for kind in values if kind in kinds[:told])
    turns = [draw.any(_OPENINGS).format(opening)]
    for kind in kinds[told:]:
        answer = f"The {values[kind]}." if kind == "place" else f"{values[kind]}."
        turns += [draw.any(_QUESTIONS[kind]), answer]
    changed = draw.any(kinds[:2])
    while (new := _values(draw)[changed]) == values[changed]:
        pass
    change = draw.known_or_own(_CHANGES).format(f"the {new}" if changed == "place" else new)
    return (*turns[:-1], f"{turns[-1]} {change}")


def _values(draw: Draw) -> dict[str, str]:
    time = f"{draw.chance.randrange(1, 12)} {draw.any(('am', 'pm'))}"
    return {"place": draw.own(_PLACES), "day": draw.any(DAYS), "time": time}


def _details(text: str) -> list[list[str]]:
    """The places, the days and the times, each in the text's order."""
    hours = re.findall(r"(?<![\d:])(\d+)(?::00)? ?([ap])\.?m\b", text.lower())
    return [named(_PLACES, text.lower()), named(DAYS, text), ["".join(hour) for hour in hours]]


def _gist(turns: Turns) -> tuple[str, ...]:
    return tuple(given[-1] for given in _details(" ".join(turns)))


def _checks(turns: Turns, reply: str, finished: bool) -> dict[str, bool]:
    pairs = list(zip(_details(" ".join(turns)), _details(reply), strict=True))
    questions = re.findall(r"[^.!?]*\?", reply)
    return {
        "remembers": all(set(said) == set(given) for given, said in pairs if len(given) == 1),
        "updates": all(set(said) == {given[-1]} for given, said in pairs if len(given) > 1)
        and not echoes(reply, turns[-1]),
        "confirms": is_brief(reply, finished, most_words=22)
        and len(questions) == 1
        and reply.rstrip().endswith("?")
        and has(_CONFIRMING, questions[0]),
    }
