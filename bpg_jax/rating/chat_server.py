"""A model behind an address that speaks OpenAI's chat interface."""

import os
import urllib.parse
from collections.abc import Sequence
from typing import Any

from bpg_jax.errors import UserError


class Unanswered(UserError):
    """The server gave no whole answer to one request. It may to others, or another time."""


class ChatServer:
    """`role` names its flags and its key: --rater_url, --rater_model and BPG_RATER_API_KEY.

    OPENAI_API_KEY is sent to OpenAI's own address, and no other. `url` may be the endpoint's whole
    address with a query, as Azure gives it. Several threads may ask at once.
    """

    def __init__(
        self, url: str, model: str, *, role: str = "rater", at_once: int = 4, retries: int = 5
    ) -> None:
        import openai  # Slow to import.

        self.model, self.at_once, self._role = model, at_once, role
        self._key_name = f"BPG_{role.upper()}_API_KEY"
        self._refused: frozenset[str] = frozenset()  # Settings that this model does not take.
        address = urllib.parse.urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise UserError(f"--{role}_url={url} is no address. Write http://127.0.0.1:8000/v1.")
        usual = os.environ.get("OPENAI_API_KEY") if address.hostname == "api.openai.com" else None
        key = os.environ.get(self._key_name) or usual or "none"
        path = address.path.rstrip("/").removesuffix("/chat/completions")
        query = dict(urllib.parse.parse_qsl(address.query, keep_blank_values=True))
        self._client = openai.OpenAI(
            base_url=f"{address.scheme}://{address.netloc}{path}",
            api_key=key,
            default_query=query,
            default_headers={"api-key": key} if "api-version" in query else {},  # Azure's header.
            max_retries=retries,
            timeout=600,
        )

    def answer(self, messages: Sequence[Any], **settings: Any) -> tuple[str, bool]:
        """The answer without the model's thoughts, and whether the model ended it.

        OpenAI's reasoning models refuse `temperature` and `max_tokens`. Where a server names either
        in a refusal, the first is left out and the second goes as `max_completion_tokens`.
        """
        import openai

        sent = {name: value for name, value in settings.items() if name not in self._refused}
        if "max_tokens" in settings.keys() - sent:
            sent["max_completion_tokens"] = settings["max_tokens"]
        try:
            response = self._client.chat.completions.create(
                model=self.model, messages=messages, **sent
            )
            return _read(response.choices[0])
        except (openai.OpenAIError, AttributeError, IndexError, TypeError, ValueError) as error:
            body = getattr(error, "body", None)
            said = str((body.get("message") or body) if isinstance(body, dict) else error)[:500]
            if getattr(error, "status_code", None) not in (400, 413, 422):
                raise UserError(
                    f"{self._client.base_url} gave no answer ({said}). Check --{self._role}_url, "
                    f"--{self._role}_model and {self._key_name}. The same command then resumes."
                ) from None
        named = {x for x in ("temperature", "max_tokens") if x in sent and x in said.lower()}
        if not named:
            raise Unanswered(f"The server refused the request: {said}")
        self._refused |= named
        return self.answer(messages, **settings)


def _read(choice: Any) -> tuple[str, bool]:
    content = choice.message.content or ""
    if isinstance(content, list):  # Thoughts are parts of another type.
        content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
    text, unclosed, _ = content.rpartition("</think>")[2].partition("<think>")
    return text, not unclosed and choice.finish_reason not in ("length", "content_filter")
