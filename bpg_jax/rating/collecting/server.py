"""Serving a round's pages in the background."""

import contextlib
import socket
import threading
from collections.abc import Iterator

import uvicorn

from bpg_jax.errors import UserError
from bpg_jax.rating.collecting.guard import Guard
from bpg_jax.rating.collecting.options import CollectOptions
from bpg_jax.rating.collecting.round import Round
from bpg_jax.rating.collecting.site import Site
from bpg_jax.terminal import log

_USUAL_PORT = 8000


def listen(current: Round, options: CollectOptions) -> socket.socket:
    """Takes the round's port, and notes the address with which its links begin."""
    listener = _listen(options.host, options.port, current.port)
    address = (options.public_url or _address_of(listener)).rstrip("/")
    if current.address not in ("", address):
        log.warning(
            f"The raters' links began with {current.address}. Send them the new ones, or start "
            "again with the same --host, --port and --public_url."
        )
    if (current.address, current.port) != (address, port := listener.getsockname()[1]):
        current.record("address", address=address, port=port)
    return listener


@contextlib.contextmanager
def serving(
    site: Site, listener: socket.socket, options: CollectOptions
) -> Iterator[threading.Thread]:
    """The round is on disk, and its pages are up in a thread of this process, for this block."""
    site.round.store.save()
    settings = uvicorn.Config(
        Guard(site.app(), options.host, options.public_url),
        log_config=None,
        access_log=False,  # It would hold the secret links.
        server_header=False,
        ws="none",
        lifespan="off",
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(settings)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join()


def _listen(host: str, port: int | None, last: int) -> socket.socket:
    """On the round's last port, unless another is named, so that its links go on working."""
    if port == 0 and last:
        with contextlib.suppress(UserError):
            return _listen(host, last, last)
    port = (last or _USUAL_PORT) if port is None else port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else each answer waits 40 ms.
    return listener


def _address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
