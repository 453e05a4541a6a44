"""The settings of `judge`."""

import dataclasses

from bpg_jax.models.options import Loading
from bpg_jax.options import option


@dataclasses.dataclass(frozen=True, kw_only=True)
class JudgeOptions(Loading):
    centre_raters: bool = option(True, "Allow for each named rater's leniency.")
    weigh_raters: bool = option(
        True, "Give no weight to a rater who is reversed, constant or random."
    )
    encoder: str | None = option(
        None,
        "A sentence encoder through which the judge reads too: a folder, or a Hugging Face name.",
    )
    seed: int = option(0, "Chooses the held-out conversations.", at_least=0, at_most=2**31 - 1)
