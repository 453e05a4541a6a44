"""Finds the command, parses its flags and prints its result.

A command is a module of this package with `define_flags(values)` and `run(values)`. `run` returns a
dataclass, whose `str` is for people and whose fields are the `--json` output. Modules reach their
job through `bpg_jax`'s lazy exports, so that `--help` loads neither JAX nor SciPy.
"""

import dataclasses
import difflib
import importlib
import json
import sys
from collections.abc import Sequence

from absl import flags

from bpg_jax.cli.process import reuse_freed_memory, show_notes
from bpg_jax.errors import UserError
from bpg_jax.terminal import printable

COMMANDS = {
    "demo": "Run the whole job on a small simulated world.",
    "pretrain": "Train a model on unrated conversations.",
    "sample": "Write a model's replies to prompts, with their log-probabilities.",
    "score": "Add a model's log-probabilities to existing replies.",
    "check": "Audit rated replies before training on them.",
    "judge": "Fit a small model of the ratings, and show what raters reward.",
    "predict": "Add a judge's expected ratings to existing replies.",
    "train": "Improve a model from rated replies.",
    "chat": "Talk to a model.",
    "evaluate": "Estimate from logs whether one model is better than another.",
    "rate": "Rate replies blind, in the terminal or through a sheet.",
    "compare": "Test whether one model's rated replies beat another's.",
    "report": "Write an HTML report on a trained model.",
    "export": "Write a Hugging Face model folder.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `bpg` and returns its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_usage())
        return 0
    show_notes()
    reuse_freed_memory()
    try:
        _run(arguments[0], arguments[1:])
    except (UserError, flags.Error, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(f"\n{str(interrupt) or 'Interrupted.'}", file=sys.stderr)
        return 130
    return 0


def _usage() -> str:
    commands = "\n".join(f"  {name:<9} {summary}" for name, summary in COMMANDS.items())
    return f"usage: bpg COMMAND [flags]\n\n{commands}\n\n`bpg COMMAND --help` lists its flags."


def _run(name: str, arguments: list[str]) -> None:
    if name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f"Did you mean `bpg {close[0]}`?" if close else "`bpg --help` lists them."
        raise UserError(f"{name!r} is not a command. {hint}")
    command = importlib.import_module(f"bpg_jax.cli.{name}")
    values = flags.FlagValues()
    command.define_flags(values)
    flags.DEFINE_bool("json", False, "Print the result as one JSON object.", flag_values=values)
    if {"-h", "--help"} & set(arguments):
        print(f"usage: bpg {name} [flags]\n\n{COMMANDS[name]}\n")
        print("\n".join(_flag_help(values[flag]) for flag in values))
        return
    if stray := values([name, *arguments])[1:]:
        raise UserError(f"{stray[0]!r} belongs to no flag. `bpg {name} --help` lists the flags.")
    result = command.run(values)
    if values.json:
        print(json.dumps(dataclasses.asdict(result), allow_nan=False))
    elif text := str(result):
        print(printable(text))


def _flag_help(flag: flags.Flag) -> str:
    default = "" if flag.default is None else f"={flag.default_as_str}".replace("'", "")
    return f"  --{flag.name}{default}\n" + flags.text_wrap(flag.help, 100, indent=" " * 6)
