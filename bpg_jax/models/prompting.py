"""The settings of a model's chat template: whether it thinks, and the date that it prints."""

import dataclasses
from collections.abc import Sequence

from bpg_jax.data.records import Record
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.data.tokens.reasoning import mostly_reason
from bpg_jax.data.tokens.tokenizer import Tokenizer
from bpg_jax.errors import UserError
from bpg_jax.models.policy import Model
from bpg_jax.terminal import log


def chosen_mode(tokenizer: Tokenizer) -> bool | None:
    """Whether it thinks, or None if its template leaves no choice."""
    can_switch = isinstance(tokenizer, ChatTokenizer) and tokenizer.can_switch
    return tokenizer.thinking if can_switch else None


def prompted(
    model: Model,
    *,
    asked: bool | None,
    replies: Sequence[Record],
    remembered: bool | None,
    date: str | None,
) -> Model:
    """It thinks if `asked` to, or else if most `replies` did, or else as `remembered`."""
    tokenizer, thinking = model.tokenizer, remembered if asked is None else asked
    if chosen_mode(tokenizer) is None:
        if asked not in (None, tokenizer.thinking):
            raise UserError(
                f"This model has no switch for thinking. Leave out --{'no' * (not asked)}thinking."
            )
    elif asked is None and replies:
        thinking = mostly_reason(replies)
        said = "on, since most replies have reasoning" if thinking else "off, as in most replies"
        log.info(f"Thinking is {said}. --{'no' * thinking}thinking changes that.")
    if not isinstance(tokenizer, ChatTokenizer):
        return model
    return dataclasses.replace(model, tokenizer=tokenizer.set_to(thinking=thinking, date=date))
