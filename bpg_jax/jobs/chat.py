"""`chat`: a conversation with a model."""

import dataclasses
import sys
from typing import Any

import numpy as np

from bpg_jax.data.records import Message, Record
from bpg_jax.files import PathLike
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_from_ids
from bpg_jax.jobs.inputs import prompt_ids
from bpg_jax.models.folder import load_model, with_system
from bpg_jax.models.options import Loading
from bpg_jax.options import overridden
from bpg_jax.terminal import log, printable

GREEDY = Decoding(temperature=0)


class Conversation:
    """A model and what has been said to it so far."""

    def __init__(
        self,
        model: PathLike,
        decoding: Decoding = GREEDY,
        *,
        system: str | None = None,
        seed: int = 0,
        **flags: Any,
    ) -> None:
        decoding, loading = overridden(flags, decoding, Loading())
        self._model = with_system(load_model(model, **loading.keywords), system)
        self._decoding = dataclasses.replace(
            decoding, max_tokens=decoding.max_tokens or loading.max_reply_tokens
        )
        self._opening = [Message("system", system)] if system else []
        self._turns: list[Message] = []
        self._seeds = np.random.default_rng(seed)

    @property
    def messages(self) -> list[dict[str, str]]:
        return [message.as_dict() for message in self._opening + self._turns]

    def reply(self, text: str) -> str:
        """Says `text` as the user, and returns the model's answer."""
        prompt = (*self._opening, *self._turns, Message("user", text))
        seed = int(self._seeds.integers(2**31))
        ids = prompt_ids(self._model, [Record(prompt=prompt, place="this conversation")])
        [answer] = sample_from_ids(self._model, ids, self._decoding, seed=seed)
        if (
            thought := self._model.tokenizer.message(answer.token_ids)
            .as_dict()
            .get("reasoning_content")
        ):
            log.info("%s", printable(f"(thinking) {thought}"))
        self._turns += [prompt[-1], Message("assistant", answer.text)]
        return answer.text

    def reset(self) -> None:
        self._turns = []


@dataclasses.dataclass(frozen=True)
class Chatted:
    messages: list[dict[str, str]]  # Since the last /reset.

    def __str__(self) -> str:
        return ""


def chat(
    model: PathLike,
    decoding: Decoding = GREEDY,
    *,
    system: str | None = None,
    seed: int = 0,
    echo: bool = True,
    **flags: Any,
) -> Chatted:
    """Answers each line of standard input, on standard output unless `echo` is off."""
    conversation = Conversation(model, decoding, system=system, seed=seed, **flags)
    log.info("Type a message. /reset starts again; /quit or Ctrl-D leaves.")
    while True:
        if sys.stdin.isatty():
            print("you> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        text = line.strip().encode(errors="replace").decode()
        if not line or text in ("/quit", "/exit"):
            return Chatted(conversation.messages)
        if text == "/reset":
            conversation.reset()
        elif text:
            answer = printable(f"bot> {conversation.reply(text)}")
            print(answer, file=sys.stdout if echo else sys.stderr, flush=True)
