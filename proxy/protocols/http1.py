"""Reading HTTP/1 with httptools. A request that it rejects goes, with its connection, to mitmproxy's parser."""

from __future__ import annotations

import functools
import re

import httptools

from retape.errors import RetapeError
from retape.proxy.connection import Connection
from retape.proxy.http1_exchange import CONTINUE, Http1Exchange, hang_up, open_exchange
from retape.proxy.limits import HEAD_LIMIT, head_too_large, not_http
from retape.proxy.port import Port

_START_OF_HEAD = re.compile(rb"[!-~]+(?:[ \t]|\Z)|\Z")
_FOLDED = re.compile(rb"\n[ \t]")
_BARE_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Http1Server:
    """One request at a time: what follows a request stays in `_buffer` until it has been answered."""

    def __init__(self, link: Connection, port: Port) -> None:
        self._link, self._port = link, port
        self._buffer = b""
        self._exchange: Http1Exchange | None = None
        self._body_left = 0
        self._chunks: httptools.HttpRequestParser | None = None
        self._advancing = False
        self._released = False

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        self._advance()

    def peer_closed(self) -> None:
        hang_up(self._exchange, self._link)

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
        self._advancing = True
        try:
            while not self._released and self._step():
                pass
        except RetapeError as error:
            self._released = True
            self._port.refuse(self._link, error)
        except Exception as error:
            self._port.break_off(self._link, error)
        finally:
            self._advancing = False

    def _step(self) -> bool:
        exchange = self._exchange
        if exchange is None:
            return bool(self._buffer) and self._read_head()
        self._read_body(exchange)
        if not exchange.ended or self._body_left or self._chunks:
            if len(self._buffer) > HEAD_LIMIT:
                self._link.throttle(True)
            return False
        self._exchange = None
        if self._buffer:
            self._link.throttle(False)
        if not exchange.keep_alive:
            self._released = True
            self._link.close()
        return True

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
        head, reader = self._buffer[:size], _ChunkReader()
        parser = httptools.HttpRequestParser(reader if b"chunked" in head.lower() else None)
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
        if len(words := first.split(" ")) != 3 or _FOLDED.search(head):
            self._hand_over()
            return False
        method, target, version = words
        if not version.startswith("HTTP/1."):
            raise not_http("its first line does not end in HTTP/1.1 or HTTP/1.0")
        exchange = open_exchange(self._link, self._port, method, target, [*map(_header, lines)])
        if "transfer-encoding" not in exchange.fields:
            self._body_left = int(exchange.fields.get("content-length", 0))
        elif upgrades:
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
            self._link.write(CONTINUE)
        exchange.run(self._port.handle)
        return True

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
        from retape.proxy.http1_lenient import LenientHttp1Server

        self._link.detach(self.release())
        self._link.attach(LenientHttp1Server(self._link, self._port))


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
