"""One TCP connection, with TLS that can start midway, after its first bytes have been looked at."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import ssl
import struct
import sys
from collections.abc import Callable
from typing import Protocol, cast

from retape.proxy.inbox import Inbox, Signal

_RECORD_SIZE = 16 << 10
_PROBE_DELAYS = (0.02, 0.1, 0.4, 1.5)
"""The pauses between looks for the reset that answers a probe. Over loopback it is there at once."""
_LINGER_NOT = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)


class Receiver(Protocol):
    def data_received(self, data: bytes) -> None: ...

    def peer_closed(self) -> None: ...


class _Tls:
    def __init__(self, context: ssl.SSLContext, server_name: str | None) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_name is None, server_name)
        self.ended = False

    def encrypt(self, data: bytes) -> bytes:
        if data:
            self.session.write(data)
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self.incoming.write(data)
        pieces = []
        while self.incoming.pending and not self.ended:
            try:
                pieces.append(self.session.read(_RECORD_SIZE))
                self.ended = not pieces[-1]
            except ssl.SSLWantReadError:
                break
            except ssl.SSLError:
                self.ended = True
        return b"".join(pieces)


class Connection(asyncio.Protocol):
    """What arrives waits in `inbox`, or goes straight to the receiver that is attached."""

    http_server: Callable[..., Receiver] | None = None
    """Makes the HTTP server in place of Retape's own, from a `Port` and whether the client speaks HTTP/2."""

    def __init__(self, opened: Callable[[Connection], None] | None = None) -> None:
        self.inbox = Inbox(self.throttle)
        self.was_reset = False
        self.lost = False
        self.when_lost: list[Callable[[Connection], None]] = []
        self.server_name: str | None = None
        """The name that a client asked for in its TLS hello."""
        self.tls_session: ssl.SSLObject | None = None
        """The innermost, from the start of its handshake."""
        self.heard = False
        """Whether anything has come through `tls_session`."""
        self._opened = opened
        self._receiver: Receiver | None = None
        self._tls: list[_Tls] = []  # outermost first: two, through a corporate proxy that itself speaks TLS
        self._congested = self._got_fin = self._probed = self._resets = False
        self._changed = Signal()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # asyncio asks for 256 KB in each read, which malloc gets from the kernel anew each time.
        transport.max_size = 64 << 10  # type: ignore[attr-defined]
        with contextlib.suppress(OSError):
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._opened is not None:
            self._opened(self)

    def data_received(self, data: bytes) -> None:
        for tls in self._tls:
            data = tls.decrypt(data)
            if tls.outgoing.pending:  # a server may ask for a client certificate after the handshake
                self.write(b"")
            self.heard |= bool(data) and tls.session is self.tls_session
        self._deliver(data)

    def eof_received(self) -> bool:
        self._got_fin = True
        self._end_input()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        if isinstance(exc, ConnectionError) and not self.inbox.closed:
            self._read_last_words()
        self.was_reset = exc is not None
        self.lost = True
        self.resume_writing()
        self.eof_received()
        self._receiver = None
        while self.when_lost:
            self.when_lost.pop()(self)
        if sys.platform == "win32" and (sock := getattr(self.transport, "_sock", None)):
            # Or asyncio would shut it down, which fails if the peer has reset it, and turns our own reset into a close.
            with sock, contextlib.suppress(OSError):
                if not self._resets:
                    sock.shutdown(socket.SHUT_RDWR)

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._changed.wake()

    @property
    def socket(self) -> socket.socket:
        return cast(socket.socket, self.transport.get_extra_info("socket"))

    @property
    def protocol(self) -> str | None:
        """What ALPN settled on."""
        return self._tls[-1].session.selected_alpn_protocol() if self._tls else None

    def attach(self, receiver: Receiver) -> None:
        self._receiver = receiver
        if self.inbox:
            receiver.data_received(b"".join(self.inbox.take()))
        if self.inbox.closed and self._receiver is receiver:
            receiver.peer_closed()

    def detach(self, unread: bytes) -> None:
        self._receiver = None
        self.inbox.put_back(unread)

    def throttle(self, stop: bool) -> None:
        if stop:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    def write(self, data: bytes) -> None:
        if self.transport.is_closing():
            return
        try:
            for tls in reversed(self._tls):
                data = tls.encrypt(data)
        except ssl.SSLError:
            self.transport.abort()
        else:
            self.transport.write(data)

    async def drain(self) -> None:
        while self._congested:
            await self._changed.wait()

    async def closed(self) -> None:
        while not self.lost:
            await self._changed.wait()

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Shake hands: as the client if `server_name` is given. Raises OSError on failure."""
        tls = _Tls(context, server_name)
        self.tls_session, self.heard = tls.session, False
        while True:
            try:
                tls.session.do_handshake()
                break
            except ssl.SSLWantReadError:
                pass
            finally:
                self.write(tls.outgoing.read())
            if not (data := await self.inbox.read()):
                raise ConnectionResetError("the peer hung up during the TLS handshake")
            tls.incoming.write(data)
        self._tls.append(tls)
        self.inbox.put_back(tls.decrypt(b"".join(self.inbox.take())))
        self.heard = bool(self.inbox)
        self._deliver(b"")

    def half_close(self) -> None:
        if self._tls:
            self.close()
        else:
            with contextlib.suppress(OSError):
                self.transport.write_eof()

    def close(self) -> None:
        if self._tls:
            with contextlib.suppress(ssl.SSLError):
                self._tls[-1].session.unwrap()
            self.write(b"")
        self.transport.close()

    def close_if_gone(self) -> None:
        """For a peer that has stopped sending: close, unless it is still reading.

        Only a write tells the two apart, as a closed socket answers it with a reset. One byte of urgent data is
        a write that an open socket's reader never sees. A peer that ends TLS but not TCP waits for the close.
        """
        if not self._probed:
            self._probed = True
            if self._got_fin:
                self._probe()
            else:
                asyncio.get_running_loop().call_later(_PROBE_DELAYS[0], self._probe)

    def _probe(self) -> None:
        if not self._got_fin:
            self.close()
            return
        with contextlib.suppress(OSError), self.socket.dup() as sock:
            sock.send(b"\0", socket.MSG_OOB)
        self._look_for_reset(_PROBE_DELAYS)

    def _look_for_reset(self, delays: tuple[float, ...]) -> None:
        if self.transport.is_closing():
            return
        if self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.transport.abort()
        elif delays:
            asyncio.get_running_loop().call_later(delays[0], self._look_for_reset, delays[1:])

    def reset(self) -> None:
        self._resets = True
        with contextlib.suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER_NOT)
        self.transport.abort()

    def _read_last_words(self) -> None:
        """A server that refuses an upload answers and hangs up. A write may fail before that answer is read."""
        with contextlib.suppress(OSError), self.socket.dup() as sock:
            while data := sock.recv(_RECORD_SIZE):
                self.data_received(data)

    def _deliver(self, data: bytes) -> None:
        if self._receiver is None:
            self.inbox.put(data)
        elif data:
            self._receiver.data_received(data)
        if self._tls and self._tls[-1].ended:
            self._end_input()

    def _end_input(self) -> None:
        if not self.inbox.closed:
            self.inbox.close()
            if self._receiver is not None:
                self._receiver.peer_closed()


async def adopt(sock: socket.socket) -> Connection:
    """A connection on a socket that is already connected."""
    _, connection = await asyncio.get_running_loop().connect_accepted_socket(Connection, sock)
    return connection


async def splice(one: Connection, other: Connection) -> None:
    """Copy both ways until both sides are done."""

    async def pump(source: Connection, sink: Connection) -> None:
        while not sink.lost and (data := await source.inbox.read()):
            sink.write(data)
            await sink.drain()
        if source.was_reset:
            sink.reset()
        elif sink.lost:
            source.close()
        else:
            sink.half_close()

    try:
        await asyncio.gather(pump(one, other), pump(other, one))
    finally:
        one.close()
        other.close()
