"""The bot that raters chat with under `collect`."""

import uuid
from typing import Any

from bpg_jax.data.records import Message, Record
from bpg_jax.files import PathLike
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_from_ids
from bpg_jax.jobs.inputs import whole_examples
from bpg_jax.jobs.sample import logged_fields
from bpg_jax.models.folder import load_model
from bpg_jax.models.options import Loading
from bpg_jax.rating.collecting.chat import Bot, Messages

_CUT = "This chat is longer than the bot can read, so it saw only the end."


def chat_bot(model: PathLike, system: str | None, decoding: Decoding, loading: Loading) -> Bot:
    """Its replies are logged as `sample` logs them."""
    loaded = load_model(model, **loading.keywords)
    opening = [{"role": "system", "content": system}] if system else []

    def reply(messages: Messages) -> tuple[dict[str, Any], str]:
        messages, draw = [*opening, *messages], uuid.uuid4()
        turns = tuple(Message(x["role"], x["content"]) for x in messages)
        asked = Record(prompt=turns, place="a rater's chat")
        examples = whole_examples(loaded, [asked])
        [drawn] = sample_from_ids(loaded, examples.prompts, decoding, seed=draw.int % 2**31)
        answer = loaded.tokenizer.message(drawn.token_ids)
        said = {"prompt": [x.as_dict() for x in turns], "completion": [answer.as_dict()]}
        record = said | logged_fields(loaded, decoding, drawn) | {"sample_id": draw.hex}
        return record, _CUT if examples.cut else ""

    reply([{"role": "user", "content": "Hello"}])  # So that no rater waits for the compiler.
    return reply
