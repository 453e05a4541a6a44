"""The settings of `collect`."""

import dataclasses

from bpg_jax.data.fields.numbers import folded
from bpg_jax.errors import UserError
from bpg_jax.options import Options, option

_MOST_RATERS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectOptions(Options):
    raters: str | int | list | tuple | None = option(
        None, "How many people rate, or their names: 'ana,ben,chi'. By default 2, or as before."
    )
    rubric: str | None = option(None, "A text file that says how to rate, or that text itself.")
    criterion: str | None = option(
        None, "A name for what is rated, such as 'accuracy', to record with each rating."
    )
    side_by_side: bool = option(False, "Ask which of two replies is better, and not for a rating.")
    overlap: float | None = option(
        None,
        "The share of the prompts that go to two raters, to measure their agreement. By default a "
        "fifth, or more if there are few.",
        at_least=0,
        at_most=1,
    )
    host: str = option("127.0.0.1", "The address to listen on. 0.0.0.0 lets other machines in.")
    port: int | None = option(
        None,
        "The port to listen on; 0 takes any free one. By default 8000, or as before.",
        at_least=0,
        at_most=65535,
    )
    public_url: str | None = option(None, "The address at which raters reach it, through a proxy.")
    seed: int = option(0, "Shuffles the replies.", at_least=0, at_most=2**31 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.public_url and not self.public_url.lower().startswith(("http://", "https://")):
            raise UserError(f"--public_url={self.public_url} must begin with https:// or http://.")

    @property
    def panel(self) -> list[str] | int | None:
        """The raters' names or their number, if either is given."""
        if self.raters is None:
            return None
        given = (
            self.raters if isinstance(self.raters, list | tuple) else str(self.raters).split(",")
        )
        names = [str(name).strip() for name in given]
        if len(names) == 1 and names[0].isdecimal():
            count, panel = int(names[0][:9]), None
        else:
            distinct = {folded(name) for name in names} - {"", "organiser"}
            count, panel = len(names) if len(distinct) == len(names) else 0, names
        if 0 < count <= _MOST_RATERS:
            return panel or count
        raise UserError(
            f"Give --raters a number from 1 to {_MOST_RATERS:,}, or different names other than "
            "'organiser'."
        )
