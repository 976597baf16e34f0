"""Running an app on a socket, in a thread, for the length of a `with` block."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from threading import Thread
from typing import NamedTuple

import uvicorn
from starlette.types import ASGIApp

from det_lynx.errors import LynxError
from det_lynx.server.guards import Access

SECONDS_TO_FINISH = 30  # for the requests in hand, once the server is told to stop


class Listening(NamedTuple):
    """A running server's address, and a call that blocks while it runs."""

    url: str
    wait: Callable[[], None]


@contextmanager
def listening(app: ASGIApp, access: Access, *, host: str, port: int) -> Iterator[Listening]:
    """Port 0 is any free one."""
    config = uvicorn.Config(
        app,
        log_config=None,  # the process's logging is not ours to set
        access_log=False,  # an address may hold a misplaced token
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
    )
    server = uvicorn.Server(config)
    with _bound(host, port, access) as listener:
        address, port = listener.getsockname()[:2]
        thread = Thread(target=server.run, args=([listener],), name="det-lynx server")
        thread.start()

        def wait() -> None:
            thread.join()
            raise LynxError("The server stopped by itself.")

        try:
            yield Listening(f"http://{f'[{address}]' if ':' in address else address}:{port}", wait)
        finally:
            server.should_exit = True
            thread.join()


def _bound(host: str, port: int, access: Access) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if access.token is None and not ip_address(address[0]).is_loopback:
            raise LynxError(f"Other machines can reach {host}, so set DET_LYNX_TOKEN or give --token.")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise LynxError(f"Cannot listen on {host!r}, port {port}: {error}") from None
    # asyncio sets this only on sockets of its own. Without it each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
