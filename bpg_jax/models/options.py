"""How a model is opened, by whichever command runs it."""

import dataclasses
import datetime
from typing import Any

from bpg_jax.errors import UserError
from bpg_jax.options import Options, option

DTYPES = ("float32", "bfloat16")
MOST_TOKENS = 131_072


@dataclasses.dataclass(frozen=True, kw_only=True)
class Loading(Options):
    dtype: str | None = option(
        None,
        "bfloat16 halves a Hugging Face model's memory, and rounds more. It is the default for a "
        "large model, on an accelerator, and for learning on a CPU with AMX.",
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
    thinking: bool | None = option(
        None,
        "Have a model such as Qwen3 reason before it answers. By default as most replies in --data "
        "did, or else as the model was trained, or else not.",
    )
    date: str | None = option(
        None,
        "YYYY-MM-DD, for a chat template that prints the date. By default the day the run began.",
    )
    shard_weights: bool | None = option(
        None,
        "Split the frozen weights over the devices. By default, if they are too large for one.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            if self.date is not None:
                datetime.date.fromisoformat(self.date)
        except (TypeError, ValueError):
            raise UserError(f"--date={self.date} is not a date. Write it as YYYY-MM-DD.") from None

    @property
    def keywords(self) -> dict[str, Any]:
        """For `load_model`."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Loading)}
