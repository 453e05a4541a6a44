"""What every request must pass, and the headers that every answer gets."""

import contextlib
import ipaddress
import socket
import urllib.parse
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ADVICE = "If it is behind a proxy, the organiser must give that address as --public_url."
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

        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        app = PlainTextResponse(refusal, 403) if refusal else self._app
        await app(scope, receive, with_headers)

    def _refusal(self, headers: Headers) -> str | None:
        host = headers.get("host", "")
        # A proxy may or may not pass on the name that it was asked for.
        sites = [f"http://{host}", f"https://{host}", self._public.geturl()]
        own = {_origin(site) for site in sites} - {None}
        if "origin" in headers and _origin(headers["origin"]) not in own:
            return f"This request came from another site. {_ADVICE}"
        with contextlib.suppress(ValueError):
            name = urllib.parse.urlsplit(f"//{host}").hostname or ""
            if name in self._names or ipaddress.ip_address(name):
                return None
        return f"This page does not answer to that name. {_ADVICE}"


def _origin(url: str) -> tuple[str, str, int] | None:
    with contextlib.suppress(ValueError):
        if (parts := urllib.parse.urlsplit(url)).hostname:
            usual = 443 if parts.scheme == "https" else 80
            return parts.scheme, parts.hostname, parts.port or usual
    return None
