"""mitmproxy's HTTP/1 client layer, with what it lacks: interim responses, trailers, a limit on the head."""

from __future__ import annotations

import re
from typing import Any

import h11
from mitmproxy.proxy import events, layer
from mitmproxy.proxy.layers.http import _http1

from retape.errors import LimitError
from retape.proxy.limits import HEAD_LIMIT

_INTERIM = re.compile(rb"HTTP/1\.\d 1(?!01)\d\d")
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Http1Client(_http1.Http1Client):
    trailers: Any = ()

    def read_headers(self, event: events.ConnectionEvent) -> layer.CommandGenerator[None]:
        while _INTERIM.match(bytes(self.buf)):
            if self.buf.maybe_extract_lines() is None:
                break
        if len(self.buf) > HEAD_LIMIT and not _END_OF_HEAD.search(bytes(self.buf), 0, HEAD_LIMIT):
            raise LimitError(f"an answer's headers exceed the limit of {HEAD_LIMIT >> 10} KB. Check its origin.")
        yield from super().read_headers(event)

    def read_body(self, event: events.Event) -> layer.CommandGenerator[None]:
        if not isinstance(self.body_reader, _TrailerKeeper):
            self.body_reader = _TrailerKeeper(self.body_reader, self)  # type: ignore[assignment]
        yield from super().read_body(event)


class _TrailerKeeper:
    def __init__(self, reader: Any, client: Http1Client) -> None:
        self._reader, self._client = reader, client
        self.read_eof = reader.read_eof
        client.trailers = ()

    def __call__(self, buffer: Any) -> Any:
        event = self._reader(buffer)
        if isinstance(event, h11.EndOfMessage) and event.headers:
            self._client.trailers = event.headers.raw_items()
            return h11.EndOfMessage()
        return event
