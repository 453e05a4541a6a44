"""The sentence that opens a report: what is known, on the strongest evidence that there is."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Headline(NamedTuple):
    sentence: str
    tone: str  # "better", "worse" or "inconclusive"


_BLIND = {
    "better": "In a blind test, {who} preferred the new bot to the old one.",
    "worse": "In a blind test, {who} preferred the old bot. Do not release the new one.",
    "inconclusive": "A blind test could not tell the new bot from the old one.",
}
_FROM_LOGS = {
    "better": "Fresh ratings suggest that the new bot is better than the old one.",
    "worse": "Fresh ratings suggest that the new bot is worse than the old one.",
}


def headline(
    run: Mapping[str, Any], evaluation: Any, blind: Any, by_model: bool, stock: list[str]
) -> Headline:
    """`evaluation` and `blind` are the results of `evaluate` and `compare`, or None."""
    result = run["result"]
    if blind:
        who = "a model acting as rater" if by_model else "people"
        sentence, tone = _BLIND[blind.verdict].format(who=who), blind.verdict
    elif evaluation and evaluation.verdict in _FROM_LOGS:
        sentence, tone = _FROM_LOGS[evaluation.verdict], evaluation.verdict
    elif run["command"] != "train":
        sentence, tone = (
            "This bot imitates past conversations. It has learned from no rating yet.",
            "inconclusive",
        )
    elif not result["selected_epoch"]:
        sentence, tone = (
            "The ratings taught the bot nothing that held up, so it is unchanged.",
            "inconclusive",
        )
    else:
        sentence, tone = (
            "The bot has changed, and no blind test has yet shown whether it is better.",
            "inconclusive",
        )
    if stock or result.get("alarms"):
        fault = "Its replies have grown alike" if stock else "Some of its replies break down"
        return Headline(
            f"{sentence} {fault}: read some first.", tone.replace("better", "inconclusive")
        )
    return Headline(sentence, tone)
