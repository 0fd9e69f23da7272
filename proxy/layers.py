"""mitmproxy's HTTP layers, adapted and driven on Retape's connections.

A layer takes events and yields commands. The command that would open a connection is not
carried out here, so no layer can dial.
"""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import cast

import h2.config
import h2.errors
import h2.events
from hyperframe.frame import Frame, GoAwayFrame
from mitmproxy.connection import Client, ConnectionState
from mitmproxy.options import Options
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http import _http1
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.http._http2 import Http2Client
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

from retape.proxy.connection import Connection
from retape.proxy.exchange import HEAD_LIMIT, head_too_large, not_http, text_headers
from retape.proxy.inbox import Signal
from retape.proxy.protocols.http2 import widen
from retape.store.events import Headers

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_LENGTH = re.compile(rb"\r?\ncontent-length:([^\r\n]*)", re.IGNORECASE)
_OPTIONS = SimpleNamespace(validate_inbound_headers=False, normalize_outbound_headers=False, http2_ping_keepalive=0)


def new_context() -> Context:
    client = Client(peername=("", 0), sockname=("", 0), timestamp_start=time.time())
    return Context(client, cast(Options, _OPTIONS))


def _merge_lengths(reader: _http1.Http1Connection) -> None:
    """Make one Content-Length of several that agree, as RFC 9110 allows. mitmproxy rejects them."""
    data = bytes(reader.buf)
    if end := _END_OF_HEAD.search(data):
        head = data[: end.start()].removesuffix(b"\r")
        lengths = [value.strip() for line in _LENGTH.findall(head) for value in line.split(b",")]
        if len(lengths) > 1 and len(set(lengths)) == 1:
            reader.buf = type(reader.buf)()
            reader.buf += b"%b\r\nContent-Length: %b\r\n\r\n%b" % (
                _LENGTH.sub(b"", head),
                lengths[0],
                data[end.end() :],
            )


class _Http1Server(_http1.Http1Server):
    def read_headers(self, event: events.ConnectionEvent) -> layer.CommandGenerator[None]:
        _merge_lengths(self)
        yield from super().read_headers(event)


class LenientParser:
    """Reads one HTTP/1 request with mitmproxy's layer, which accepts more than httptools does."""

    def __init__(self) -> None:
        self._layer = _Http1Server(new_context())
        self._layer.state = self._layer.read_headers
        self.head: tuple[str, str, Headers] | None = None
        """The method, target and headers."""
        self.is_http10 = self.ended = False

    @property
    def unread(self) -> bytes:
        return bytes(self._layer.buf)

    def feed(self, data: bytes) -> bytes:
        """Parse `data`, and return the part of the body that it holds."""
        try:
            made = list(self._layer.handle_event(events.DataReceived(self._layer.conn, data)))
        except NotImplementedError as error:
            raise not_http(error) from None
        received = [command.event for command in made if isinstance(command, ReceiveHttp)]
        if self._layer.state == self._layer.done or any(
            isinstance(event, http_events.RequestProtocolError) for event in received
        ):
            raise not_http("its head or its framing is malformed")
        if len(self._layer.buf) > HEAD_LIMIT:
            raise head_too_large()
        for event in received:
            if isinstance(event, http_events.RequestHeaders):
                line, self.is_http10 = event.request.data, event.request.is_http10
                spelled = b"%b://%b%b" % (line.scheme, line.authority, line.path) if line.scheme else line.path
                target = (spelled or line.authority).decode("latin-1")
                self.head = line.method.decode("latin-1"), target, text_headers(line.headers.fields)
            self.ended |= isinstance(event, http_events.RequestEndOfMessage)
        return b"".join(event.data for event in received if isinstance(event, http_events.RequestData))


class FlowControlled(BufferedH2Connection):
    """mitmproxy grants a 2 GB window and refills it at once. This one lets a slow reader hold a stream back."""

    def __init__(self, config: h2.config.H2Configuration) -> None:
        super().__init__(config)
        widen(self)
        self.going_away = False
        self._owed: dict[int, int] = {}

    def acknowledge_received_data(self, acknowledged_size: int, stream_id: int) -> None:
        if stream_id in self._owed:
            self._owed[stream_id] += acknowledged_size
        else:
            super().acknowledge_received_data(acknowledged_size, stream_id)

    def throttle(self, stream_id: int, stop: bool) -> None:
        if stop:
            self._owed.setdefault(stream_id, 0)
        elif owed := self._owed.pop(stream_id, 0):
            self.acknowledge_received_data(owed, stream_id)

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[h2.events.Event]]:
        """Load balancers retire a connection this way, and finish its open streams. h2 would drop them."""
        if frame.error_code or not self.open_outbound_streams:
            return super()._receive_goaway_frame(frame)
        self.going_away = True
        refused = [number for number, stream in self.streams.items() if stream.open and number > frame.last_stream_id]
        code = h2.errors.ErrorCodes.REFUSED_STREAM
        for number in refused:
            self.reset_stream(number, code)
        return [], [h2.events.StreamReset(stream_id=number, error_code=code) for number in refused]


class LayerDriver:
    """Runs mitmproxy's HTTP/2 client on a connection."""

    def __init__(
        self, connection: Connection, receive: Callable[[HttpEvent], None], broken: Callable[[Exception], None]
    ) -> None:
        """`broken` is told if the layer or `receive` raises. The connection is reset afterwards."""
        self.connection, self.receive, self.broken = connection, receive, broken
        self.layer = Http2Client(new_context())
        self.layer.conn.state = ConnectionState.OPEN
        self.h2 = self.layer.h2_conn = FlowControlled(self.layer.h2_conf)
        self._commands: deque[commands.Command] = deque()
        self._obeying = False
        self._progress = Signal()
        self.send(events.Start())

    @property
    def is_open(self) -> bool:
        return self.layer.conn.state is ConnectionState.OPEN

    def data_received(self, data: bytes) -> None:
        self.send(events.DataReceived(self.layer.conn, data))
        self._progress.wake()

    def peer_closed(self) -> None:
        self.layer.conn.state = ConnectionState.CLOSED
        self.send(events.ConnectionClosed(self.layer.conn))
        self._progress.wake()

    def send(self, event: events.Event) -> None:
        try:
            self._commands.extend(self.layer.handle_event(event))
            self._obey()
        except Exception as error:
            self.layer.conn.state = ConnectionState.CLOSED
            self.broken(error)
            self.connection.reset()

    def throttle(self, stream_id: int, stop: bool) -> None:
        if self.is_open:
            self.h2.throttle(stream_id, stop)
            self._commands.append(commands.SendData(self.layer.conn, self.h2.data_to_send()))
            self._obey()

    async def drain(self, stream_id: int) -> None:
        while self.is_open and self.h2.stream_buffers.get(stream_id):
            await self._progress.wait()
        await self.connection.drain()

    def _obey(self) -> None:
        # `receive` may answer at once. Its bytes must queue behind those that the layer made earlier.
        if self._obeying:
            return
        self._obeying = True
        try:
            while self._commands:
                match self._commands.popleft():
                    case commands.SendData(data=data):
                        self.connection.write(data)
                    case ReceiveHttp(event=event):
                        self.receive(event)
                    case commands.CloseConnection():
                        self.layer.conn.state = ConnectionState.CLOSED
                        self.connection.close()
        finally:
            self._obeying = False
