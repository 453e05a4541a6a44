"""How replies are drawn."""

import dataclasses

from bpg_jax.errors import UserError
from bpg_jax.models.options import MOST_TOKENS
from bpg_jax.options import Options, option

_COLDEST = 1e-12


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoding(Options):
    temperature: float = option(
        1.0, "How varied replies are; 0 always gives the likeliest.", at_least=0, at_most=1e6
    )
    top_p: float = option(
        1.0,
        "Sample among the likeliest tokens that hold this much probability.",
        above=0,
        at_most=1,
    )
    max_tokens: int | None = option(
        None,
        "Cut a reply at this length. By default 512, or an LSTM's own limit.",
        at_least=1,
        at_most=MOST_TOKENS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.temperature < _COLDEST:
            raise UserError(
                f"--temperature={self.temperature} is too small to divide by. Give 0 for the "
                f"likeliest reply, or at least {_COLDEST:g}."
            )
