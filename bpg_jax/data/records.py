"""A record: one prompt and, where the file has them, a reply, its feedback and its origin."""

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


Kind = Literal["rating", "conversation", "comparison", "correction"]
WIN, TIE, LOSS = 1.0, 1.5, 2.0  # A reply's place among two.


class Feedback(NamedTuple):
    """What one rater said about a reply. Feedback on several replies has a part on each."""

    value: float  # A rating, on its own scale. In a comparison or correction, the reply's place.
    group: str | None = None  # Names the comparison, correction or conversation.
    kind: Kind = "rating"
    rater: str | None = None
    scale: str | None = None  # "1 to 5", or a name. None if the file does not say.
    criterion: str | None = None
    by_model: bool = False  # A model or a program gave it, not a person.
    wave: str | None = None
    rubric: str | None = None
    blind: bool = False  # This product hid from the rater which bot had written the reply.
    correction: str | None = None  # The reply as the rater would have it.


def rated(*values: float, **labels: Any) -> tuple[Feedback, ...]:
    """Plain ratings, as in `Record(prompt=..., feedback=rated(2, 1, scale="0 to 2"))`."""
    return tuple(Feedback(float(value), **labels) for value in values)


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """What a log says about how a reply was made. None means that it does not say."""

    model: str | None = None
    tokenizer: str | None = None  # The fingerprint of the tokenizer behind `token_ids`.
    temperature: float | None = None
    top_p: float | None = None
    scored_by: str | None = None  # Set when `logprobs` come from `score`, not from sampling.
    reshaped_by: str | None = None  # Such as "top_k".
    left_to_server: tuple[str, ...] = ()  # Settings.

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
    feedback: tuple[Feedback, ...] = ()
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
    def ratings(self) -> tuple[float, ...]:
        """Of this reply alone, whatever their scale and criterion."""
        return tuple([x.value for x in self.feedback if x.kind == "rating"])

    @property
    def raters(self) -> tuple[str | None, ...]:
        """One for each of `ratings`, or empty where none is named."""
        names = tuple(x.rater for x in self.feedback if x.kind == "rating")
        return names if any(names) else ()

    @property
    def conversation_rating(self) -> float | None:
        return next((x.value for x in self.feedback if x.kind == "conversation"), None)

    @property
    def correction(self) -> str | None:
        return next((x.correction for x in self.feedback if x.correction is not None), None)

    @property
    def model_labelled(self) -> bool:
        return any(x.by_model for x in self.feedback)

    @property
    def trained_on(self) -> bool:
        """Whether `sample` found the prompt among those that the bot was trained on."""
        return str(self.fields.get("trained_on")).lower() in ("true", "1", "1.0")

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
# Who gave the feedback, and under what terms.
LABEL_FIELDS = ("rater", "scale", "criterion", "labelled_by", "wave", "rubric", "blinded_by")
# All that raters say about one reply, or about the conversation that it was part of.
FEEDBACK_FIELDS = (
    *("rating", "ratings", "label", "raters", "conversation_rating", "correction"),
    *("comparison_id", "outcome", "rank", "judgements"),
    *LABEL_FIELDS,
)
# The fields that describe one reply, and would be false of another reply to the same prompt.
REPLY_FIELDS = (
    *("completion", "token_ids", "logprobs", "finish_reason", "sample_id", "scored_by"),
    *("response_id", "reshaped_by", "left_to_server", "trained_on"),
    *FEEDBACK_FIELDS,
)
