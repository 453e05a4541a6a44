"""What keeps a job's output from destroying its inputs, or another run's work."""

import contextlib
import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from bpg_jax import files
from bpg_jax.options import Options

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# How the names of flags that give a path end.
_PATH_FLAGS = ("_file", "rubric", "teacher", "examples", "encoder")


def guarded(job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Refuses an `out` that is, holds or lies inside an input, and locks it while the job runs.

    The inputs are found, so that none can be forgotten: every argument whose type allows a path,
    and every flag that names a file.
    """
    return _wrapped(job, files.locked)


def guarded_run(job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The same for a job that several hosts may run together. Their leader takes the lock later."""
    return _wrapped(job, contextlib.nullcontext)


def _wrapped(job: Callable[Arguments, Result], hold: Any) -> Callable[Arguments, Result]:
    signature = inspect.signature(job)

    @functools.wraps(job)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        if (out := given.arguments["out"]) is None:
            return job(*arguments, **keywords)
        files.refuse_inputs(out, (x for x in _inputs(given) if _is_there(x)))
        with hold(out):
            return job(*arguments, **keywords)

    run.is_guarded = True  # type: ignore[attr-defined]
    return run


def _inputs(given: inspect.BoundArguments) -> Iterator[Any]:
    flags = list(given.kwargs.items())
    for name, value in given.arguments.items():
        if isinstance(value, Options):
            flags += [(x.name, getattr(value, x.name)) for x in dataclasses.fields(value)]
        elif name != "out" and "PathLike" in str(given.signature.parameters[name].annotation):
            yield from _each(value)
    for name, value in flags:
        if name.endswith(_PATH_FLAGS):
            yield from _each(value)


def _each(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _is_there(value: Any) -> bool:
    """False for records, a name on the hub, and a rubric that is given as its text."""
    if not isinstance(value, str | os.PathLike) or not (name := os.fspath(value)):
        return False
    return name.partition("://")[0] in ("gs", "s3", "az") or os.path.exists(
        os.path.expanduser(name)
    )
