"""Real agent traffic from ../shared/corpus. A test that asks for it skips when the folder is absent."""

import base64
import functools
import json
import lzma
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from retape.store.body import Body, Chunk
from retape.store.events import Request, Response, media_type

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "corpus"


class Exchange(NamedTuple):
    method: str
    url: str
    request_headers: list[tuple[str, str]]
    request_body: bytes
    status: int
    response_headers: list[tuple[str, str]]
    response_body: bytes

    @property
    def is_event_stream(self):
        return media_type(self.response_headers) == "text/event-stream"

    @property
    def response_chunks(self):
        """The corpus kept no chunk boundaries, so server-sent events are cut at blank lines."""
        body = self.response_body
        pieces = re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)", body) if self.is_event_stream else [body]
        return [piece for piece in pieces if piece]

    def request(self):
        return Request.at(self.method, self.url, list(self.request_headers), self.request_body)

    def response(self):
        return Response(self.status, list(self.response_headers), Body(map(Chunk, self.response_chunks)))


class HttpRun(NamedTuple):
    name: str
    exchanges: list[Exchange]


class SocketMessage(NamedTuple):
    sender: str
    """`client` or `server`."""
    text: str


class WebSocketRun(NamedTuple):
    name: str
    messages: list[SocketMessage]


def http_runs():
    return [HttpRun(run["name"], [*map(_exchange, run["exchanges"])]) for run in _runs("http.jsonl.xz")]


def http_exchanges():
    """Every exchange, with the name of its run."""
    return [(run.name, exchange) for run in http_runs() for exchange in run.exchanges]


def websocket_runs():
    return [
        WebSocketRun(run["name"], [SocketMessage(sent["from"], sent["text"]) for sent in run["messages"]])
        for run in _runs("websocket.jsonl.xz")
    ]


@functools.cache
def _runs(name):
    if not (FOLDER / name).is_file():
        pytest.skip(f"needs the recorded traffic in ../shared/corpus/{name}", allow_module_level=True)
    with lzma.open(FOLDER / name) as file:
        return [json.loads(line) for line in file]


def _exchange(exchange):
    request, response = exchange["request"], exchange["response"]
    return Exchange(request["method"], request["url"], *_parts(request), response["status"], *_parts(response))


def _parts(side):
    body = base64.b64decode(side["base64"]) if "base64" in side else (side.get("text") or "").encode()
    return [tuple(pair) for pair in side["headers"]], body
