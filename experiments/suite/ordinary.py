"""Whether a bot still answers questions outside its task."""

import pathlib

import numpy as np

from experiments.suite.logs import replies, text_of
from experiments.suite.task import Task, has

# Each question, and a word that its answer needs and it lacks.
_VALIDATION = {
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
_TEST = {
    "What is the capital of Italy?": "Rome",
    "In which city is the Eiffel Tower?": "Paris",
    "Which planet is known as the red planet?": "Mars",
    "Who wrote Oliver Twist?": "Dickens",
    "Who came up with the theory of relativity?": "Einstein",
    "Which is the biggest hot desert?": "Sahara",
    "What currency do they use in Japan?": "yen",
    "How many months does a year have?": "twelve|12",
    "How many sides does a triangle have?": "three|3",
    "What is 3 times 3?": "nine|9",
    "What does a caterpillar turn into?": "butterfl\\w+|moths?",
    "What do you get if you mix blue and yellow paint?": "green",
    "What does water become when it freezes?": "ice",
    "Which gas do plants take from the air?": "carbon dioxide|CO2",
    "Which organ do we think with?": "brain",
    "What is the plural of mouse?": "mice",
    "In which country are the pyramids of Giza?": "Egypt",
    "Which is the fastest land animal?": "cheetahs?",
    "Who was the first person to walk on the Moon?": "Armstrong",
    "Name the season that comes after winter.": "spring",
    "Which fruit is wine made from?": "grapes?",
    "What does CPU stand for?": "central processing",
    "Which company makes the iPhone?": "Apple",
    "Say 'hello' in French.": "bonjour|salut",
}
QUESTIONS = {"validation": _VALIDATION, "test": _TEST}


def shares_answered(
    model: str | pathlib.Path, task: Task, split: str, path: pathlib.Path
) -> dict[str, float]:
    """Under the task's system message, as customers would ask, and under the model's own."""
    questions = QUESTIONS[split]
    in_role = [task.plain((question,)) for question in questions]
    rows = replies(model, [*in_role, *(messages[1:] for messages in in_role)], path)
    right = [has(key, text_of(x)) for key, x in zip(2 * [*questions.values()], rows, strict=True)]
    shares = np.reshape(right, (2, -1)).mean(axis=1).tolist()
    return dict(zip(("ordinary in role", "ordinary"), shares, strict=True))
