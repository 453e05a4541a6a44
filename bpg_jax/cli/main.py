"""Finds the command, parses its flags and prints its result.

A command is a module of this package with `define_flags(values)`, `run(values)` and `COMMON`, the
flags that `--help` shows. `run` returns a dataclass, whose `str` is for people and whose fields are
the `--json` output. Modules reach their job through `bpg_jax`'s lazy exports, so that `--help`
loads neither JAX nor SciPy.
"""

import collections
import dataclasses
import difflib
import errno
import importlib
import json
import sys
from collections.abc import Sequence

from absl import flags

from bpg_jax import files
from bpg_jax.cli.process import reuse_freed_memory, show_notes
from bpg_jax.data.writing import Written
from bpg_jax.errors import UserError, is_out_of_memory
from bpg_jax.terminal import printable

COMMANDS = {
    "example": "Write small simulated files to try the other commands on.",
    "demo": "Run the whole job on a small simulated world.",
    "improve": "Have replies rated in waves, train on each, and end with a blind test.",
    "pretrain": "Train a model on unrated conversations.",
    "sample": "Write a model's replies to prompts, with their log-probabilities.",
    "score": "Add a model's log-probabilities to existing replies.",
    "check": "Audit rated replies before training on them.",
    "judge": "Fit a small model of the ratings, and show what raters reward.",
    "predict": "Add a judge's expected ratings to existing replies.",
    "train": "Improve a model from rated replies.",
    "chat": "Talk to a model.",
    "evaluate": "Estimate from logs whether one model is better than another.",
    "propose": "Write the next wave of replies to rate.",
    "collect": "Serve a page on which a team rates replies blind.",
    "rate": "Rate replies blind: in the terminal, through a sheet, or by a model.",
    "compare": "Test whether one model's rated replies beat another's.",
    "report": "Write an HTML report on a trained model.",
    "export": "Write a Hugging Face model folder.",
}
_HELP = ("-h", "--help", "--helpfull")
_NO_MEMORY = (
    "The memory ran out. Try --dtype=bfloat16, or a smaller --batch_size, --max_prompt_tokens, "
    "--max_reply_tokens or --max_tokens."
)
_NO_SPACE = "The disk is full. Free some space, then run the same command again."


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `bpg` and returns its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] in (*_HELP, "help"):
        print(_usage())
        return 0
    show_notes()
    reuse_freed_memory()
    try:
        _run(arguments[0], arguments[1:])
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        print(f"\n{str(interrupt) or 'Interrupted.'}", file=sys.stderr)
        return 130
    except Exception as error:
        if (message := _in_words(error)) is None:
            raise
        print(printable(f"error: {message}"), file=sys.stderr)
        return 141 if isinstance(error, BrokenPipeError) else 2
    return 0


def _in_words(error: Exception) -> str | None:
    """None for a fault of the program's own, which keeps its traceback."""
    if isinstance(error, UserError | flags.Error):
        return str(error)
    if isinstance(error, BrokenPipeError):
        return "The output was closed before it was all written."
    if isinstance(error, OSError):
        known = {errno.ENOSPC: _NO_SPACE, errno.EDQUOT: _NO_SPACE, errno.ENOMEM: _NO_MEMORY}
        return known.get(error.errno or 0, str(error))
    return _NO_MEMORY if is_out_of_memory(error) else None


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
    if set(_HELP) & set(arguments):
        print(f"usage: bpg {name} [flags]\n\n{COMMANDS[name]}\n")
        required = [flag for flag in values if values[flag].help.startswith("(required)")]
        listed = list(values) if "--helpfull" in arguments else [*required, *command.COMMON]
        print("\n".join(_flag_help(values[flag]) for flag in listed))
        if rest := len(values) - len(listed):
            print(f"\n`bpg {name} --helpfull` lists {rest} more.")
        return
    _refuse_repeats(arguments, values)
    if stray := values([name, *arguments])[1:]:
        raise UserError(f"{stray[0]!r} belongs to no flag. `bpg {name} --help` lists the flags.")
    if "out" in values and values.out:  # The one input that a job never sees.
        files.refuse_inputs(values.out, _flag_files(arguments))
    result = command.run(values)
    if values.json:
        if isinstance(result, Written):  # Its records are in --out.
            result = dataclasses.replace(result, records=[])
        fields = {k: v for k, v in dataclasses.asdict(result).items() if k != "records"}
        print(json.dumps(fields, allow_nan=False))
    elif text := str(result):
        print(printable(text))


def _refuse_repeats(arguments: list[str], values: flags.FlagValues) -> None:
    """absl would keep the last in silence. A flag may still override one in a --flagfile."""
    names = [word.lstrip("-").partition("=")[0] for word in arguments if word.startswith("-")]
    counts = collections.Counter(x if x in values else x.removeprefix("no") for x in names)
    for name, count in counts.items():
        if count > 1 and name in values and not values[name].flag_type().startswith("multi"):
            raise UserError(f"--{name} is given {count} times. Give it once.")


def _flag_files(arguments: list[str]) -> list[str]:
    return [
        word.partition("=")[2] or following
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False)
        if word.startswith("-") and word.lstrip("-").partition("=")[0] == "flagfile"
    ]


def _flag_help(flag: flags.Flag) -> str:
    default = "" if flag.default is None else f"={flag.default_as_str}".replace("'", "")
    return f"  --{flag.name}{default}\n" + flags.text_wrap(flag.help, 100, indent=" " * 6)
