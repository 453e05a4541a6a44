"""The settings of `collect`."""

import dataclasses

from bpg_jax.errors import UserError
from bpg_jax.options import Options, option

_MOST_RATERS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectOptions(Options):
    raters: str = option("2", "How many people rate, or their names: 'ana,ben,chi'.")
    rubric: str | None = option(None, "A text file that says how to rate, or that text itself.")
    side_by_side: bool = option(False, "Ask which of two replies is better, and not for a rating.")
    overlap: float | None = option(
        None,
        "The share of the prompts that go to two raters, to measure their agreement. By default a "
        "fifth, or more in a small round.",
        at_least=0,
        at_most=1,
    )
    host: str = option("127.0.0.1", "The address to listen on. 0.0.0.0 lets other machines in.")
    port: int = option(
        8000, "The port to listen on; 0 takes any free one.", at_least=0, at_most=65535
    )
    public_url: str | None = option(None, "The address at which raters reach it, through a proxy.")
    seed: int = option(0, "Shuffles the replies.", at_least=0, at_most=2**31 - 1)

    @property
    def rater_names(self) -> list[str]:
        given = (
            self.raters if isinstance(self.raters, list | tuple) else str(self.raters).split(",")
        )
        names = [name.strip() for name in given]
        if len(names) == 1 and names[0].isdecimal():
            names = [f"rater {n + 1}" for n in range(min(int(names[0][:9]), _MOST_RATERS + 1))]
        if not 0 < len(names) == len({name.casefold() for name in names if name}) <= _MOST_RATERS:
            raise UserError(
                f"Give --raters a number from 1 to {_MOST_RATERS:,}, or different names."
            )
        return names
