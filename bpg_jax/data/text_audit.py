"""What is worth knowing about the replies themselves, gathered one record at a time."""

import collections
import re
from collections.abc import Iterable

from bpg_jax.data.notes import Notes, counted
from bpg_jax.data.records import Origin, Record

_TEMPLATE_TOKEN = re.compile(r"<\|\w{2,30}\|>|<(?:start|end)_of_turn>|\[/?INST\]|<<SYS>>|</s>\s*$")
_MANY_CUT = 0.1  # A share of the replies.
_LIKE_A_LIMIT = 100  # Characters. No export cuts shorter.
_NO_REPLY = "the reply is empty. If it should not be, check --completion_column"
_NO_QUESTION = "the user's message is empty. If it should not be, check --prompt_column"
_JSON_REPLY = (
    "the reply is JSON, and is learned as such. If the bot's words are one field of it, name that "
    "as in --completion_column=output.answer"
)
_TEMPLATED = (
    "the text holds a chat template's tokens, such as <|im_end|> or [INST]. The model's own "
    "template is added later, so give plain messages"
)


class TextAudit:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.count = self.unfinished = self.longest = 0
        self.knows_endings = False  # Whether any record says how its reply ended.
        self._notes = Notes()
        self._longest: collections.Counter[int] = collections.Counter()  # Finished ones, by hash.
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        reply, asked = record.completion or "", record.last_turn
        self.count += 1
        self.unfinished += not record.finished
        if not self.knows_endings:
            self.knows_endings = bool(record.fields.get("finish_reason")) or not record.finished
        if (length := len(reply)) >= self.longest:
            if length > self.longest:
                self.longest = length
                self._longest.clear()
            if record.finished:
                self._longest[hash(reply)] += 1
        if not reply.strip() and not record.reply.text:
            self._notes.change(_NO_REPLY, record.place)
        if not asked and record.prompt and record.prompt[-1].role == "user":
            self._notes.change(_NO_QUESTION, record.place)
        if reply.startswith('{"') and reply.endswith("}"):
            self._notes.change(_JSON_REPLY, record.place)
        is_suspect = "<" in reply or "<" in asked or "INST]" in reply or "INST]" in asked
        if is_suspect and any(map(_TEMPLATE_TOKEN.search, (reply, asked))):
            self._notes.change(_TEMPLATED, record.place)
        if record.origin.cut:
            self._notes.change(cut_decoding(record.origin), record.place)

    def warnings(self) -> list[str]:
        found = self._notes.warnings()
        if self.unfinished > _MANY_CUT * self.count:
            found.append(
                f"{self.unfinished:,} of {counted(self.count, 'reply')} were cut off, so their "
                "ratings may be of the cut and not of the reply. If a limit cut them, raise it."
            )
        at_limit = len(self._longest)
        if self.longest >= _LIKE_A_LIMIT and at_limit >= max(5, _MANY_CUT * self.count):
            found.append(
                f"{at_limit:,} replies have exactly {self.longest:,} characters, the most. "
                'If the export cut them, give them the finish_reason "length".'
            )
        return found


def cut_decoding(origin: Origin) -> str:
    """Completes "In 3 rows, ..."."""
    how = f"changed by {origin.reshaped_by}" if origin.reshaped_by else "cut by top-p"
    return (
        f"decoding was {'greedy' if origin.temperature == 0 else how}. Training can use such "
        "replies, but an unbiased estimate needs plain sampling at a temperature above 0"
    )
