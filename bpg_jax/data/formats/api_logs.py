"""Requests to OpenAI or vLLM and their responses, as one row for each reply.

A line holds a request, a response or both, bare or in the batch API's wrapping. Those on separate
lines are joined by id, in whatever order they come.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from bpg_jax.data.formats.layout import ID_NAMES, Layout
from bpg_jax.data.formats.numbers import to_name
from bpg_jax.data.formats.text import Row, Rows, nested
from bpg_jax.data.notes import Notes, shown
from bpg_jax.errors import UserError

_WRAPPING = frozenset(("request", "response", "body", "method", "url", "error"))
_MARKS = _WRAPPING | {"choices", "output"}
# Settings that reshape the distribution in ways that cannot be repeated here: their idle values.
_RESHAPING = {
    "top_k": (0, -1),
    "min_p": (0,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
}
_CHOICE_FIELDS = ("index", "message", "text", "logprobs", "token_ids", "prompt_logprobs")
_TOKEN_ID = re.compile(r"token_id:(\d{1,9})")  # vLLM's return_tokens_as_token_ids.


def is_api_line(line: Row) -> bool:
    if _MARKS.isdisjoint(line) or "completion" in line:
        return False
    return bool(_request(line) or _response(line) or _failed(line))


def _request(line: Row) -> Row | None:
    for body in (nested(line, "request.body"), line.get("request"), line.get("body")):
        if isinstance(body, dict) and body.keys() & {"messages", "prompt", "input"}:
            return body
    return None


def _response(line: Row) -> Row | None:
    for body in (nested(line, "response.body"), line.get("response"), line):
        if isinstance(nested(body, "choices.0"), dict):
            if body is not line or body["choices"][0].keys() & {"message", "delta", "logprobs"}:
                return body
        elif nested(body, "object") == "response" and isinstance(nested(body, "output"), list):
            return body
    return None


def _failed(line: Row) -> bool:
    if "prompt" in line or "response" not in line or _response(line):
        return False
    status = nested(line, "response.status_code")
    return bool(line.get("error") or nested(line, "response.error")) or status not in (None, 200)


class Exchanges:
    """Holds each request or response until its other half is read."""

    def __init__(self, layout: Layout, notes: Notes) -> None:
        self._layout, self._notes = layout, notes
        self._id_fields = (*{layout.wanted["id"]} - {*ID_NAMES}, *ID_NAMES)
        self._requests: dict[str, tuple[str, Row]] = {}
        self._answered: set[str] = set()
        self._early: list[tuple[str, Row]] = []

    def add_request(self, place: str, line: Row) -> None:
        """Outside a wrapping, `line` is the request itself."""
        request = _request(line)
        line = (
            line if request else {key: line.get(key) for key in self._id_fields} | {"request": line}
        )
        if not (request := _request(line)) or not (ids := self._ids(line)):
            raise UserError(
                f"{place} is not a request with an id. It needs `messages` or `prompt`, and one of "
                f"{', '.join(self._id_fields)} to match its response by."
            )
        first, known = self._requests.setdefault(ids[0], (place, line))
        if _request(known) != request:
            raise UserError(f"{place} has the id of another request, at {first}. Make ids unique.")

    def add(self, place: str, line: Row) -> Rows:
        """The replies that `line` completes."""
        if _failed(line):
            self._notes.skip("where the request failed", place)
            self._answered.update(self._ids(line))
        elif not _response(line):
            self.add_request(place, line)
        elif whole := self._with_request(line):
            yield from self._replies(place, whole)
        else:
            self._early.append((place, line))

    def finish(self) -> Rows:
        """Responses that came before their requests, and then requests without a response."""
        for place, line in self._early:
            if not (whole := self._with_request(line)):
                raise UserError(
                    f"{place} is a response, which holds no prompt, and no request has its id "
                    f"({', '.join(map(shown, self._ids(line))) or 'it has none'}). Give the file "
                    "that holds its request as --requests_file."
                )
            yield from self._replies(place, whole)
        for name, (place, line) in self._requests.items():
            if name not in self._answered:
                with _shape_of(place):
                    yield place, _context(line, self._notes, place) | {"completion": None}

    def _with_request(self, line: Row) -> Row | None:
        if _request(line):
            return line
        own = to_name(nested(_response(line), "id")) or ""
        # vLLM makes a response's id from the request's.
        for name in (*self._ids(line), own, own.removeprefix("chatcmpl-").removeprefix("cmpl-")):
            if name in self._requests:
                self._answered.add(name)
                asked = self._requests[name][1]
                return asked | line | {"request": _request(asked)}
        if line.get("prompt") or line.get("messages"):  # The request's fields, beside the response.
            return line | {"request": line}
        return None

    def _replies(self, place: str, line: Row) -> list[tuple[str, Row]]:
        request, response = _request(line) or {}, _response(line) or {}
        rows = []
        with _shape_of(place):
            shared = _context(line, self._notes, place)
            shared |= {"model": response["model"]} if response.get("model") else {}
            shared |= {"response_id": response["id"]} if response.get("id") else {}
            if request_id := nested(line, "response.request_id"):
                shared.setdefault("request_id", request_id)
            choices = response.get("choices") or [_as_choice(response)]
            if len(choices) > 1 and self._is_rated(shared):
                raise UserError(
                    f"{place} has one rating for several choices. Put one in each choice."
                )
            name = next(iter(self._ids(shared)), None)
            for position, choice in enumerate(choices):
                index = choice.get("index", position)
                here = f"{place}, choice {index}" if len(choices) > 1 else place
                row = shared | _reply(choice, request, self._notes, here)
                row["sample_id"] = f"{name or place}-{index}" if len(choices) > 1 else name
                rows.append((here, row))
        return rows

    def _is_rated(self, row: Row) -> bool:
        filled = [name for name, value in row.items() if value is not None]
        return bool(self._layout.recognised(filled) & {"rating", "ratings", "label"})

    def _ids(self, line: Row) -> list[str]:
        return [name for key in self._id_fields if (name := to_name(line.get(key)))]


@contextlib.contextmanager
def _shape_of(place: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(
            f"{place} is not shaped like an OpenAI request and response ({error!r}). "
            "Mend or remove it."
        ) from None


def _context(line: Row, notes: Notes, place: str) -> Row:
    """The line's own fields, such as a rating, with the prompt and the sampler's settings."""
    request = _request(line) or {}
    dropped = _MARKS | {"messages", "input", "logprobs"}
    row = {name: value for name, value in line.items() if name not in dropped}
    row |= {name: request[name] for name in ("model", "temperature", "top_p") if name in request}
    if "input" not in request:
        return row | {"prompt": request.get("messages") or request.get("prompt")}
    items = request["input"]
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    prompt = [item for item in items if "role" in item]
    if len(prompt) < len(items) or request.get("previous_response_id"):
        notes.change("the prompt lacks tool calls, or turns that only the server kept", place)
    if request.get("instructions"):
        prompt.insert(0, {"role": "system", "content": request["instructions"]})
    return row | {"prompt": prompt}


def _as_choice(response: Row) -> Row:
    """The Responses API's output, in the shape of a chat completion's choice."""
    messages = [item for item in response["output"] if item.get("type") == "message"]
    parts = [part for item in messages for part in item["content"]]
    texts = [part["text"] if "text" in part else part["refusal"] for part in parts]
    return {
        "message": {"content": "\n".join(texts) if texts else None},
        "logprobs": {"content": [entry for part in parts for entry in part.get("logprobs") or ()]},
        "finish_reason": "length" if response.get("status") == "incomplete" else "stop",
    }


def _reply(choice: Row, request: Row, notes: Notes, place: str) -> Row:
    if "delta" in choice:
        raise UserError(f"{place} is one chunk of a streamed reply. Log each response whole.")
    message = choice.get("message") or {"content": choice["text"]}
    text = message.get("content")
    if not text and (message.get("tool_calls") or message.get("refusal")):
        text = message.get("refusal")
    row = {"completion": text, "finish_reason": choice.get("finish_reason")}
    row |= {name: value for name, value in choice.items() if name not in _CHOICE_FIELDS}
    entries = _entries(choice.get("logprobs") or {})
    spelled = [_TOKEN_ID.fullmatch(entry.get("token") or "") for entry in entries]
    ids = choice.get("token_ids") or (all(spelled) and [int(each[1]) for each in spelled if each])
    if ids:
        row["token_ids"] = ids
    if not entries:
        return row
    if used := [k for k, idle in _RESHAPING.items() if request.get(k) not in (None, *idle)]:
        notes.change(f"the log-probs were set aside because {used[0]} changed the sampling", place)
    elif not ids and row["finish_reason"] == "stop" and _spells_only(entries, text):
        notes.change("the log-probs were set aside because the end token has none", place)
    else:
        row["logprobs"] = [entry.get("logprob") for entry in entries]
    return row


def _entries(logprobs: Row) -> list[Row]:
    if "token_logprobs" not in logprobs:
        return logprobs.get("content") or []
    pairs = zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True)
    return [{"token": token, "logprob": value} for token, value in pairs]


def _spells_only(entries: list[Row], text: Any) -> bool:
    """Whether the tokens are all text. They are joined as bytes: a character can span two."""
    pieces = [bytes(list(e.get("bytes") or ())) or (e.get("token") or "").encode() for e in entries]
    return bool(pieces[-1]) and b"".join(pieces).decode(errors="replace") == text
