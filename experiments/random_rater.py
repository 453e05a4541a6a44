"""How often `improve` says "better" when its rater answers at random.

python -m experiments.random_rater --model=demo/pretrained --prompts=demo/prompts.jsonl
"""

import collections
import random
import tempfile
from collections.abc import Sequence

from absl import app, flags, logging

import bpg_jax


def outcome(seed: int) -> tuple[str, str]:
    """The verdict, and whether chance got as far as changing the bot."""
    given, chance = flags.FLAGS, random.Random(seed)
    sizes = {name: given[name].value for name in ("ratings", "test_ratings", "rounds")}
    with tempfile.TemporaryDirectory() as out:
        result = bpg_jax.improve(
            given.model,
            given.prompts,
            out,
            rater=lambda *_: chance.randint(0, 2),
            seed=seed,
            **sizes,
        )
    return result.verdict, "changed" if result.improved else "unchanged"


def main(_: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax reports every step of a load.
    counts = collections.Counter[tuple[str, str]]()
    for seed in range(flags.FLAGS.runs):
        counts[outcome(seed)] += 1
        print(
            ", ".join(f"{n} {verdict} ({bot})" for (verdict, bot), n in counts.items()), flush=True
        )


if __name__ == "__main__":
    flags.DEFINE_string("model", None, "A small model's folder.", required=True)
    flags.DEFINE_string("prompts", None, "Its prompts.", required=True)
    flags.DEFINE_integer("runs", 20, "Each with its own seed.")
    flags.DEFINE_integer("ratings", 160, "To learn from.")
    flags.DEFINE_integer("test_ratings", 80, "For the verdict.")
    flags.DEFINE_integer("rounds", 3, "Steps of RL on each wave.")
    app.run(main)
