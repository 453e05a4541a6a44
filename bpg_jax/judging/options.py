"""The settings of `judge`."""

import dataclasses

from bpg_jax.options import Options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class JudgeOptions(Options):
    dtype: str = option(
        "float32", "The operands of the model's matrix products.", choices=("float32", "bfloat16")
    )
    centre_raters: bool = option(True, "Remove each named rater's leniency.")
    seed: int = option(0, "Chooses the held-out conversations.", at_least=0, at_most=2**31 - 1)
