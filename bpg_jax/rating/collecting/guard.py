"""What every request must pass, and the headers that every answer gets."""

import contextlib
import ipaddress
import socket
import urllib.parse
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",  # A page's address is its secret.
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Guard:
    """Refuses other sites' requests, and host names that another site could point here."""

    def __init__(self, app: ASGIApp, host: str, public_url: str | None) -> None:
        self._app, self._public = app, urllib.parse.urlsplit(public_url or "")
        names: Iterable[str | None] = (
            "localhost",
            host,
            socket.gethostname(),
            self._public.hostname,
        )
        self._names = {name.lower() for name in names if name}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] += [(k.encode(), v.encode()) for k, v in _HEADERS.items()]
            await send(message)

        is_refused = scope["type"] == "http" and not self._allows(Headers(scope=scope))
        app = PlainTextResponse("Forbidden.", 403) if is_refused else self._app
        await app(scope, receive, with_headers)

    def _allows(self, headers: Headers) -> bool:
        host, public = headers.get("host", ""), f"{self._public.scheme}://{self._public.netloc}"
        if headers.get("origin") not in (
            None,
            f"http://{host}",
            *[public] * bool(self._public.netloc),
        ):
            return False
        with contextlib.suppress(ValueError):
            name = urllib.parse.urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name) is not None
        return False
