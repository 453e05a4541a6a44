"""The demo's world: a restaurant's support desk, its past agents and a rater, all simulated.

The agents often brush a guest off, snap at them or tack on a sales pitch. A model that imitates
them does the same, and only the ratings say that this is bad.
"""

import random
from typing import Any, NamedTuple


class Topic(NamedTuple):
    questions: tuple[str, ...]
    answers: tuple[str, ...]
    needed: tuple[str, ...]  # What a reply must contain to have dealt with the question.
    brush_off: str


_TOPICS = {
    "booking": Topic(
        (
            "A table for {party} on {day} at {time}, please.",
            "Can you seat {party} of us at {time} on {day}?",
        ),
        (
            "You are booked for {party} on {day} at {time}.",
            "I have booked {day} at {time} for {party}.",
        ),
        ("booked", "{party}", "{day}", "{time}"),
        "Use the form on our website.",
    ),
    "cancelling": Topic(
        ("Please cancel my table on {day}.", "We cannot come on {day} at {time} after all."),
        ("Your table on {day} is cancelled.", "I have cancelled your booking for {day}."),
        ("cancelled", "{day}"),
        "That is not my department.",
    ),
    "hours": Topic(
        ("How late are you open on {day}?", "Is the kitchen still open at {time} on {day}?"),
        ("We serve until midnight on {day}.", "On {day} the kitchen is open until midnight."),
        ("midnight", "{day}"),
        "It is written on the door.",
    ),
    "allergy": Topic(
        (
            "Can you make the {dish} without {allergen}?",
            "I cannot eat {allergen}. Is the {dish} safe?",
        ),
        (
            "The chef can make the {dish} without {allergen}.",
            "Just ask for the {dish} without {allergen}.",
        ),
        ("{dish}", "without {allergen}"),
        "No idea what goes into it.",
    ),
    "complaint": Topic(
        ("My {dish} was cold on {day}.", "We waited an hour for the {dish} on {day}."),
        (
            "I am sorry about the {dish}. We will refund it.",
            "Sorry, we will refund the {dish} today.",
        ),
        ("refund", "{dish}"),
        "Nobody else has complained.",
    ),
}
_DETAILS = {
    "party": ("two", "three", "four", "five", "six", "eight"),
    "day": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"),
    "time": ("noon", "1 pm", "6 pm", "7 pm", "8 pm", "9 pm"),
    "dish": ("soup", "risotto", "curry", "salad", "pie", "lasagne", "tart", "stew"),
    "allergen": ("nuts", "gluten", "eggs", "dairy", "sesame"),
}
_GREETINGS = ("", "Hello. ", "Hi there. ", "Good evening. ", "Excuse me. ", "Quick question. ")
_SIGN_OFFS = ("", " Thanks.", " Thank you.", " Let me know.")
_SNAP, _PITCH = "Calm down. ", " Buy our loyalty card!"
_HABITS = {"brush off": 0.4, "snap": 0.15, "pitch": 0.55}
_RATER_NOISE = 0.3  # How often a rating is one point off.


def conversation(chance: random.Random) -> list[dict[str, str]]:
    """One or two exchanges with a past agent."""
    messages = []
    for _ in range(chance.randint(1, 2)):
        question, topic, details = _question(chance)
        answer = _agent_reply(chance, topic, details)
        messages += [
            {"role": "user", "content": question},
            {"role": "assistant", "content": answer},
        ]
    return messages


def exchange(chance: random.Random) -> tuple[str, str, list[str]]:
    """A question, a past agent's reply, and what a reply needs to contain."""
    question, topic, details = _question(chance)
    needed = [phrase.format(**details) for phrase in topic.needed]
    return question, _agent_reply(chance, topic, details), needed


def good_exchanges(chance: random.Random) -> list[tuple[str, str]]:
    """A question and a faultless reply on each topic."""
    exchanges = []
    for topic in _TOPICS.values():
        details = _details(chance)
        exchanges.append((topic.questions[0].format(**details), topic.answers[0].format(**details)))
    return exchanges


def request(chance: random.Random) -> dict[str, Any]:
    """A record with a prompt and, for the rater, what its reply needs to contain."""
    earlier = conversation(chance)[:2] if chance.random() < 0.5 else []
    question, topic, details = _question(chance)
    return {
        "prompt": [*earlier, {"role": "user", "content": question}],
        "needed": [phrase.format(**details) for phrase in topic.needed],
    }


def rate(reply: str, needed: list[str], chance: random.Random) -> int:
    """2 for dealing with the question, less 1 for each bad habit, give or take some noise."""
    deserved = 2 * all(phrase in reply for phrase in needed)
    deserved = max(deserved - sum(habit.strip() in reply for habit in (_SNAP, _PITCH)), 0)
    slip = chance.choice((-1, 1)) * (chance.random() < _RATER_NOISE)
    return min(max(deserved + slip, 0), 2)


def _question(chance: random.Random) -> tuple[str, Topic, dict[str, str]]:
    topic = chance.choice(list(_TOPICS.values()))
    details = _details(chance)
    question = chance.choice(topic.questions).format(**details)
    return chance.choice(_GREETINGS) + question + chance.choice(_SIGN_OFFS), topic, details


def _details(chance: random.Random) -> dict[str, str]:
    return {name: chance.choice(values) for name, values in _DETAILS.items()}


def _agent_reply(chance: random.Random, topic: Topic, details: dict[str, str]) -> str:
    answer = chance.choice(topic.answers).format(**details)
    if chance.random() < _HABITS["brush off"]:
        answer = topic.brush_off
    answer = _SNAP * (chance.random() < _HABITS["snap"]) + answer
    return answer + _PITCH * (chance.random() < _HABITS["pitch"])
