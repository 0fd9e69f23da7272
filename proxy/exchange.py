"""One request and its answer, whatever HTTP version the client speaks."""

from __future__ import annotations

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any, Protocol
from urllib.parse import quote

from retape.errors import InputError, LimitError
from retape.proxy.codings import decoded_request
from retape.proxy.connection import Connection
from retape.proxy.inbox import Inbox
from retape.proxy.route import Address, NextProxy, Route, is_for_a_proxy, locate
from retape.store.body import Body
from retape.store.entry import Entry
from retape.store.events import Ending, Headers, Message, Origin, Request, Response, Source

type Serve = Callable[[Exchange], Coroutine[Any, Any, None]]

HEAD_LIMIT = 256 << 10
"""The request line or status line, with all headers. docs/wire.md states the limits for users."""

MESSAGE_LIMIT = 64 << 20
"""One message of a conversation."""

HOP_BY_HOP = (
    "connection", "http2-settings", "keep-alive", "proxy-authorization", "proxy-connection", "te",
    "transfer-encoding", "upgrade",
)  # fmt: skip

FRAMING = frozenset((*HOP_BY_HOP, "content-length"))
"""The headers of an answer that are not passed on as they came."""

STREAM_RESET = "the origin reset the stream: "
"""How the detail of a failure begins if the name of an HTTP/2 error code follows."""

REFUSED = "Retape miss"
"""The reason phrase of a refusal."""

_GRPC_FAILED_PRECONDITION = "9"
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_NOT_IN_NAME = re.compile(r"[^!#$%&'*+.^_`|~0-9A-Za-z-]")
_NOT_IN_VALUE = re.compile(r"[\r\n\0]")


class Framing(Protocol):
    """Splits one side of a conversation into messages."""

    def read(self, data: bytes, at: float) -> list[Message]:
        """The messages that these bytes complete."""


class Tap(Protocol):
    """Is shown each part of an answer before the client is, and may delay it."""

    def head(self, status: int, reason: str, headers: Headers, length: int | None) -> None: ...

    async def body(self, pieces: list[bytes]) -> None: ...

    async def end(self, pieces: list[bytes], trailers: Headers, ending: Ending, detail: str) -> Ending:
        """Returns how the client is to see the answer end."""


class Exchange(ABC):
    """One request, and the way to answer it.

    Handlers answer with `begin`, `deliver` and `finish`, which show the answer to `tap`. A protocol implements the
    abstract methods beneath those. The handler runs as a task, which is cancelled if the client hangs up first.

    After a 101, `inbox` and `write` carry the raw bytes of the WebSocket, and a hang-up only closes `inbox`.
    """

    protocol = "http/1.1"
    tap: Tap | None = None
    body: Body | None = None
    """The request's body as it was sent, once all of it has been read. Of a gRPC call, its first message."""
    source = Source.CASSETTE
    """Where the answer comes from. The handler that answers sets this and `entry` before it begins."""
    entry: Entry | None = None
    """The recorded event that answers."""
    default_answer: tuple[int, bytes] | None = None
    """The status and JSON body to give, with no divergence, if a cassette has no answer."""

    def __init__(self, connection: Connection, route: Route | None, method: str, target: str, headers: Headers) -> None:
        """Raises ValueError if the request names no origin."""
        self.connection = connection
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
        self.inbox = Inbox(connection.throttle)
        self.started = False
        self.ended = False
        self.hung_up = False
        self.task: asyncio.Task[None] | None = None

    @property
    def is_grpc(self) -> bool:
        return self.protocol == "h2" and self.fields.get("content-type", "").partition("+")[0] == "application/grpc"

    def request(self, body: Body | None = None) -> Request:
        """The request, with `body` as it was sent but for its content coding."""
        decoded = decoded_request(body, self.fields.get("content-encoding")) if body else Body()
        return Request(self.method, self.origin, self.target, self.headers, decoded)

    async def read_request(self) -> Request:
        """Read the whole body into `body`, and return the request."""
        if self.body is None:
            body, inbox = Body(), self.inbox
            while not self.is_websocket:
                body.append(b"".join(inbox.take()))
                if inbox.closed:
                    break
                await inbox.ready()
            self.body = body
        return self.request(self.body)

    def begin(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        """Set the answer's head. `headers` has no framing headers; without `length` the body is a stream."""
        if self.tap is not None:
            self.tap.head(status, reason, headers, length)
        self.start(status, reason, headers, length)

    async def deliver(self, pieces: list[bytes]) -> None:
        """Send each piece as one chunk, and wait while the client is behind. With none, only the head goes out."""
        if self.tap is not None:
            await self.tap.body(pieces)
        for piece in pieces or [b""]:
            self.write(piece)
        await self.drain()

    async def finish(
        self, pieces: list[bytes], trailers: Headers, ending: Ending = Ending.COMPLETE, detail: str = ""
    ) -> None:
        """Send the last pieces and end the answer, or with another `ending` show the client that failure."""
        if self.tap is not None:
            ending = await self.tap.end(pieces, trailers, ending, detail)
        if ending is not Ending.COMPLETE:
            self.fail(ending, detail)
            return
        for piece in pieces[:-1]:
            self.write(piece)
        self.end(pieces[-1] if pieces else b"", trailers)

    async def respond(self, response: Response) -> None:
        """Give a whole answer that Retape has made."""
        length = None if response.status in (204, 304) or self.is_grpc else response.body.size
        self.begin(response.status, response.reason, response.headers, length)
        await self.finish([response.body.read()], [])

    def refusal(self, message: str) -> Response:
        """The answer to a request that Retape will not serve.

        The OpenAI, Anthropic, Google, boto3, LiteLLM and MCP clients neither retry nor reword this form.
        `message` must hold no prompt text: LiteLLM classifies errors by their words.
        """
        if self.is_grpc:
            return Response(200, [("content-type", "application/grpc"), *grpc_refusal(message)], reason=REFUSED)
        error = {"type": "retape_miss", "code": -32000, "message": message, "status": "FAILED_PRECONDITION"}
        body = {"type": "error", "jsonrpc": "2.0", "id": None, "message": message, "error": error}
        headers = [("content-type", "application/json"), ("x-should-retry", "false")]
        return Response(
            400, [*headers, ("x-amzn-errortype", "RetapeMiss")], Body.of(json.dumps(body).encode()), REFUSED
        )

    async def refuse(self, message: str) -> None:
        await self.respond(self.refusal(message))

    def run(self, handler: Serve) -> None:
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
        await self.connection.drain()


def head_too_large() -> LimitError:
    return LimitError(f"a request's URL and headers exceed the limit of {HEAD_LIMIT >> 10} KB. Send them in the body.")


def not_http(problem: object) -> InputError:
    return InputError(f"a request is not valid HTTP: {problem}. Check the client that sent it.")


def check_message_size(size: int) -> None:
    if size > MESSAGE_LIMIT:
        raise LimitError(f"a message exceeds the limit of {MESSAGE_LIMIT >> 20} MB. Send it in parts.")


def grpc_refusal(message: str) -> Headers:
    return [("grpc-status", _GRPC_FAILED_PRECONDITION), ("grpc-message", quote(message, safe=" :,.()'"))]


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
