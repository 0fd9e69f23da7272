"""What an HTTP server needs to know of the connection that it serves."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from retape.errors import LimitError, RetapeError
from retape.proxy.connection import Connection
from retape.proxy.exchange import Serve
from retape.proxy.route import Route

_LINGER = 2.0


class Port(NamedTuple):
    route: Route | None
    """None on the proxy's own port, where each request says where it is going."""
    handle: Serve
    fail: Callable[[Exception], None]

    def break_off(self, link: Connection, error: Exception) -> None:
        """For a fault of Retape's own, which asyncio would only log."""
        self.fail(error)
        link.reset()

    def refuse(self, link: Connection, error: RetapeError) -> None:
        """End an HTTP/1 connection whose request cannot be read."""
        self.fail(error)
        status = b"431 Retape limit" if isinstance(error, LimitError) else b"400 Retape cannot read this"
        body = f"Retape: {error}\n".encode(errors="replace")
        link.write(b"HTTP/1.1 %b\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b" % (status, len(body), body))
        # Closing on a client that is still sending would reset it before it reads the reason.
        link.inbox.close()
        link.detach(b"")
        asyncio.get_running_loop().call_later(_LINGER, link.close)
