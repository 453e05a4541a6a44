"""Raters' chats with a bot. Each reply is stored, and then rated like any other."""

import asyncio
import collections
from collections.abc import Callable
from typing import Any

from starlette.concurrency import run_in_threadpool

from bpg_jax.errors import UserError
from bpg_jax.rating.collecting.round import Round
from bpg_jax.terminal import log

MAX_TURNS = 50  # A chat's replies.
_AT_ONCE = 4  # Replies being written, each with memory of its own.

Messages = list[dict[str, str]]
# From messages to the record of a reply, and anything that its rater should be told.
Bot = Callable[[Messages], tuple[dict[str, Any], str]]


class Chats:
    def __init__(self, current: Round, bot: Bot) -> None:
        self._round, self._bot, self._room = current, bot, asyncio.Semaphore(_AT_ONCE)
        self._talking: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    def history(self, rater: str) -> Messages:
        """The rater's latest conversation."""
        turns = self._round.turns[rater]
        said = [*turns[-1]["record"]["prompt"], *turns[-1]["record"]["completion"]] if turns else []
        return [message for message in said if message["role"] != "system"]

    def is_full(self, rater: str) -> bool:
        return len(self.history(rater)) >= 2 * MAX_TURNS

    async def say(self, rater: str, message: str, after: str, *, is_fresh: bool) -> None:
        """`after` is how many replies the rater's page knew of, so a retry is answered once."""
        async with self._talking[rater], self._room:
            turns = [turn["record"] for turn in self._round.turns[rater]]
            if after != str(len(turns)):
                if turns and turns[-1]["prompt"][-1]["content"] == message:
                    return
                raise UserError("This chat has gone on in another window. Reload the page.")
            if not message.strip():
                raise UserError("Write a message first.")
            if not self._round.can_change(rater, ""):
                raise UserError("Chats are closed. Reload the page.")
            history = [] if is_fresh or self.is_full(rater) else self.history(rater)
            try:
                asked = [*history, {"role": "user", "content": message}]
                record, note = await run_in_threadpool(self._bot, asked)
            except Exception as error:  # The page would send a failed request again for ever.
                log.warning(f"The bot could not answer {rater}: {error}")
                raise UserError("The bot could not answer that. Try a shorter message.") from None
            name = turns[-1]["conversation_id"] if history else record["sample_id"]
            record |= {"conversation_id": name}
            self._round.record("turn", rater=rater, record=record, note=note)
