"""Requests to OpenAI or vLLM and their responses, as one row for each reply.

A line holds a request, a response or both, bare or in the batch API's wrapping. Those on separate
lines are joined by id, in whatever order they come.
"""

import re
from typing import Any

from bpg_jax.data.containers.text import Row, Rows, nested
from bpg_jax.data.fields.layout import Layout
from bpg_jax.data.fields.messages import MESSAGE_FIELDS
from bpg_jax.data.fields.names import ID_NAMES, without
from bpg_jax.data.fields.numbers import to_name
from bpg_jax.data.formats import server_settings
from bpg_jax.data.formats.adapter import Context
from bpg_jax.data.formats.output_items import messages_from
from bpg_jax.data.notes import Notes, shown
from bpg_jax.errors import UserError

_WRAPPING = frozenset(("request", "response", "body", "method", "url", "error"))
MARKS = (*_WRAPPING, "choices", "output")
_NONE: Row = {}  # Stands for the response to a request that has none.
_CHOICE_FIELDS = ("index", "message", "text", "logprobs", "token_ids", "prompt_logprobs")
_TOKEN_ID = re.compile(r"token_id:(\d{1,9})")  # vLLM's return_tokens_as_token_ids.


def is_api_line(line: Row) -> bool:
    if line.keys().isdisjoint(MARKS) or "completion" in line:
        return False
    # With another API's response beside it, a request is a prompt in an envelope.
    return bool(_response(line) or _failed(line) or (_request(line) and not line.get("response")))


def _request(line: Row) -> Row | None:
    for body in (nested(line, "request.body"), line.get("request"), line.get("body")):
        if isinstance(body, dict) and body.keys() & {"messages", "prompt", "input"}:
            return body
    return None


def _response(line: Row) -> Row | None:
    for body in (nested(line, "response.body"), line.get("response"), line):
        if not isinstance(body, dict):
            continue
        if isinstance(body.get("choices"), list) and isinstance(nested(body, "choices.0"), dict):
            if body is not line or body["choices"][0].keys() & {"message", "delta", "logprobs"}:
                return body
        elif nested(body, "object") == "response" and isinstance(nested(body, "output"), list):
            return body
    return None


def _failed(line: Row) -> bool:
    if "prompt" in line or isinstance(line.get("response", ""), str) or _response(line):
        return False
    status = nested(line, "response.status_code")
    return bool(line.get("error") or nested(line, "response.error")) or status not in (None, 200)


class Exchanges:
    """Holds each request or response until its other half is read."""

    def __init__(self, layout: Layout, notes: Notes) -> None:
        self._layout, self._notes = layout, notes
        self._id_fields = (*{*layout.id_columns[:1]} - {*ID_NAMES}, *ID_NAMES)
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
                "this is not a request with an id. It needs `messages` or `prompt`, and one of "
                f"{', '.join(self._id_fields)} to match its response by."
            )
        first, known = self._requests.setdefault(ids[0], (place, line))
        if _request(known) != request:
            raise UserError(f"this has the id of another request, at {first}. Make ids unique.")

    def add(self, place: str, line: Row, _: Context) -> Rows:
        """The replies that `line` completes."""
        if "completion" in self._layout.named:
            yield place, line
        elif line.get("response") is _NONE:
            yield place, _context(line, self._notes, place) | {"completion": None}
        elif _failed(line):
            self._notes.skip("where the request failed", place)
            self._answered.update(self._ids(line))
        elif not _response(line):
            self.add_request(place, line)
        elif whole := self._with_request(line):
            yield from self._replies(place, whole)
        else:
            self._early.append((place, line))

    def held_back(self) -> Rows:
        """Responses that came before their requests, now whole, and then unanswered requests."""
        for place, line in self._early:
            if not (whole := self._with_request(line)):
                raise UserError(
                    f"{place} is a response, which holds no prompt, and no request has its id "
                    f"({', '.join(map(shown, self._ids(line))) or 'it has none'}). Give the file "
                    "that holds its request as --requests_file."
                )
            yield place, whole
        for name, (place, line) in self._requests.items():
            if name not in self._answered:
                yield place, without(line, "body") | {"request": _request(line), "response": _NONE}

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
        response, rows = _response(line) or {}, []
        shared = _context(line, self._notes, place)
        shared |= {"model": response["model"]} if response.get("model") else {}
        shared |= {"response_id": response["id"]} if response.get("id") else {}
        if request_id := nested(line, "response.request_id"):
            shared.setdefault("request_id", request_id)
        choices = response.get("choices") or [_as_choice(response, place, self._notes)]
        if len(choices) > 1 and self._is_rated(shared):
            raise UserError("there is one rating for several choices. Put one in each choice.")
        name = next(iter(self._ids(shared)), None)
        for position, choice in enumerate(choices):
            index = choice.get("index", position)
            here = f"{place}, choice {index}" if len(choices) > 1 else place
            row = shared | _reply(choice, line, self._notes, here)
            row["sample_id"] = f"{name or place}-{index}" if len(choices) > 1 else name
            rows.append((here, row))
        return rows

    def _is_rated(self, row: Row) -> bool:
        filled = [name for name, value in row.items() if value is not None]
        return bool(self._layout.recognised(filled) & {"rating", "ratings", "label"})

    def _ids(self, line: Row) -> list[str]:
        return [name for key in self._id_fields if (name := to_name(line.get(key)))]


def _context(line: Row, notes: Notes, place: str) -> Row:
    """The line's own fields, such as a rating, with the prompt and the sampler's settings."""
    request = _request(line) or {}
    row = without(line, *MARKS, "messages", "input", "logprobs")
    row |= {name: request[name] for name in ("model", "temperature", "top_p") if name in request}
    if tools := request.get("tools") or request.get("functions"):
        row["tools"] = tools
    if "input" not in request:
        return row | {"prompt": request.get("messages") or request.get("prompt")}
    items = request["input"]
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    prompt = messages_from(items, place, notes)
    if request.get("previous_response_id"):
        notes.change("the prompt lacks turns that only the server kept", place)
    if request.get("instructions"):
        prompt.insert(0, {"role": "system", "content": request["instructions"]})
    return row | {"prompt": prompt}


def _as_choice(response: Row, place: str, notes: Notes) -> Row:
    """The Responses API's output, in the shape of a chat completion's choice."""
    items, status = response["output"], response.get("status") or "completed"
    parts = [part for item in items if item.get("type") == "message" for part in item["content"]]
    return {
        "message": [{"content": None}, *messages_from(items, place, notes)][-1],
        "logprobs": {"content": [entry for part in parts for entry in part.get("logprobs") or ()]},
        "finish_reason": {"completed": "stop", "incomplete": "length"}.get(status, "error"),
    }


def _reply(choice: Row, line: Row, notes: Notes, place: str) -> Row:
    if "delta" in choice:
        raise UserError("this is one chunk of a streamed reply. Log each response whole.")
    message = choice.get("message") or {"content": choice["text"]}
    text = message.get("content") or message.get("refusal") or message.get("content")
    extras = {k: v for k, v in without(message, "role", "content").items() if k in MESSAGE_FIELDS}
    whole = [{"role": "assistant", "content": text} | extras] if any(extras.values()) else text
    row = {"completion": whole, "finish_reason": choice.get("finish_reason")}
    row |= without(choice, *_CHOICE_FIELDS)
    entries = _entries(choice.get("logprobs") or {})
    if ids := choice.get("token_ids") or _token_ids(entries):
        row["token_ids"] = ids
    request = _request(line) or {}
    # A line that is its own request also holds a rating, ids and whatever else was logged.
    if setting := server_settings.reshaping(request, has_other_fields=bool(_response(request))):
        row["reshaped_by"] = setting
    if not entries:
        return row
    if setting:
        notes.change(f"the log-probs were set aside because {setting} changed the sampling", place)
    elif not ids and row["finish_reason"] == "stop" and _spells_only(entries, text):
        notes.change("the log-probs were set aside because the end token has none", place)
    elif row["finish_reason"] in ("repetition", "error"):
        notes.change("the log-probs were set aside because the server broke the reply off", place)
    else:
        row["logprobs"] = [entry.get("logprob") for entry in entries]
        if left := server_settings.left_to_server(request):
            row["left_to_server"] = left
    return row


def _token_ids(entries: list[Row]) -> list[int] | None:
    """llama.cpp gives each entry an id, and vLLM can spell one in place of the token."""
    spelled = [_TOKEN_ID.fullmatch(entry.get("token") or "") for entry in entries]
    ids = [int(x[1]) if x else entry.get("id") for x, entry in zip(spelled, entries, strict=True)]
    return None if None in ids else ids  # type: ignore[return-value]


def _entries(logprobs: Row) -> list[Row]:
    if "token_logprobs" not in logprobs:
        return logprobs.get("content") or []
    pairs = zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True)
    return [{"token": token, "logprob": value} for token, value in pairs]


def _spells_only(entries: list[Row], text: Any) -> bool:
    """Whether the tokens are all text. They are joined as bytes: a character can span two."""
    pieces = [bytes(list(e.get("bytes") or ())) or (e.get("token") or "").encode() for e in entries]
    return bool(pieces[-1]) and b"".join(pieces).decode(errors="replace") == text
