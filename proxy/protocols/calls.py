"""What Postgres, Redis and SMTP share on the agent's side: one command is one exchange, in JSON.

A request is a JSON object. An answer is JSON objects, one to a line, and each member of each is one item of what the
server said, in order. Nothing here can dial: `relay` is the live side.
"""

from __future__ import annotations

import asyncio
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Protocol

import orjson

from retape.errors import InputError, LimitError
from retape.proxy.connection import Connection
from retape.proxy.exchange import MESSAGE_LIMIT, REFUSED, Exchange
from retape.proxy.protocols.table import Port
from retape.proxy.route import Route
from retape.store.body import Body
from retape.store.commands import KIND_HEADER, SETUP_QUERY
from retape.store.events import Ending, Headers, Kind, Response

type Items = dict[str, Any]
type Take = Callable[[str, Any], None]
"""Is given the name and value of each item of an answer."""

JSON: Headers = [("content-type", "application/json")]
UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, struct.error)
"""What a codec raises for a message or a value that is not what it should be."""

_HEADERS = {kind: [*JSON, (KIND_HEADER, kind.value)] for kind in Kind}
_GAVE_UP = 0.1
"""A client that leaves after waiting this long for an answer has timed out. One that leaves sooner never waited."""

_LAST_CHANCE = 1.0
"""How long each command of a client that never waited still gets."""


def malformed(protocol: str, sender: str, problem: object) -> InputError:
    return InputError(f"a {protocol} {sender} sent a malformed message: {problem}. Check that {sender}.")


def too_large(protocol: str) -> LimitError:
    return LimitError(f"a {protocol} message exceeds the limit of {MESSAGE_LIMIT >> 20} MB. Send it in smaller parts.")


class Call(Exchange):
    """One statement, command or mail."""

    def __init__(
        self,
        server: CallServer,
        method: str,
        path: str,
        request: Items | Body,
        take: Take,
        *,
        sent: Any = None,
        writes: bool = False,
        setup: bool = False,
        default: Items | None = None,
    ) -> None:
        """A `setup` call is optional, and may repeat. `default` is its answer if a cassette has none."""
        # The listener takes CONNECT as a request for a tunnel.
        method = "UNKNOWN" if method == "CONNECT" else method
        headers = _HEADERS[Kind.TOOL if writes else Kind.STATE]
        super().__init__(server.connection, server.route, method, f"{path}?{SETUP_QUERY}" if setup else path, headers)
        self.server, self.protocol = server, server.scheme
        self.body = request if isinstance(request, Body) else Body.of(orjson.dumps(request))
        self.default_answer = None if default is None else (200, orjson.dumps(default))
        self.sent = sent
        """What the client sent, for the relay alone. It may hold a password."""
        self.went_live = False
        self.broke_off = False
        self.inbox.close()
        self._take = take
        self._status, self._whole = 200, False
        self._unread = bytearray()

    def refusal(self, message: str) -> Response:
        return Response(400, JSON, Body.of(orjson.dumps({"error": self.server.error(message)})), REFUSED)

    def start(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        self.started, self._status = True, status
        self._whole = status >= 400 or (length is not None and length <= MESSAGE_LIMIT)

    def write(self, data: bytes) -> None:
        self._unread += data
        if not self._whole and b"\n" in data:
            lines, _, self._unread = self._unread.rpartition(b"\n")
            self._read(lines)

    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None:
        if self._status >= 400:
            # A fork may have set the status alone, or with a body that was meant for an HTTP client.
            data = bytes(self._unread + data)
            if not self.server.is_error(_last_line(data)):
                data = orjson.dumps({"error": self.server.error(f"this call was made to fail ({self._status}).")})
            self._read(data)
        else:
            self._read(self._unread + data if self._unread else data)
        self.ended = True

    def fail(self, ending: Ending, detail: str) -> None:
        if ending is Ending.ABANDONED and self is self.server.listening:
            self.ended = True
        else:
            super().fail(ending, detail)

    def abort(self, *, reset: bool) -> None:
        self.ended = self.broke_off = True
        self.server.flush()
        if reset:
            self.connection.reset()
        else:
            self.connection.close()

    def detach(self) -> Connection:
        raise InputError(f"a {self.server.name} command cannot take over its connection.")

    async def drain(self) -> None:
        self.server.flush()
        await self.connection.drain()

    def _read(self, data: bytes | bytearray) -> None:
        try:
            for items in _documents(data):
                for name, value in items.items():
                    self._take(name, value)
        except UNREADABLE as error:
            raise InputError(
                f"the answer to {self.method} {self.origin.authority} cannot be sent as {self.server.name} "
                f"({type(error).__name__}: {str(error)[:100]}). If a fork or a redaction rule changed it, give each "
                "value the form of its type; docs/databases.md shows them."
            ) from None


def _documents(data: bytes | bytearray) -> list[Any]:
    try:
        return [orjson.loads(data)]
    except orjson.JSONDecodeError:
        return [orjson.loads(line) for line in data.split(b"\n") if line.strip()]


def _last_line(data: bytes) -> Items:
    try:
        last = _documents(data)[-1]
    except (ValueError, IndexError):
        return {}
    return last if isinstance(last, dict) else {}


class LiveSide(Protocol):
    """The connection to the real server, which the live handler makes when a call first goes live."""

    async def answer(self, call: Call) -> None: ...

    async def vouch(self, host: str) -> bool:
        """Begin TLS with a server that has agreed to it, and say whether it has proved that it is `host`."""

    def release(self) -> Connection:
        """Give up the connection, for the client and the server to use between themselves."""

    def close(self) -> None: ...


class CallServer(ABC):
    """Serves one connection of the agent's. Its commands are asked one at a time, however they were pipelined."""

    name: ClassVar[str]
    scheme: ClassVar[str]

    def __init__(self, connection: Connection, port: Port) -> None:
        assert port.route is not None
        self.connection, self.port = connection, port
        self.route = Route(self.scheme, port.route.address, captured=False)
        self.tls = port.route.scheme == "https"
        self.relay: LiveSide | None = None
        self.tunnel: Callable[[Connection], Awaitable[None]] | None = None
        """Set if the TLS that the client has asked for is not to be ended here. It is given the real connection."""
        self.listening: Call | None = None
        """The call whose answer is what the server sends unasked."""
        self.out = bytearray()
        """What is to be sent. It goes out before any wait."""
        self.buffer = bytearray()
        """What has arrived, and has not been read."""
        self._call: Call | None = None
        self._asked_at = 0.0
        self._closing = False

    @abstractmethod
    async def converse(self) -> None:
        """Read commands and answer them, until the client is done."""

    @abstractmethod
    def error(self, message: str) -> Any:
        """The value of an `error` item that gives the client this message."""

    @abstractmethod
    def say_last(self, message: str) -> None:
        """Add to `out` an error after which the connection closes."""

    def is_error(self, items: Items) -> bool:
        return isinstance(items.get("error"), str)

    async def run(self) -> None:
        self.connection.inbox.watch(self._watch)
        try:
            await self.converse()
        except EOFError:
            pass
        except (InputError, LimitError) as error:
            self.port.fail(error)
            self.say_last(f"Retape: {error}")
        finally:
            self.stop_listening()
            if self.relay is not None:
                self.relay.close()
            self.flush()
            self.connection.close()

    async def ask(self, call: Call) -> None:
        """Have the run answer `call`. Raises EOFError if the connection is over instead."""
        self._call, self._asked_at = call, time.monotonic()
        call.run(self.port.handle)
        assert call.task is not None
        if not call.task.done():
            self.flush()
            if self.connection.inbox.closed:
                asyncio.get_running_loop().call_later(_LAST_CHANCE, call.hang_up)
            await asyncio.wait([call.task])
        self._call = None
        if call.broke_off or not call.ended:
            raise EOFError

    def listen(self, path: str, request: Items, take: Take) -> None:
        """Begin the event that holds the server's own messages, unless it is under way."""
        if self.listening is None and not self.connection.inbox.closed:
            self.listening = Call(self, "MESSAGES", path, request, take)
            self.listening.run(self.port.handle)

    def stop_listening(self) -> None:
        if self.listening is not None:
            self.listening.hang_up()
            self.listening = None

    def hang_up(self) -> None:
        """Close the connection, after the answer that is under way."""
        self._closing = True
        if self._call is None:
            self.flush()
            self.connection.close()

    def flush(self) -> None:
        if self.out:
            self.connection.write(bytes(self.out))
            self.out.clear()

    async def start_tls(self, call: Call) -> None:
        """`call` is the one in which the server agreed to it."""
        self.flush()
        if self.buffer:
            raise malformed(self.name, "client", "it went on in the clear after it had asked for TLS")
        if self.tls or self.port.start_tls is None:
            raise EOFError
        relay = self.relay if call.went_live else None
        if relay is not None and self.tunnel is not None:
            await self.tunnel(relay.release())
            raise EOFError
        if not await self.port.start_tls(None if relay is None else relay.vouch):
            raise EOFError
        self.tls = True

    async def read(self, size: int) -> bytes:
        if size > MESSAGE_LIMIT:
            raise too_large(self.name)
        while len(self.buffer) < size:
            await self._fill()
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        return data

    async def read_until(self, end: bytes) -> bytes:
        """Up to `end`, which is dropped."""
        searched = 0
        while (place := self.buffer.find(end, searched)) < 0:
            if (searched := max(len(self.buffer) - len(end), 0)) > MESSAGE_LIMIT:
                raise too_large(self.name)
            await self._fill()
        return (await self.read(place + len(end)))[:place]

    def unread(self, data: bytes) -> None:
        self.buffer[:0] = data

    async def _fill(self) -> None:
        self.flush()
        if self._closing or not (data := await self.connection.inbox.read()):
            raise EOFError
        self.buffer += data

    def _watch(self, data: bytes) -> None:
        if not data and (call := self._call) is not None:
            gave_up = time.monotonic() - self._asked_at > _GAVE_UP
            asyncio.get_running_loop().call_later(0 if gave_up else _LAST_CHANCE, call.hang_up)
