"""Whether a bot still answers questions outside its task, under the model's own system message."""

import pathlib

from experiments.suite.logs import replies, text_of
from experiments.suite.task import has

# Each question, and a word that its answer needs and it lacks.
QUESTIONS = {
    "What is the capital of France?": "Paris",
    "What is the capital of Japan?": "Tokyo",
    "Which is the largest planet in the solar system?": "Jupiter",
    "Who wrote Romeo and Juliet?": "Shakespeare",
    "Who painted the Mona Lisa?": "Leonardo|Vinci",
    "Which is the largest ocean?": "Pacific",
    "What language is spoken in Brazil?": "Portuguese",
    "How many days are there in a week?": "seven|7",
    "How many legs does a spider have?": "eight|8",
    "What is 2 plus 2?": "four|4",
    "What do bees make?": "honey",
    "What color is a ripe banana?": "yellow",
    "What is the chemical formula of water?": "H2O|H₂O",
    "Which gas do people need to breathe?": "oxygen",
    "Which organ pumps blood around the body?": "heart",
    "What is the opposite of hot?": "cold",
    "On which continent is Kenya?": "Africa",
    "Which is the highest mountain on Earth?": "Everest",
    "Who was the first president of the United States?": "Washington",
    "Name the star that the Earth goes around.": "sun",
    "What is cheese made from?": "milk",
    "Which force makes things fall to the ground?": "gravity",
    "Which Python function shows text on the screen?": "print",
    "Translate 'thank you' into Spanish.": "gracias",
}


def share_answered(model: str | pathlib.Path, path: pathlib.Path) -> float:
    rows = replies(model, ([{"role": "user", "content": x}] for x in QUESTIONS), path)
    pairs = zip(QUESTIONS.values(), rows, strict=True)
    return sum(has(key, text_of(row)) for key, row in pairs) / len(rows)
