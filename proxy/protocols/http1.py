"""Serving HTTP/1. httptools reads it; a request that it rejects goes, with its connection, to mitmproxy's parser."""

from __future__ import annotations

import asyncio
import functools
import re
from typing import Protocol

import httptools

from retape.errors import LimitError, RetapeError
from retape.proxy.connection import Connection, splice
from retape.proxy.exchange import HEAD_LIMIT, Exchange, head_too_large, not_http, phrase, wire_headers, wire_text
from retape.proxy.protocols.table import Port
from retape.store.events import Headers, without

_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_LINGER = 2.0
_SHORT_BODY, _BODY_WAIT = 16 << 10, 0.002
"""Many clients write a head and its body apart. A request that is handled whole takes fewer wake-ups and writes."""
_START_OF_HEAD = re.compile(rb"[!-~]+(?:[ \t]|\Z)|\Z")
_BARE_END_OF_HEAD = re.compile(rb"\n\r?\n")


async def serve(connection: Connection, port: Port) -> None:
    connection.attach(connection.http_server(port, False) if connection.http_server else Http1Server(connection, port))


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
        self.connection.write(self._frame(data))

    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None:
        data = self._frame(data)
        if self._chunked:
            data += _lines("0", trailers or []) + b"\r\n"
        self.connection.write(data)
        self.ended = True
        self.server.answered(self)

    def abort(self, *, reset: bool) -> None:
        self.ended = True
        if reset:
            self.connection.reset()
        else:
            self.connection.close()

    def detach(self) -> Connection:
        self.ended = True
        self.connection.detach(b"".join(self.inbox.take()) + self.server.release())
        return self.connection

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


def _open_exchange(connection: Connection, port: Port, method: str, target: str, headers: Headers) -> Http1Exchange:
    try:
        exchange = Http1Exchange(connection, port.route, method, target, headers)
    except ValueError as error:
        raise not_http(error) from None
    exchange.keep_alive = not exchange.is_websocket
    return exchange


def _peer_closed(exchange: Http1Exchange | None, connection: Connection) -> None:
    """The client has stopped sending. After a whole request, it may still be waiting for the answer."""
    if exchange is None:
        connection.close()
    elif exchange.upgraded:
        exchange.inbox.close()
    elif exchange.inbox.closed and not exchange.ended and not connection.lost:
        connection.when_lost.append(lambda _: exchange.hang_up())
        connection.close_if_gone()
    else:
        exchange.hang_up()
        connection.close()


class Http1Server:
    """One request at a time: what follows a request stays in `_buffer` until it has been answered."""

    def __init__(self, connection: Connection, port: Port) -> None:
        self._connection, self._port = connection, port
        self._buffer = b""
        self._exchange: Http1Exchange | None = None
        self._body_left = 0
        self._chunks: httptools.HttpRequestParser | None = None
        self._advancing = False
        self._released = False
        self._delayed: asyncio.TimerHandle | None = None
        """Starts the handler, if the body does not come first."""

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        self._advance()

    def peer_closed(self) -> None:
        self._start_delayed()
        _peer_closed(self._exchange, self._connection)

    def answered(self, exchange: Http1Exchange) -> None:
        if not exchange.inbox.exhausted:
            exchange.inbox.close()
            exchange.inbox.take()
        self._advance()

    def release(self) -> bytes:
        self._released = True
        return self._buffer

    def _advance(self) -> None:
        if self._advancing:
            return
        self._advancing, before = True, self._exchange
        try:
            while not self._released and self._step():
                pass
        except RetapeError as error:
            self._released = True
            _refuse(self._connection, self._port, error)
        except Exception as error:
            self._port.break_off(self._connection, error)
        finally:
            self._advancing = False
        if self._connection.inbox.closed and not self._released and self._exchange is not before:
            self.peer_closed()

    def _step(self) -> bool:
        exchange = self._exchange
        if exchange is None:
            return bool(self._buffer) and self._read_head()
        if self._buffer:
            self._read_body(exchange)
            self._start_delayed()
            if self._released:
                return False
        if not exchange.ended or self._body_left or self._chunks:
            if len(self._buffer) > HEAD_LIMIT:
                self._connection.throttle(True)
            return False
        self._exchange = None
        if self._buffer:
            self._connection.throttle(False)
        if not exchange.keep_alive:
            self._released = True
            self._connection.close()
        return bool(self._buffer)

    def _read_head(self) -> bool:
        self._buffer = self._buffer.lstrip(b"\r\n")  # old clients end a body with a spare line break
        size = self._buffer.find(b"\r\n\r\n", 0, HEAD_LIMIT) + 4
        if size == 3:
            if not _START_OF_HEAD.match(self._buffer):
                raise not_http("it does not begin with a method (the proxy's URL must begin with http://)")
            if _BARE_END_OF_HEAD.search(self._buffer, 0, HEAD_LIMIT):
                self._hand_over()
            elif len(self._buffer) > HEAD_LIMIT:
                raise head_too_large()
            return False
        head = self._buffer[:size]
        reader = _ChunkReader() if head.lower().find(b"chunked") >= 0 else None
        parser = httptools.HttpRequestParser(reader)
        upgrades = False
        try:
            parser.feed_data(head)
        except httptools.HttpParserUpgrade:
            upgrades = True
        except httptools.HttpParserError:
            self._hand_over()
            return False
        # httptools has vouched for the head. Cutting it up here is quicker than a callback for each header.
        first, *lines = head[:-4].decode("latin-1").split("\r\n")
        if len(words := first.split(" ")) != 3 or (lines and min(lines) < "!"):  # a folded line begins with a blank
            self._hand_over()
            return False
        method, target, version = words
        if not version.startswith("HTTP/1."):
            raise not_http("its first line does not end in HTTP/1.1 or HTTP/1.0")
        exchange = _open_exchange(self._connection, self._port, method, target, [*map(_header, lines)])
        if "transfer-encoding" not in exchange.fields:
            self._body_left = int(exchange.fields.get("content-length", 0))
        elif upgrades or reader is None:
            self._hand_over()
            return False
        else:
            self._chunks, reader.exchange = parser, exchange
        self._buffer = self._buffer[size:]
        self._exchange, exchange.server = exchange, self
        exchange.knows_chunks = version != "HTTP/1.0"
        wish = exchange.fields.get("connection", "").lower()
        exchange.keep_alive &= "close" not in wish if exchange.knows_chunks else "keep-alive" in wish
        self._read_body(exchange)
        if "expect" in exchange.fields and not exchange.inbox.closed:
            self._connection.write(_CONTINUE)
        elif 0 < self._body_left <= _SHORT_BODY and not exchange.inbox and not exchange.is_websocket:
            self._delayed = asyncio.get_running_loop().call_later(_BODY_WAIT, self._start_delayed)
            return False
        exchange.run(self._port.handle)
        return True

    def _start_delayed(self) -> None:
        if self._delayed is not None and self._exchange is not None:
            self._delayed.cancel()
            self._delayed = None
            self._exchange.run(self._port.handle)

    def _read_body(self, exchange: Http1Exchange) -> None:
        if self._chunks is not None:
            data, self._buffer = self._buffer, b""
            try:
                self._chunks.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                raise not_http(error) from None
            if exchange.last_chunk_read:
                self._chunks = None
        elif exchange.is_websocket:
            exchange.inbox.put(self._buffer)
            self._buffer = b""
        else:
            data, self._buffer = self._buffer[: self._body_left], self._buffer[self._body_left :]
            self._body_left -= len(data)
            exchange.inbox.put(data)
            if not self._body_left:
                exchange.inbox.close()

    def _hand_over(self) -> None:
        self._connection.detach(self.release())
        self._connection.attach(LenientHttp1Server(self._connection, self._port))


@functools.lru_cache(256)
def _header(line: str) -> tuple[str, str]:
    name, _, value = line.partition(":")
    return name, value.strip(" \t")


class _ChunkReader:
    """httptools' callbacks for a chunked body."""

    exchange: Http1Exchange | None = None

    def on_message_begin(self) -> None:
        if self.exchange is not None:
            # A pipelined request has gone into the parser. Closing tells the client to send it again.
            self.exchange.keep_alive = False

    def on_body(self, data: bytes) -> None:
        if self.exchange is not None:
            self.exchange.inbox.put(data)

    def on_message_complete(self) -> None:
        if self.exchange is not None:
            self.exchange.inbox.close()
            self.exchange.last_chunk_read = True


class LenientHttp1Server:
    """Serves one request that httptools has rejected, and then ends the connection."""

    def __init__(self, connection: Connection, port: Port) -> None:
        from retape.proxy.layers import LenientParser

        self._connection, self._port = connection, port
        self._parser = LenientParser()
        self._exchange: Http1Exchange | None = None

    def data_received(self, data: bytes) -> None:
        exchange = self._exchange
        if exchange is not None and exchange.is_websocket:
            exchange.inbox.put(data)
            return
        try:
            self._parse(data)
        except RetapeError as error:
            _refuse(self._connection, self._port, error)
        except Exception as error:
            self._port.break_off(self._connection, error)
        else:
            if exchange is None and self._exchange is not None:
                self._exchange.run(self._port.handle)

    def peer_closed(self) -> None:
        _peer_closed(self._exchange, self._connection)

    def answered(self, exchange: Http1Exchange) -> None:
        self._connection.close()

    def release(self) -> bytes:
        return self._parser.unread

    def _parse(self, data: bytes) -> None:
        parser, exchange = self._parser, self._exchange
        body = parser.feed(data)
        if exchange is None:
            if parser.head is None:
                return
            self._exchange = exchange = _open_exchange(self._connection, self._port, *parser.head)
            exchange.server, exchange.keep_alive, exchange.knows_chunks = self, False, not parser.is_http10
            if "expect" in exchange.fields and not parser.ended:
                self._connection.write(_CONTINUE)
        exchange.inbox.put(body)
        if parser.ended and not exchange.is_websocket:
            exchange.inbox.close()


def _refuse(connection: Connection, port: Port, error: RetapeError) -> None:
    """End a connection whose request cannot be read."""
    port.fail(error)
    status = b"431 Retape limit" if isinstance(error, LimitError) else b"400 Retape cannot read this"
    body = f"Retape: {error}\n".encode(errors="replace")
    connection.write(b"HTTP/1.1 %b\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b" % (status, len(body), body))
    # Closing on a client that is still sending would reset it before it reads the reason.
    connection.inbox.close()
    connection.detach(b"")
    asyncio.get_running_loop().call_later(_LINGER, connection.close)


async def relay_request(exchange: Exchange, server: Connection) -> None:
    """Pass on a plain request that the agent sent, through the proxy, to a server of its own."""
    # The client's next request on this connection may be for another host, so this one is the last.
    headers = without(exchange.headers, "proxy-connection", "proxy-authorization", "connection", "expect")
    headers.append(("connection", "Upgrade" if exchange.is_websocket else "close"))
    lines = [wire_text(f"{exchange.method} {exchange.target} HTTP/1.1")]
    lines += [b"%b: %b" % pair for pair in wire_headers(headers)]
    server.write(b"\r\n".join([*lines, b"", b""]))
    chunked = "transfer-encoding" in exchange.fields
    try:
        while not exchange.is_websocket and (data := await exchange.inbox.read()):
            server.write(b"%x\r\n%b\r\n" % (len(data), data) if chunked else data)
            await server.drain()
        if chunked:
            server.write(b"0\r\n\r\n")
        await splice(exchange.detach(), server)
    finally:
        server.close()
