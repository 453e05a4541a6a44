"""Flags made from the fields of `Options` classes, and the flags that commands share."""

import dataclasses
import typing
from typing import Any, TypeVar

from absl import flags

from bpg_jax.options import Options

SomeOptions = TypeVar("SomeOptions", bound=Options)

_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def define_options(values: flags.FlagValues, *classes: type[Options]) -> None:
    for cls in classes:
        for field in dataclasses.fields(cls):
            kind = (typing.get_args(field.type) or (field.type,))[0]  # `int | None` is an int.
            choices = field.metadata["choices"]
            text = (f"<{'|'.join(choices)}>: " if choices else "") + field.metadata["help"]
            _DEFINE[kind](field.name, field.default, text, flag_values=values)


def read_options(values: flags.FlagValues, cls: type[SomeOptions]) -> SomeOptions:
    return cls(**{field.name: values[field.name].value for field in dataclasses.fields(cls)})


def keywords(values: flags.FlagValues, *classes: type[Options]) -> dict[str, Any]:
    """The flags of these classes, which a job takes as keywords."""
    return {x.name: values[x.name].value for cls in classes for x in dataclasses.fields(cls)}


def define_data(values: flags.FlagValues, text: str, *, required: bool = True) -> None:
    flags.DEFINE_multi_string("data", None, "", flag_values=values)
    values["data"].help = "(required) " * required + f"{text} Repeat it to read several files."
    if required:
        flags.register_validator("data", bool, f"--data is required: {text}", flag_values=values)


def define_required(values: flags.FlagValues, **helps: str) -> None:
    for name, text in helps.items():
        flags.DEFINE_string(name, None, f"(required) {text}", flag_values=values)
        flags.register_validator(name, bool, f"--{name} is required: {text}", flag_values=values)


def define_seed(values: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "seed", 0, "The random seed.", lower_bound=0, upper_bound=2**31 - 1, flag_values=values
    )


def define_overwrite(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("overwrite", False, "Replace --out if it exists.", flag_values=values)


def define_count(values: flags.FlagValues, name: str, default: int, text: str) -> None:
    flags.DEFINE_integer(name, default, text, lower_bound=1, flag_values=values)


def define_optional(values: flags.FlagValues, **helps: str) -> None:
    for name, text in helps.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
