"""What Postgres, Redis and SMTP share on the live side. Replay never imports this module."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from typing import Any

import orjson

from retape.errors import RetapeError
from retape.proxy.connection import Connection
from retape.proxy.dialling import Dialler, Failure, Untrusted
from retape.proxy.inbox import Signal
from retape.proxy.protocols.calls import JSON, UNREADABLE, Call, CallServer, Items, malformed
from retape.store.events import Ending

_LINE_SIZE = 64 << 10
"""An answer is streamed in lines of about this size."""

_HIGH_WATER = 1 << 20
_JSON_LINES = [("content-type", "application/x-ndjson")]


class AnswerWriter:
    """Gives a call its items: as one JSON object if they are few, and else as a stream of them."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._lines: list[Items] = [{}]
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size > _LINE_SIZE

    def add(self, name: str, value: Any, size: int = 0) -> None:
        if name in self._lines[-1]:
            self._lines.append({})
        self._lines[-1][name] = value
        self._size += size

    def extend(self, name: str, value: Any, size: int) -> None:
        """Add to the list called `name`, if that was the last item, and else begin one."""
        line = self._lines[-1]
        if next(reversed(line), None) != name:
            self.add(name, [])
        self._lines[-1][name].append(value)
        self._size += size

    async def flush(self) -> None:
        if not self._call.started:
            self._call.begin(200, "", _JSON_LINES, None)
        await self._call.deliver([self._take()])

    async def finish(self, *, failed: bool = False) -> None:
        headers = JSON if len(self._lines) == 1 else _JSON_LINES
        data = self._take()
        if not self._call.started:
            self._call.begin(500 if failed else 200, "", headers, len(data))
        await self._call.finish([data], [])

    def _take(self) -> bytes:
        lines, self._lines, self._size = self._lines, [{}], 0
        return b"".join([orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE) for line in lines])


class Relay[S: CallServer, M](ABC):
    """The real connection behind one of the agent's. It is opened when a call first needs it."""

    def __init__(self, server: S, dialler: Dialler) -> None:
        self.server, self.dialler = server, dialler
        self.upstream: Connection | None = None
        self.replies: deque[M] = deque()
        self.pushes: list[tuple[str, Any]] = []
        """Items that the server sent unasked."""
        self._arrived = Signal()
        self._backlog = 0
        self._error: RetapeError | None = None
        self._handshake_failure: Failure | None = None
        """Kept for the next call, of whose event it is the ending."""
        self.is_secure = False

    @abstractmethod
    def parse(self, data: bytes) -> None:
        """Add the messages that `data` completes to `replies` or `pushes`."""

    @abstractmethod
    async def relay(self, call: Call, writer: AnswerWriter) -> None:
        """Send the call to the server, and finish `writer` with what comes back."""

    async def ask_for_tls(self) -> bool:
        """Open a new connection, and say whether the server agrees to begin TLS on it."""
        raise NotImplementedError

    async def vouch(self, host: str) -> bool:
        try:
            try:
                await self.secure(host)
            except Untrusted:
                # The client gets a certificate as untrusted as this one. Nothing is sent unless it accepts that.
                if not await self.ask_for_tls():
                    raise
                await self.secure(host, verify=False)
                return False
        except Failure as failure:
            self._handshake_failure = failure
        return True

    def release(self) -> Connection:
        assert self.upstream is not None
        self.upstream.detach(b"")
        return self.upstream

    async def answer(self, call: Call) -> None:
        """Raises Failure if the network fails."""
        call.went_live, writer = True, AnswerWriter(call)
        if self._handshake_failure is not None:
            raise self._handshake_failure
        if call is not self.server.listening:
            await self.relay(call, writer)
            return
        writer.add("listening", True)
        while True:
            self.add_pushes(writer)
            await writer.flush()
            while not self.pushes:
                await self._wait()

    def add_pushes(self, writer: AnswerWriter) -> None:
        pushes, self.pushes = self.pushes, []
        for name, value in pushes:
            writer.add(name, value)

    async def dial(self, *, tls: bool = False) -> None:
        self.upstream = await self.dialler.open_raw(self.server.route.address)
        if tls:
            await self.secure()
        else:
            self.upstream.attach(self)

    async def secure(self, host: str | None = None, *, verify: bool = True) -> None:
        assert self.upstream is not None
        if self.replies:
            raise malformed(self.server.name, "server", "it went on in the clear after it had agreed to TLS")
        self.upstream.detach(b"")
        host = host or self.server.connection.server_name or self.server.route.address[0]
        await self.dialler.secure(self.upstream, host, verify=verify)
        self.is_secure = True
        self.upstream.attach(self)

    def send(self, data: bytes) -> None:
        assert self.upstream is not None
        self.upstream.write(data)

    async def reply(self) -> M:
        while not self.replies:
            await self._wait()
        return self.replies.popleft()

    def close(self) -> None:
        if self.upstream is not None:
            self.upstream.close()

    def data_received(self, data: bytes) -> None:
        assert self.upstream is not None
        try:
            self.parse(data)
        except RetapeError as error:
            self._error = error
        except UNREADABLE as error:
            self._error = malformed(self.server.name, "server", type(error).__name__)
        self._backlog += len(data)
        if self._error is not None or self._backlog > _HIGH_WATER:
            self.upstream.throttle(True)
        self._arrived.wake()

    def peer_closed(self) -> None:
        self._arrived.wake()
        self.server.hang_up()

    async def _wait(self) -> None:
        if self._error is not None:
            raise self._error
        if self.upstream is None or self.upstream.inbox.closed:
            reset = self.upstream is not None and self.upstream.was_reset
            raise Failure(Ending.RESET if reset else Ending.CUT, "the server closed the connection")
        if not self.replies:
            self._backlog = 0
            self.upstream.throttle(False)
        await self._arrived.wait()
