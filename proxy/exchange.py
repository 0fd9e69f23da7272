"""One request and its answer, whatever HTTP version the client speaks."""

from __future__ import annotations

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

from retape.proxy.connection import Connection
from retape.proxy.inbox import Inbox
from retape.proxy.route import Address, NextProxy, Route, is_for_a_proxy, locate
from retape.store.body import Body
from retape.store.events import Ending, Headers, Origin, Request

type Handler = Callable[[Exchange], Coroutine[Any, Any, None]]

HOP_BY_HOP = (
    "connection", "http2-settings", "keep-alive", "proxy-authorization", "proxy-connection", "te",
    "transfer-encoding", "upgrade",
)  # fmt: skip

STREAM_RESET = "the origin reset the stream: "
"""How the detail of a failure begins if the name of an HTTP/2 error code follows."""

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_NOT_IN_NAME = re.compile(r"[^!#$%&'*+.^_`|~0-9A-Za-z-]")
_NOT_IN_VALUE = re.compile(r"[\r\n\0]")


class Exchange(ABC):
    """The handler runs as a task, which is cancelled if the client hangs up before `end`.

    After a 101, `inbox` and `write` carry the raw bytes of the WebSocket, and a hang-up only closes `inbox`.
    """

    protocol = "http/1.1"

    def __init__(self, link: Connection, route: Route | None, method: str, target: str, headers: Headers) -> None:
        """Raises ValueError if the request names no origin."""
        self.link = link
        self.method = method
        self.headers = headers
        self.fields = {name.lower(): value for name, value in headers}
        """The last value of each header, by its name in lower case."""
        self.is_websocket = self.fields.get("upgrade", "").lower() == "websocket"
        self.origin, self.target, self.direct = locate(route, method, target, self.fields.get("host"))
        self.via = route.via if route else None
        if route is not None and route.captured and is_for_a_proxy(method, target):
            # The client has a proxy setting of its own, and the kernel has caught it on its way there.
            credentials = [pair for pair in headers if pair[0].lower() == "proxy-authorization"]
            self.via, route = NextProxy(Origin(route.scheme, *route.address), credentials), None
        self.address: Address = route.address if route else (self.origin.host, self.origin.port)
        self.inbox = Inbox(link.throttle)
        self.started = False
        self.ended = False
        self.hung_up = False
        self.task: asyncio.Task[None] | None = None

    @property
    def is_grpc(self) -> bool:
        return self.protocol == "h2" and self.fields.get("content-type", "").partition("+")[0] == "application/grpc"

    def request(self, body: Body | None = None) -> Request:
        return Request(self.method, self.origin, self.target, self.headers, body or Body())

    def run(self, handler: Handler) -> None:
        # Started eagerly, a replayed request is answered before the event loop turns again.
        self.task = asyncio.Task(handler(self), loop=asyncio.get_running_loop(), eager_start=True)

    def hang_up(self) -> None:
        self.hung_up = True
        if not self.ended and self.task is not None:
            self.task.cancel()

    def answer(self, status: int, headers: Headers, body: bytes, reason: str = "") -> None:
        self.start(status, reason, headers, None if status in (204, 304) else len(body))
        self.end(body)

    def fail(self, ending: Ending, detail: str) -> None:
        """Show the client a failure of the network. Recording and replay both do it here, so they agree."""
        self.abort(reset=ending not in (Ending.CUT, Ending.INTERRUPTED))

    def has_no_body(self, status: int) -> bool:
        return self.method == "HEAD" or status in (204, 304)

    @abstractmethod
    def start(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        """Set the head, which goes out with the next `write` or `end`. `headers` has no framing headers."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Send one chunk. With no data, only a head that is waiting goes out."""

    @abstractmethod
    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None: ...

    @abstractmethod
    def abort(self, *, reset: bool) -> None:
        """Break off: with a TCP reset, or by closing as if all were well."""

    @abstractmethod
    def detach(self) -> Connection:
        """Stop speaking HTTP on this connection, and hand it over."""

    async def drain(self) -> None:
        await self.link.drain()


def phrase(status: int) -> str:
    return _PHRASES.get(status, "")


def wire_text(text: str) -> bytes:
    """Header text as bytes. It came off the wire as Latin-1, unless it was imported or edited."""
    text = _NOT_IN_VALUE.sub(" ", text)
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace")


def wire_headers(headers: Headers) -> list[tuple[bytes, bytes]]:
    """Whatever a cassette holds stays one header each."""
    return [(_NOT_IN_NAME.sub("-", name).encode() or b"-", wire_text(value)) for name, value in headers]


def text_headers(fields: Any) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in fields]
