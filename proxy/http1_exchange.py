"""Answering over HTTP/1, whichever parser read the request."""

from __future__ import annotations

from typing import Protocol

from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange, phrase, wire_headers, wire_text
from retape.proxy.limits import not_http
from retape.proxy.port import Port
from retape.store.events import Headers

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


class RequestReader(Protocol):
    def answered(self, exchange: Http1Exchange) -> None:
        """Go on to the next request."""

    def release(self) -> bytes:
        """Stop reading, and give back what has not been parsed."""


class Http1Exchange(Exchange):
    """The answer's framing. How requests are read is up to the server."""

    server: RequestReader
    keep_alive = True
    knows_chunks = True
    upgraded = False
    last_chunk_read = False
    _head = b""
    _chunked = False
    _silent = False

    def start(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        self.started = True
        self._silent = self.has_no_body(status)
        self.upgraded = status == 101
        if "transfer-encoding" in self.fields and not self.inbox.closed:
            # The client's next request could arrive with its last chunk, and be lost in the parser.
            self.keep_alive = False
        if self.upgraded:
            framing = "connection: Upgrade\r\nupgrade: websocket\r\n"
        else:
            framing = "" if length is None else f"content-length: {length}\r\n"
            if length is None and not self._silent:
                self._chunked = self.knows_chunks
                self.keep_alive &= self._chunked
                framing = "transfer-encoding: chunked\r\n" if self._chunked else ""
            if not self.keep_alive:
                framing += "connection: close\r\n"
            elif not self.knows_chunks:
                framing += "connection: keep-alive\r\n"
        self._head = _lines(f"HTTP/1.1 {status} {reason or phrase(status)}", headers) + f"{framing}\r\n".encode()

    def write(self, data: bytes) -> None:
        self.link.write(self._frame(data))

    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None:
        data = self._frame(data)
        if self._chunked:
            data += _lines("0", trailers or []) + b"\r\n"
        self.link.write(data)
        self.ended = True
        self.server.answered(self)

    def abort(self, *, reset: bool) -> None:
        self.ended = True
        if reset:
            self.link.reset()
        else:
            self.link.close()

    def detach(self) -> Connection:
        self.ended = True
        self.link.detach(b"".join(self.inbox.take()) + self.server.release())
        return self.link

    def _frame(self, data: bytes) -> bytes:
        head, self._head = self._head, b""
        if self._silent or not data:
            return head
        return b"%b%x\r\n%b\r\n" % (head, len(data), data) if self._chunked else head + data


def _lines(first: str, headers: Headers) -> bytes:
    text = "".join([f"{first}\r\n", *[f"{name}: {value}\r\n" for name, value in headers]])
    if text.isascii() and text.count("\n") == text.count("\r") == len(headers) + 1:
        return text.encode()
    return b"".join([wire_text(first), b"\r\n", *[b"%b: %b\r\n" % pair for pair in wire_headers(headers)]])


def open_exchange(link: Connection, port: Port, method: str, target: str, headers: Headers) -> Http1Exchange:
    try:
        exchange = Http1Exchange(link, port.route, method, target, headers)
    except ValueError as error:
        raise not_http(error) from None
    exchange.keep_alive = not exchange.is_websocket
    return exchange


def hang_up(exchange: Http1Exchange | None, link: Connection) -> None:
    """The client has closed its side."""
    if exchange is not None and exchange.upgraded:
        exchange.inbox.close()
        return
    if exchange is not None:
        exchange.hang_up()
    link.close()
