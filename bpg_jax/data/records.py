"""A record: one prompt and, where the file has them, a reply, its ratings and its origin."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Message(NamedTuple):
    """The last two fields are JSON text, so that a message can be hashed."""

    role: str  # "system", "user", "assistant" or "tool"
    content: str
    extras: str = ""  # Any of `tool_calls`, `tool_call_id`, `name` and `reasoning_content`.
    tools: str = ""  # Those that the bot may call. A prompt's first message carries them.

    def as_dict(self) -> dict[str, Any]:
        """As a chat template takes it."""
        return {"role": self.role, "content": self.content, **json.loads(self.extras or "{}")}

    @property
    def text(self) -> str:
        """The content and any tool calls, for a reader that has no template."""
        calls = self.as_dict().get("tool_calls", ()) if self.extras else ()
        spelled = [json.dumps(call.get("function", call), ensure_ascii=False) for call in calls]
        return "\n".join(filter(None, [self.content, *spelled])) if calls else self.content


Prompt = tuple[Message, ...]


class Group(NamedTuple):
    kind: Literal["comparison", "conversation"]
    name: str


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """What a log says about how a reply was made. None means that it does not say."""

    model: str | None = None
    tokenizer: str | None = None  # The fingerprint of the tokenizer behind `token_ids`.
    temperature: float | None = None
    top_p: float | None = None
    scored_by: str | None = None  # Set when `logprobs` come from `score`, not from sampling.
    # A run's fingerprint holds an origin's `repr`, which must stay as it is.
    reshaped_by: str | None = dataclasses.field(default=None, repr=False)  # Such as "top_k".
    left_to_server: tuple[str, ...] = dataclasses.field(default=(), repr=False)  # Settings.

    @property
    def cut(self) -> bool:
        """Whether decoding ruled some replies out, as greedy decoding and top-p do."""
        narrowed = self.top_p is not None and self.top_p < 1
        return self.temperature == 0 or narrowed or self.reshaped_by is not None


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    prompt: Prompt
    completion: str | None = None
    reply_extras: str = ""  # The reply's tool calls and reasoning, as in `Message`.
    ratings: tuple[float, ...] = ()  # On the file's own scale.
    raters: tuple[str | None, ...] = ()  # One for each rating, or empty where none is named.
    # Likewise: the comparison, or the whole conversation, that each rating is part of.
    groups: tuple[Group | None, ...] = ()
    conversation_rating: float | None = None  # `feedback.py` turns these two into ratings.
    correction: str | None = None
    model_labelled: bool = False  # A model or a program gave the ratings, not a person.
    token_ids: tuple[int, ...] | None = None  # The end token included, if the reply has one.
    logprobs: tuple[float, ...] | None = None
    finished: bool = True  # False when a length limit cut the reply, so it has no end token.
    origin: Origin = Origin()
    conversation: str | None = None  # The file's `conversation_id`.
    sample_id: str | None = None  # Names one draw from a bot.
    place: str = dataclasses.field(default="", compare=False)  # "ratings.csv, row 7"
    # The record as a JSON line, unknown fields included. Commands add to it and write it out.
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for rows about the same reply. Two draws from a bot are two replies."""
        return (self.conversation, self.prompt, self.completion, self.reply_extras, self.sample_id)

    @property
    def reply(self) -> Message:
        return Message("assistant", self.completion or "", self.reply_extras)

    @property
    def last_turn(self) -> str:
        """What the reply answers. A bot's greeting answers nothing."""
        return self.prompt[-1].content if self.prompt else ""

    @property
    def logprob_source(self) -> str | None:
        """Where `logprobs` come from, or None if they are not the reply's probability."""
        if self.logprobs is None:
            return None
        if self.origin.scored_by:
            return "behaviour_model"
        return None if self.origin.cut else "logged"


RATING_FIELDS = ("rating", "ratings", "label", "rater", "raters")
# All that raters say about one reply, or about the conversation that it was part of.
FEEDBACK_FIELDS = (
    *RATING_FIELDS,
    "comparison_id",
    "correction",
    "labelled_by",
    "conversation_rating",
)
# The fields that describe one reply, and would be false of another reply to the same prompt.
REPLY_FIELDS = (
    *("completion", "token_ids", "logprobs", "finish_reason", "sample_id", "scored_by"),
    *("response_id", "reshaped_by", "left_to_server"),
    *FEEDBACK_FIELDS,
)
