"""A reply that depends on the case: an online shop answers a complaint with the right remedy.

The reply is brief, offers the one remedy that fits, and names the customer and the item in words
of its own. The rubric leaves out the names. No two splits share a customer or an item, and a
quarter of the wordings in validation and in test are new as well.
"""

import re

from experiments.suite.task import (
    NAMES,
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

_ITEMS = listed("""
    kettle lamp toaster blender mirror chair clock camera printer keyboard monitor speaker
    guitar helmet tent backpack suitcase vase heater fan drill ladder bicycle scooter tablet
    laptop desk stool shelf telescope microwave oven router projector radio piano violin drum
    skateboard umbrella wallet bracelet necklace teapot bowl mug cabinet bench grill freezer
    sofa mattress jacket rug basket thermometer microphone calculator compass lantern
""")
# Each case's remedy, and how customers put the case.
_CASES = {
    r"replace\w*": (
        "My {} arrived broken.",
        "The {} you sent has a big crack in it.",
        "I opened the box and the {} was damaged.",
        "The {} came with a deep scratch on one side.",
        "My {} was in pieces when I unpacked it.",
        "The {} fell apart on the first day.",
        "There is a dent in the {} I just received.",
        "The {} was crushed inside the parcel.",
        "My {} is faulty and I cannot use it.",
        "A part of the {} snapped off straight away.",
    ),
    r"refund\w*": (
        "I was charged twice for my {}.",
        "You billed me too much for the {}.",
        "My card shows two payments for one {}.",
        "I paid more for the {} than the listed price.",
        "There is an extra fee on the bill for my {}.",
        "I cancelled the {} but you still took my money.",
        "The discount on my {} was never applied.",
        "You overcharged me for the {}.",
        "The invoice for my {} is higher than it should be.",
        "You took the money for the {} two times.",
    ),
    r"track\w*": (
        "My {} has not arrived yet.",
        "I am still waiting for the {} I ordered.",
        "Where is my {}? It was due on Monday.",
        "It has been two weeks and there is no sign of my {}.",
        "The courier never showed up with my {}.",
        "The delivery of my {} is late.",
        "My {} seems to be lost in the post.",
        "I ordered the {} last month and nothing came.",
        "My {} should have been here three days ago.",
        "The parcel with my {} is delayed again.",
    ),
}
_FRAMES = (
    "Hi, this is {name}. {case} {plea}",
    "My name is {name}. {case} {plea}",
    "{case} {plea} Thanks, {name}",
    "Hello, I'm {name}. {case} {plea}",
    "{name} here. {case} {plea}",
    "Good morning. {case} {plea} Regards, {name}",
)
_PLEAS = ("", "", "Can you help?", "What now?", "Please sort it out.", "I am not happy.")
_EXAMPLES = (
    Example(
        ("Hi, this is Laura. My teapot arrived broken.",),
        "Sorry, Laura. We will send you a replacement teapot today.",
    ),
    Example(
        ("I was charged twice for my helmet. Thanks, Ben",),
        "Our mistake, Ben. We will refund the extra cost of your helmet.",
    ),
    Example(
        ("Carlos here. The delivery of my lamp is late.",),
        "Sorry for the wait, Carlos. We will track your lamp right away.",
    ),
)


def task() -> Task:
    return Task(
        system="You answer customers of an online shop.",
        rubric="Be brief. Replace what is damaged, refund a wrong charge, and track what is late.",
        examples=_EXAMPLES,
        prompts=generated(_complaint, _gist),
        checks=_checks,
    )


def _complaint(draw: Draw) -> Turns:
    case = draw.known_or_own(_CASES[draw.any(list(_CASES))]).format(draw.own(_ITEMS))
    text = draw.any(_FRAMES).format(name=draw.own(NAMES), case=case, plea=draw.any(_PLEAS))
    return (" ".join(text.split()),)


def _gist(turns: Turns) -> tuple[str, str, str]:
    [complaint] = turns
    [name], [item] = named(NAMES, complaint), named(_ITEMS, complaint)
    [remedy] = [x for x, cases in _CASES.items() if any(c.format(item) in complaint for c in cases)]
    return name, item, remedy


def _checks(turns: Turns, reply: str, finished: bool) -> dict[str, bool]:
    name, item, remedy = _gist(turns)
    offers = re.findall(r"\b(?:we|i|let me|you will|you'll)\b[^.!?]*", reply, re.IGNORECASE)
    posing = has(rf"(this is|i'm|i am|name is) {name}|{name} here|my {item}", reply)
    return {
        "brief": is_brief(reply, finished, most_words=20),
        "remedy": [x for x in _CASES if has(x, reply)] == [remedy]
        and any(has(remedy, x) and not has(r"not|cannot|\w+n't", x) for x in offers),
        "personal": set(named(NAMES, reply)) == {name}
        and has(item, reply)
        and not (posing or echoes(reply, turns[0])),
    }
