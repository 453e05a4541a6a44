"""How a model is opened, by whichever command runs it."""

import dataclasses
from typing import Any

from bpg_jax.options import Options, option

DTYPES = ("float32", "bfloat16")
MOST_TOKENS = 131_072


@dataclasses.dataclass(frozen=True, kw_only=True)
class Loading(Options):
    dtype: str | None = option(
        None,
        "bfloat16 halves a Hugging Face model's memory, and rounds more. It is the default for a "
        "large model, and on an accelerator.",
        choices=DTYPES,
    )
    max_prompt_tokens: int | None = option(
        None,
        "A longer prompt loses its oldest turns. By default the model's limit; 96 for a new LSTM.",
        at_least=2,
        at_most=MOST_TOKENS,
    )
    max_reply_tokens: int | None = option(
        None,
        "A longer reply is counted and left out. By default the model's limit; 96 for a new LSTM.",
        at_least=2,
        at_most=MOST_TOKENS,
    )

    shard_weights: bool | None = option(
        None,
        "Split the frozen weights over the devices. By default, if they are too large for one.",
    )

    @property
    def keywords(self) -> dict[str, Any]:
        """For `load_model`."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Loading)}
