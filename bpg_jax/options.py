"""Settings are frozen dataclasses whose fields carry their own help text and limits.

The command line builds its flags from these fields, so a flag and a library argument share one
name, one default and one check.
"""

import dataclasses
import math
import numbers
import operator
import os
import typing
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from bpg_jax.errors import UserError

T = TypeVar("T")
Groups = TypeVarTuple("Groups")

_LIMITS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le}
_KINDS: dict[Any, tuple[Any, str]] = {  # A field's type: what may stand for it, and its name.
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "text"),
    bool: (numbers.Integral | np.bool_, "True or False"),
}


def option(default: T, help: str, *, choices: Sequence[str] = (), **limits: float) -> T:
    """A field of an `Options` class. `limits` are `at_least`, `above` and `at_most`."""
    metadata = {"help": help, "choices": tuple(choices), "limits": limits}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Checks every field against its type, choices and limits."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            _check_type(field, value := getattr(self, field.name))
            if value is not None:
                _check(field, value)


def overridden(keywords: Mapping[str, Any], *groups: *Groups) -> tuple[*Groups]:
    """Each group of options, with the keywords that name its fields. So any flag is a keyword."""
    left, results = dict(keywords), []
    for group in groups:
        if not isinstance(group, Options):
            raise UserError(
                f"A {type(group).__name__} was given where settings such as `Columns` or "
                "`TrainOptions` belong. Give the settings as keywords instead."
            )
        own = {name: left.pop(name) for name in vars(group) if name in left}
        results.append(dataclasses.replace(group, **own))  # type: ignore[type-var]
    if left:
        raise TypeError(f"got an unexpected keyword argument {next(iter(left))!r}")
    return tuple(results)  # type: ignore[return-value]


def _check_type(field: dataclasses.Field[Any], value: Any) -> None:
    """None leaves a choice to whoever reads it."""
    types = [typing.get_origin(x) or x for x in typing.get_args(field.type) or (field.type,)]
    kinds = [_KINDS.get(kind, (kind, str(kind))) for kind in types]
    if not any(isinstance(value, kind) for kind, _ in kinds) and not (
        value is None and field.metadata["choices"]
    ):
        raise UserError(f"{field.name} must be {kinds[0][1]}, not {type(value).__name__}.")


def _check(field: dataclasses.Field[Any], value: Any) -> None:
    flag, choices = f"--{field.name}={value}", field.metadata["choices"]
    if choices and value not in choices:
        raise UserError(f"{flag} is not known. Choose from: {', '.join(choices)}.")
    if isinstance(value, float) and not math.isfinite(value):
        raise UserError(f"{flag} is out of range. Give a finite number.")
    for name, limit in field.metadata["limits"].items():
        if not _LIMITS[name](value, limit):
            raise UserError(f"{flag} is out of range. It must be {name.replace('_', ' ')} {limit}.")
