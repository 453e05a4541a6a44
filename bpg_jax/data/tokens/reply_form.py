"""How a model writes a reply that has tool calls or reasoning, as its own template shows."""

import contextlib
import json
import re
from collections.abc import Callable

from bpg_jax.data.records import Message, Prompt, Record
from bpg_jax.data.tokens.reasoning import END_THINK, THINK, parted
from bpg_jax.errors import UserError

QUESTION = Message("user", "Question")
_PROBE = {"id": "123456789", "type": "function", "function": {"name": "probe", "arguments": {}}}


class ReplyForm:
    """`render(prompt, cue)` runs the template, in whose output `own(text)` spells its own words."""

    def __init__(
        self,
        render: Callable[[Prompt, bool], str],
        own: Callable[[str], str],
        ends: list[str],
        *,
        thinks: bool,
    ) -> None:
        self._render, self._ends, self._thinks = render, ends, thinks
        self._open, self._close = own(THINK), own(END_THINK)
        # What the cue says after the turn's header: nothing, an open thought, or an empty one.
        cue = render((QUESTION,), True)
        block = re.search(rf"{re.escape(self._open)}\s*({re.escape(self._close)}\s*)?$", cue)
        self._header = cue[: block.start()] if block else cue
        self.cue_opens, cue_closes = bool(block and not block[1]), bool(block and block[1])
        self._always_thinks = self._close in (self._turn(Message("assistant", "Reply")) or "")
        call = Message("assistant", "", json.dumps({"tool_calls": [_PROBE]}))
        shown = {
            "tools": self._attempt((QUESTION._replace(tools=json.dumps([_PROBE])),)),
            "tool_calls": self._turn(call) or "",
            "reasoning_content": "probe" * (thinks and not cue_closes),
        }
        self.ignored = frozenset(name for name, text in shown.items() if "probe" not in text)

    def written(self, record: Record) -> str:
        """The text that follows the cue, up to the end token."""
        reply, finished = record.reply, record.finished
        # One that was cut off may have stopped in mid-thought, so nothing is closed for it.
        is_whole = finished and record.completion is not None
        if not (reply.extras or (self._thinks and (is_whole or "think>" in reply.content))):
            return reply.content
        fields = json.loads(reply.extras or "{}")
        thought, answer = parted(reply.content) if self._thinks else ("", reply.content)
        thought = fields.pop("reasoning_content", "") or thought
        if fields.get("tool_calls"):
            call = Message("assistant", answer, json.dumps(fields, ensure_ascii=False))
            turn = None if "tool_calls" in self.ignored else self._turn(call)
            answer = turn.rpartition(self._close)[2].lstrip("\n") if turn else call.text
        if "reasoning_content" in self.ignored or not (
            thought or self.cue_opens or self._always_thinks
        ):
            return answer
        opening, thought = "" if self.cue_opens else self._open + "\n", thought.strip("\n")
        if not (answer or finished):  # It was cut off while thinking.
            return opening + thought
        # A server that parts the two may leave the answer the line breaks that came before it.
        gap = "" if answer.startswith("\n") else "\n\n"
        return f"{opening}{thought}\n{self._close}{gap}{answer}"

    def _turn(self, reply: Message) -> str | None:
        whole = self._attempt((QUESTION, reply))
        if not whole.startswith(self._header):
            return None
        turn = whole.removeprefix(self._header)
        end = max(turn.rfind(token) for token in self._ends)
        return turn if end < 0 else turn[:end]

    def _attempt(self, prompt: Prompt) -> str:
        with contextlib.suppress(UserError):
            return self._render(prompt, False)
        return ""
