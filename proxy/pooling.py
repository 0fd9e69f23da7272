"""A pooled connection to a live host, and one call on it, whichever HTTP version the host speaks."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

from retape.proxy.connection import Connection
from retape.proxy.dialling import Failure, certificate_refusal
from retape.proxy.exchange import STREAM_RESET
from retape.proxy.inbox import Inbox, Signal
from retape.store.events import Ending, Headers, Origin, Response

_IDLE_SECONDS = 4.0
"""Many servers drop an idle connection after five, and a request sent at that moment is lost."""


class RequestHead(NamedTuple):
    method: str
    origin: Origin
    target: str
    headers: Headers
    has_body: bool
    body_is_ready: bool
    """Whether the first `send` follows at once, so that the head can go with it."""


class UpstreamCall:
    """One live request. What comes back waits in `inbox`; when that closes, `failure` says if all was well."""

    def __init__(self, upstream: UpstreamConnection, number: int) -> None:
        self._upstream, self._number = upstream, number
        self.inbox = Inbox(partial(upstream.throttle_call, number))
        self.response: Response | None = None
        self.failure: Exception | None = None
        self.sent_all = self.upgraded = False
        self._answered = Signal()

    async def send(self, data: bytes) -> None:
        if self.upgraded:
            self._upstream.connection.write(data)
        elif not self.inbox.closed:
            self._upstream.send_body(self._number, data)
        await self._upstream.drain_call(self._number)

    def finish(self) -> None:
        if not self.inbox.closed and not self.sent_all:
            self.sent_all = True
            self._upstream.end_body(self._number)

    async def head(self) -> Response:
        """Raises Failure if none comes."""
        while self.response is None:
            if self.inbox.closed:
                raise self.failure or Failure(Ending.CUT, "no answer came")
            await self._answered.wait()
        return self.response

    def close(self) -> None:
        """Give the connection back, or break it off if the call is not over."""
        whole = self.sent_all and self.inbox.closed and not self.upgraded
        self.inbox.close()
        self.inbox.take()
        self._upstream.release(self._number, whole)

    def answer(self, response: Response) -> None:
        self.response, self.upgraded = response, response.status == 101
        self._answered.wake()

    def fail(self, failure: Exception) -> None:
        if not self.inbox.closed:
            self.failure = failure
            self.inbox.close()
            self._answered.wake()


class UpstreamConnection(ABC):
    """It serves one connection of the agent's, so the origin sees them come and go as it would with no proxy."""

    is_http2 = declined_http2 = False

    def __init__(self, connection: Connection, pool: Pool) -> None:
        self.connection = connection
        self.calls: dict[int, UpstreamCall] = {}
        self._used = 0
        self._pool = pool
        self._client: Connection | None = None
        self._loop = asyncio.get_running_loop()
        self._idle_since = self._loop.time()
        self._expiry = self._loop.call_later(_IDLE_SECONDS, self._expire)
        pool.setdefault(None, []).append(self)
        connection.attach(self)

    @property
    def has_room(self) -> bool:
        return len(self.calls) < self.capacity and self._is_usable

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self.calls else self._loop.time() - self._idle_since

    def call(self, client: Connection, head: RequestHead) -> UpstreamCall:
        if self._client is None:
            if not self.connection.inbox.closed:
                self._leave_pool()
                self._pool.setdefault(client, []).append(self)
            self._client = client
            client.when_lost.append(self._retire)
        self._used += 1
        self.calls[self._used] = call = UpstreamCall(self, self._used)
        if self.connection.inbox.closed:
            call.fail(self.explain(""))
            return call
        self.send_head(self._used, head)
        if not head.has_body:
            call.finish()
        return call

    def release(self, number: int, whole: bool) -> None:
        if self.calls.pop(number, None) is None:
            return
        if not whole:
            self.cancel(number)
        self._idle_since = self._loop.time()
        if not self._is_usable:
            self._retire()

    def explain(self, message: str) -> Failure:
        """Turns a parser's complaint into a failure. What it quotes of the answer is left out."""
        if refusal := certificate_refusal(self.connection):
            return refusal
        if self.connection.was_reset:
            return Failure(Ending.RESET, "reset by the origin")
        if message.startswith("stream reset"):
            return Failure(Ending.RESET, STREAM_RESET + message.partition("(")[2].rstrip(")"))
        if self.connection.inbox.closed:
            return Failure(Ending.CUT, "the origin closed the connection")
        return Failure(Ending.CUT, message.partition(":")[0])

    def peer_closed(self) -> None:
        self._expiry.cancel()
        self._leave_pool()
        if self._client is not None and self._retire in self._client.when_lost:
            self._client.when_lost.remove(self._retire)  # A load balancer's connection may outlive a great many.
        self.broken(self.explain(""))
        self.connection.close()

    def broken(self, error: Exception) -> None:
        for call in self.calls.values():
            call.fail(error)

    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many calls it can carry at once. Zero, if it takes no more."""

    @abstractmethod
    def data_received(self, data: bytes) -> None: ...

    @abstractmethod
    def send_head(self, number: int, head: RequestHead) -> None: ...

    @abstractmethod
    def send_body(self, number: int, data: bytes) -> None: ...

    @abstractmethod
    def end_body(self, number: int) -> None: ...

    @abstractmethod
    def cancel(self, number: int) -> None: ...

    @abstractmethod
    def throttle_call(self, number: int, stop: bool) -> None: ...

    @abstractmethod
    async def drain_call(self, number: int) -> None: ...

    @property
    def _is_usable(self) -> bool:
        client_left = self._client is not None and self._client.lost
        return self.capacity > 0 and not self.connection.transport.is_closing() and not client_left

    def _leave_pool(self) -> None:
        self._pool[self._client].remove(self)
        if not self._pool[self._client]:
            del self._pool[self._client]

    def _expire(self) -> None:
        """One timer serves all calls, since setting one for each is slow."""
        left = _IDLE_SECONDS if self.calls else self._idle_since + _IDLE_SECONDS - self._loop.time()
        if left > 0:
            self._expiry = self._loop.call_later(left, self._expire)
        else:
            self.connection.close()

    def _retire(self, client: Connection | None = None) -> None:
        if not self.calls:
            self.connection.close()


type Pool = dict[Connection | None, list[UpstreamConnection]]
"""The open connections to one host, by the agent's connection that each serves, if it has served one."""
