"""Settings are frozen dataclasses whose fields carry their own help text and limits.

The command line builds its flags from these fields, so a flag and a library argument share one
name, one default and one check.
"""

import dataclasses
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, TypeVarTuple

from bpg_jax.errors import UserError

T = TypeVar("T")
Groups = TypeVarTuple("Groups")

_LIMITS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le}


def option(default: T, help: str, *, choices: Sequence[str] = (), **limits: float) -> T:
    """A field of an `Options` class. `limits` are `at_least`, `above` and `at_most`."""
    metadata = {"help": help, "choices": tuple(choices), "limits": limits}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Checks every field against its choices and limits. None is always allowed."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None:
                _check(field, value)


def overridden(keywords: Mapping[str, Any], *groups: *Groups) -> tuple[*Groups]:
    """Each group of options, with the keywords that name its fields. So any flag is a keyword."""
    left, results = dict(keywords), []
    for group in groups:
        own = {name: left.pop(name) for name in vars(group) if name in left}
        results.append(dataclasses.replace(group, **own))  # type: ignore[type-var]
    if left:
        raise TypeError(f"got an unexpected keyword argument {next(iter(left))!r}")
    return tuple(results)  # type: ignore[return-value]


def _check(field: dataclasses.Field[Any], value: Any) -> None:
    flag, choices = f"--{field.name}={value}", field.metadata["choices"]
    if choices and value not in choices:
        raise UserError(f"{flag} is not known. Choose from: {', '.join(choices)}.")
    if isinstance(value, float) and not math.isfinite(value):
        raise UserError(f"{flag} is out of range. Give a finite number.")
    for name, limit in field.metadata["limits"].items():
        if not _LIMITS[name](value, limit):
            raise UserError(f"{flag} is out of range. It must be {name.replace('_', ' ')} {limit}.")
