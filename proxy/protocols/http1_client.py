"""Speaking HTTP/1 to a live host. mitmproxy's parser reads an answer's head."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

from mitmproxy.net.http import validate
from mitmproxy.net.http.http1 import read

from retape.errors import LimitError
from retape.proxy.connection import Connection
from retape.proxy.exchange import HEAD_LIMIT, text_headers, wire_headers
from retape.proxy.pooling import Pool, RequestHead, UpstreamCall, UpstreamConnection
from retape.store.events import Response

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_PLAIN_HEADER = re.compile(r"\n([\w-]++): ?+([!-~][ -~]*+(?<! ))(?=\r\n|\Z)")
_CHUNKED = ("Transfer-Encoding", "chunked")
_CHUNK_START = re.compile(rb"\r?\n([0-9A-Fa-f]{1,16})[ \t]*+(?:;[^\r\n]*+)?\r?\n")
"""With the line end of the chunk before. httptools rejects the spaces that RFC 9112 allows in an extension."""
_FRAMING = ("connection", "content-length", "transfer-encoding")
_MALFORMED = "HTTP/1 protocol error"
_UNTIL_CLOSE, _IN_CHUNKS = -1, -2


class Http1Upstream(UpstreamConnection):
    """One call at a time. `_read` is the state: it takes the bytes that come next."""

    _call: UpstreamCall

    def __init__(self, connection: Connection, pool: Pool) -> None:
        self._read: Callable[[bytes], None] = self._read_nothing
        self._unsent = self._unread = b""
        self._left = 0
        self._reusable = True
        self._is_head_request = self._sends_chunks = False
        super().__init__(connection, pool)

    @property
    def capacity(self) -> int:
        return int(self._reusable)

    def data_received(self, data: bytes) -> None:
        try:
            self._read(data)
        except Exception as error:
            self._read, self._reusable = self._read_nothing, False
            self.broken(error)
            self.connection.reset()

    def peer_closed(self) -> None:
        if self._read == self._read_until_close and not self._call.upgraded and not self.connection.was_reset:
            self._call.inbox.close()
        self._reusable = False
        super().peer_closed()

    def send_head(self, number: int, head: RequestHead) -> None:
        self._call, self._read = self.calls[number], self._read_head
        self._is_head_request, self._sends_chunks = head.method.upper() == "HEAD", _CHUNKED in head.headers
        first = f"{head.method} {head.target} HTTP/1.1\r\n".encode("latin-1")
        self._unsent = b"".join([first, *map(_line, head.headers), b"\r\n"])
        if not head.body_is_ready:
            self._write(b"")

    def send_body(self, number: int, data: bytes) -> None:
        self._write(b"%x\r\n%b\r\n" % (len(data), data) if self._sends_chunks and data else data)

    def end_body(self, number: int) -> None:
        self._write(b"0\r\n\r\n" if self._sends_chunks else b"")

    def cancel(self, number: int) -> None:
        self._close()

    def throttle_call(self, number: int, stop: bool) -> None:
        self.connection.throttle(stop)

    async def drain_call(self, number: int) -> None:
        await self.connection.drain()

    def _write(self, data: bytes) -> None:
        data, self._unsent = self._unsent + data, b""
        if data:
            self.connection.write(data)

    def _close(self, problem: str = "") -> None:
        self._read, self._reusable = self._read_nothing, False
        if problem:
            self._call.fail(self.explain(problem))
        self.connection.close()

    def _end(self, rest: bytes) -> None:
        """The answer is whole. Bytes after it would be taken for the next one's."""
        self._read = self._read_nothing
        self._call.inbox.close()
        if rest.strip(b"\r\n"):
            self._close()

    def _read_nothing(self, data: bytes) -> None:
        self._close()

    def _read_head(self, data: bytes) -> None:
        data, self._unread = self._unread + data, b""
        while end := _END_OF_HEAD.search(data := data.lstrip(b"\r\n"), 0, HEAD_LIMIT):
            head, data = data[: end.start()], data[end.end() :]
            try:
                response, size, keeps_alive = parse_head(head, is_head_request=self._is_head_request)
            except ValueError:
                self._close("Cannot parse HTTP response")
                return
            if not 100 <= response.status <= 199 or response.status == 101:
                self._reusable = keeps_alive
                self._call.answer(response)
                self._begin_body(size)
                self._read(data)
                return
        if len(data) > HEAD_LIMIT:
            raise LimitError(f"an answer's headers exceed the limit of {HEAD_LIMIT >> 10} KB. Check its origin.")
        self._unread = data

    def _begin_body(self, size: int) -> None:
        if size == _IN_CHUNKS:
            self._left, self._unread, self._read = 0, b"\n", self._read_chunks
        else:
            self._left, self._read = size, self._read_until_close if size == _UNTIL_CLOSE else self._read_sized

    def _read_sized(self, data: bytes) -> None:
        piece = data[: self._left]
        self._left -= len(piece)
        self._call.inbox.put(piece)
        if not self._left:
            self._end(data[len(piece) :])

    def _read_chunks(self, data: bytes) -> None:
        data, self._unread, at = self._unread + data, b"", 0
        while at < len(data):
            if self._left:
                self._call.inbox.put(piece := data[at : at + self._left])
                at, self._left = at + len(piece), self._left - len(piece)
            elif start := _CHUNK_START.match(data, at):
                at, self._left = start.end(), int(start[1], 16)
                if not self._left:
                    self._read = self._read_trailers
                    self._read(data[at - 1 :])
                    return
            elif data.count(b"\n", at) > 1 or data[at] not in b"\r\n" or len(data) - at > HEAD_LIMIT:
                self._close(_MALFORMED)
                return
            else:
                self._unread = data[at:]
                return

    def _read_trailers(self, data: bytes) -> None:
        """They begin with the line end of the last chunk."""
        data, self._unread = self._unread + data, b""
        if (end := _END_OF_HEAD.search(data, 0, HEAD_LIMIT)) is None:
            self._unread = data
            if len(data) > HEAD_LIMIT:
                self._close(_MALFORMED)
            return
        assert self._call.response is not None
        try:
            self._call.response.trailers = text_headers(read._read_headers(data[1 : end.start()].splitlines()).fields)
        except ValueError:
            self._close(_MALFORMED)
            return
        self._end(data[end.end() :])

    def _read_until_close(self, data: bytes) -> None:
        self._call.inbox.put(data)


def parse_head(head: bytes, *, is_head_request: bool) -> tuple[Response, int, bool]:
    """The answer, its body's size, and whether the connection can serve again. Raises ValueError.

    It decides as mitmproxy's `expected_http_body_size` does, whose messages take too long to build.
    """
    first, *lines = (head := head.removesuffix(b"\r")).replace(b"\r\n", b"\n").split(b"\n")
    version, status, reason = read._read_response_line(first)
    plain = _PLAIN_HEADER.findall(head.decode("latin-1"))
    headers = plain if len(plain) == len(lines) else text_headers(read._read_headers(lines).fields)
    framing: dict[str, list[str]] = {name: [] for name in _FRAMING}
    for name, value in headers:
        if (lower := name.lower()) in framing:
            framing[lower] += [word.strip().lower() for word in value.split(",")]
    wishes, lengths, codings = framing.values()
    if status == 101:
        size = _UNTIL_CLOSE
    elif is_head_request or 100 <= status <= 199 or status in (204, 304):
        size = 0
    elif any(codings):
        size = _IN_CHUNKS if validate.parse_transfer_encoding(",".join(codings)).endswith("chunked") else _UNTIL_CLOSE
    else:  # RFC 9110 allows several lengths that agree
        size = validate.parse_content_length(",".join(set(lengths))) if any(lengths) else _UNTIL_CLOSE
    keeps_alive = size != _UNTIL_CLOSE and "close" not in wishes and (version == b"HTTP/1.1" or "keep-alive" in wishes)
    return Response(status, headers, reason=reason.decode("latin-1")), size, keeps_alive


@functools.lru_cache(256)
def _line(header: tuple[str, str]) -> bytes:
    return b"%b: %b\r\n" % wire_headers([header])[0]
