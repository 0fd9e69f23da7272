"""Serving HTTP/2, straight on the h2 library.

Loading mitmproxy's layers takes longer than the rest of a replay's start-up, and a client's
time-out would be running meanwhile.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable

import h2.config
import h2.connection
from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import DenialOfServiceError, ProtocolError

from retape.proxy.connection import Connection
from retape.proxy.exchange import (
    HEAD_LIMIT,
    STREAM_RESET,
    Exchange,
    head_too_large,
    not_http,
    text_headers,
    wire_headers,
)
from retape.proxy.inbox import Inbox, Signal
from retape.proxy.protocols.table import Port
from retape.store.events import Ending, Headers, without

STREAM_LIMIT = 1000
"""The HTTP/2 streams that are open at once on one connection."""

STREAM_WINDOW = 4 << 20
"""What an HTTP/2 stream may send ahead of its reader."""

_LARGEST_WINDOW = 2**31 - 1
_GRPC_UNAVAILABLE = "14"
_AS_GIVEN = h2.config.H2Configuration(
    client_side=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
)


async def serve(connection: Connection, port: Port) -> None:
    connection.attach(connection.http_server(port, True) if connection.http_server else Http2Server(connection, port))


class Http2Exchange(Exchange):
    protocol = "h2"

    def __init__(self, server: Http2Server, stream_id: int, method: str, target: str, headers: Headers) -> None:
        super().__init__(server.connection, server.port.route, method, target, headers)
        self.inbox = Inbox(self.throttle)
        self._server, self._stream_id = server, stream_id
        self._head: Headers = []
        self._silent = False
        self._unsent: deque[memoryview] = deque()
        """What the client's flow-control window has no room for yet."""
        self._trailers: Headers = []
        self._unacknowledged = 0
        self._throttled = False
        self._sent = Signal()

    def start(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        self.started = True
        self._silent = self.has_no_body(status)
        self._head = [(":status", str(status)), *headers]
        if length is not None:
            self._head.append(("content-length", str(length)))

    def write(self, data: bytes) -> None:
        if data and not self._silent:
            self._unsent.append(memoryview(data))
        self.send()

    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None:
        self._trailers = trailers or []
        self._stop_reading()
        self.write(data)

    def abort(self, *, reset: bool, code: ErrorCodes = ErrorCodes.INTERNAL_ERROR) -> None:
        self._stop_reading()
        self._forget()
        with contextlib.suppress(ProtocolError):
            self._server.h2.reset_stream(self._stream_id, code)
        self._server.flush()

    def fail(self, ending: Ending, detail: str) -> None:
        fail_stream(self, ending, detail, lambda code: self.abort(reset=True, code=code))

    def hang_up(self) -> None:
        self._forget()
        super().hang_up()

    def receive(self, data: bytes, size: int) -> None:
        self._unacknowledged += size
        self.inbox.put(data)
        self.throttle(self._throttled)

    def throttle(self, stop: bool) -> None:
        self._throttled = stop
        if not stop and self._unacknowledged:
            size, self._unacknowledged = self._unacknowledged, 0
            self._server.acknowledge(self._stream_id, size)

    def detach(self) -> Connection:
        raise not_http("HTTP/2 cannot carry a tunnel")

    async def drain(self) -> None:
        while self._unsent:
            await self._sent.wait()
        await self.connection.drain()

    def send(self) -> None:
        """Send as much as the client has room for."""
        try:
            self._send(self._server.h2, self._stream_id)
        except ProtocolError:  # the client has closed the stream, or the connection
            self._forget()
        self._server.flush()
        self._sent.wake()

    def _send(self, connection: h2.connection.H2Connection, stream_id: int) -> None:
        unsent = self._unsent
        if self._head:
            (_, status), *headers = self._head
            self._head = []
            # gRPC tells an error from an empty answer by whether the head itself ends the stream.
            ends = self.ended and not unsent and not self._trailers
            connection.send_headers(stream_id, [(b":status", status.encode()), *http2_fields(headers)], ends)
            if ends:
                self._forget()
                return
        while unsent and (room := connection.local_flow_control_window(stream_id)) > 0:
            data, frame = unsent.popleft(), connection.max_outbound_frame_size
            if len(data) > room:
                unsent.appendleft(data[room:])
                data = data[:room]
            for start in range(0, len(data), frame):
                connection.send_data(stream_id, bytes(data[start : start + frame]))
        if self.ended and not unsent:
            self._forget()
            if self._trailers:
                connection.send_headers(stream_id, http2_fields(self._trailers), end_stream=True)
            else:
                connection.end_stream(stream_id)

    def _stop_reading(self) -> None:
        self.ended = True
        self.inbox.close()
        self.inbox.take()

    def _forget(self) -> None:
        self._server.exchanges.pop(self._stream_id, None)
        self._unsent.clear()
        self._sent.wake()
        self.throttle(False)


class Http2Server:
    def __init__(self, connection: Connection, port: Port) -> None:
        self.connection, self.port = connection, port
        self.exchanges: dict[int, Http2Exchange] = {}
        self.h2 = h2.connection.H2Connection(_AS_GIVEN)
        widen(self.h2)
        self.h2.initiate_connection()
        # Only a stream's own window holds its sender back, so one slow stream does not stall the others.
        self.h2.increment_flow_control_window(_LARGEST_WINDOW - self.h2.inbound_flow_control_window)
        self.flush()

    def data_received(self, data: bytes) -> None:
        try:
            for event in self.h2.receive_data(data):
                self._receive(event)
        except (ProtocolError, ValueError) as error:
            self.port.fail(head_too_large() if isinstance(error, DenialOfServiceError) else not_http(error))
            self.peer_closed()
        except Exception as error:
            self.port.break_off(self.connection, error)
        self.flush()

    def peer_closed(self) -> None:
        for exchange in list(self.exchanges.values()):
            exchange.hang_up()
        self.flush()
        self.connection.inbox.close()
        self.connection.detach(b"")
        self.connection.close()

    def flush(self) -> None:
        if data := self.h2.data_to_send():
            self.connection.write(data)

    def acknowledge(self, stream_id: int, size: int) -> None:
        self.h2.acknowledge_received_data(size, stream_id)
        self.flush()

    def _receive(self, event: events.Event) -> None:
        exchange = self.exchanges.get(getattr(event, "stream_id", 0))
        match event:
            case events.RequestReceived():
                self._open(event)
            case events.DataReceived() if exchange:
                exchange.receive(event.data, event.flow_controlled_length)
            case events.DataReceived():
                self.acknowledge(event.stream_id, event.flow_controlled_length)
            case events.StreamEnded() if exchange:
                exchange.inbox.close()
            case events.StreamReset() if exchange:
                exchange.hang_up()
            case events.WindowUpdated() | events.RemoteSettingsChanged():
                for each in [exchange] if exchange else list(self.exchanges.values()):
                    each.send()
            case events.ConnectionTerminated():
                self.peer_closed()

    def _open(self, event: events.RequestReceived) -> None:
        fields = text_headers(event.headers)
        pseudo = {name: value for name, value in fields if name.startswith(":")}
        headers = as_http1(without(fields, *pseudo), pseudo.get(":authority"))
        if ":method" not in pseudo or ":path" not in pseudo:
            raise ValueError("it has no method or no path")
        exchange = Http2Exchange(self, event.stream_id, pseudo[":method"], pseudo[":path"], headers)
        self.exchanges[event.stream_id] = exchange
        if event.stream_ended:
            exchange.inbox.close()
        if sum(len(name) + len(value) for name, value in fields) > HEAD_LIMIT:
            self.port.fail(error := head_too_large())
            exchange.answer(431, [], f"Retape: {error}\n".encode())
        else:
            exchange.run(self.port.handle)


def as_http1(headers: Headers, authority: str | None) -> Headers:
    """A request's headers as HTTP/1 would have spelled them, which is how the rest of Retape sees them."""
    if crumbs := [value for name, value in headers if name == "cookie"]:
        headers = [*without(headers, "cookie"), ("cookie", "; ".join(crumbs))]
    return [("host", authority), *without(headers, "host")] if authority else headers


def fail_stream(exchange: Exchange, ending: Ending, detail: str, reset: Callable[[ErrorCodes], None]) -> None:
    """Show a failure on this stream only: which others share its connection differs from run to run."""
    if detail.startswith(STREAM_RESET):
        reset(ErrorCodes.__members__.get(detail.removeprefix(STREAM_RESET), ErrorCodes.INTERNAL_ERROR))
    elif exchange.is_grpc:
        # What a gRPC client makes of a failed connection, and what its retry policy looks for.
        status = [("grpc-status", _GRPC_UNAVAILABLE), ("grpc-message", f"the connection failed ({ending})")]
        if not exchange.started:
            exchange.start(200, "", [("content-type", "application/grpc")], None)
        exchange.end(trailers=status)
    else:
        reset(ErrorCodes.INTERNAL_ERROR)


def widen(connection: h2.connection.H2Connection) -> None:
    """Give a connection that has not started yet Retape's limits."""
    settings = connection.local_settings
    settings.initial_window_size = STREAM_WINDOW
    settings.max_concurrent_streams = STREAM_LIMIT
    settings.max_header_list_size = connection.decoder.max_header_list_size = 2 * HEAD_LIMIT
    settings.acknowledge()


def http2_fields(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value.strip()) for name, value in wire_headers(headers)]
