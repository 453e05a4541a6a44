"""The decision that opens a report, on the strongest evidence that there is."""

from typing import Any, NamedTuple

from bpg_jax.evaluation.report.run import Run
from bpg_jax.evaluation.report.trial import Trial


class Headline(NamedTuple):
    sentence: str
    advice: str
    tone: str = "inconclusive"  # Or "better" or "worse".


_TEST_IT = "Before you release it, have people rate both bots blind, on new prompts."


def headline(run: Run | None, trial: Trial | None, evaluation: Any, faults: list[str]) -> Headline:
    """`evaluation` is the result of `evaluate`, and `faults` are sentences on the new replies."""
    if trial:
        found = _of_trial(trial)
    elif evaluation and evaluation.verdict != "inconclusive":
        sentence = f"Logged ratings suggest that the new bot is {evaluation.verdict} than the old."
        advice = _TEST_IT if evaluation.verdict == "better" else "Do not release it."
        found = Headline(sentence, advice, evaluation.verdict)
    elif run and run.is_pretraining:
        found = Headline(
            "This bot imitates past conversations. This run used no ratings.",
            "To improve it, have some of its replies rated, and train it on those.",
        )
    elif run and run.is_unchanged:
        found = Headline(
            "Training taught the bot nothing that held up, so it is unchanged.",
            "More ratings, or more varied replies to rate, may help.",
        )
    else:
        sentence = "The bot has changed, and no blind test has yet shown whether it is better."
        found = Headline(sentence, _TEST_IT)
    if faults and found.tone == "better":
        found = Headline(found.sentence, "But its replies have faults, below: read some first.")
    if run and trial and not trial.is_own:
        doubt = f"The files do not show that the candidate is {run.name}."
        found = found._replace(advice=f"{found.advice} {doubt}")
    return found


def names_of(trial: Trial) -> tuple[str, str]:
    """What to call the two bots. Only a model's own fingerprint makes replies the new bot's."""
    return ("the old bot", "the new bot") if trial.is_own else ("the baseline", "the candidate")


def _of_trial(trial: Trial) -> Headline:
    result, (old, new) = trial.compared, names_of(trial)
    if result.withheld:
        return Headline("These ratings can give no verdict.", result.withheld)
    if result.verdict == "inconclusive":
        more = f" About {result.more_ratings:,} more may decide it." if result.more_ratings else ""
        test = "A blind test" if result.blind else "These ratings"
        return Headline(
            f"{test} could not tell {new} from {old}.", f"The ratings favour neither bot.{more}"
        )
    winner, loser = (new, old) if result.verdict == "better" else (old, new)
    sentence = "In a blind test, " * result.blind + f"{trial.who} preferred {winner} to {loser}."
    if result.verdict == "worse":
        advice = f"Do not release {new}."
    elif trial.who == "people":
        advice = f"The evidence supports releasing {new}."
    elif trial.who == "raters":
        advice = f"That supports releasing {new}, if they could not tell which bot they rated."
    else:
        advice = f"People may disagree. {_TEST_IT}"
    return Headline(sentence[0].upper() + sentence[1:], advice, result.verdict)
