"""Driving one of mitmproxy's HTTP client layers on a link.

A layer takes events and yields commands. The command that would open a connection is not
carried out here, so no layer can dial.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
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
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http._base import HttpConnection, HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.http._http2 import Http2Connection
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

from retape.proxy.connection import Connection
from retape.proxy.inbox import Signal
from retape.proxy.protocols.http2 import widen

_OPTIONS = SimpleNamespace(validate_inbound_headers=False, normalize_outbound_headers=False, http2_ping_keepalive=0)


def new_context() -> Context:
    client = Client(peername=("", 0), sockname=("", 0), timestamp_start=time.time())
    return Context(client, cast(Options, _OPTIONS))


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


class LayerDriver(ABC):
    def __init__(self, link: Connection, make_layer: Callable[[Context], HttpConnection]) -> None:
        self.link = link
        self.layer = make_layer(new_context())
        self.layer.conn.state = ConnectionState.OPEN
        self.h2: FlowControlled | None = None
        if isinstance(self.layer, Http2Connection):
            self.h2 = self.layer.h2_conn = FlowControlled(self.layer.h2_conf)
        self._commands: deque[commands.Command] = deque()
        self._obeying = False
        self._progress = Signal()
        self.send(events.Start())

    @abstractmethod
    def receive(self, event: HttpEvent) -> None: ...

    @abstractmethod
    def broken(self, error: Exception) -> None:
        """The layer or `receive` raised. The link is reset afterwards."""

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
            self.link.reset()

    def throttle(self, stream_id: int, stop: bool) -> None:
        if self.h2 is None:
            self.link.throttle(stop)
        elif self.is_open:
            self.h2.throttle(stream_id, stop)
            self._commands.append(commands.SendData(self.layer.conn, self.h2.data_to_send()))
            self._obey()

    async def drain(self, stream_id: int) -> None:
        while self.h2 is not None and self.is_open and self.h2.stream_buffers.get(stream_id):
            await self._progress.wait()
        await self.link.drain()

    def _obey(self) -> None:
        # `receive` may answer at once. Its bytes must queue behind those that the layer made earlier.
        if self._obeying:
            return
        self._obeying = True
        try:
            while self._commands:
                match self._commands.popleft():
                    case commands.SendData(data=data):
                        self.link.write(data)
                    case ReceiveHttp(event=event):
                        self.receive(event)
                    case commands.CloseConnection():
                        self.layer.conn.state = ConnectionState.CLOSED
                        self.link.close()
        finally:
            self._obeying = False
