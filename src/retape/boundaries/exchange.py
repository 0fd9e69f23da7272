"""The client of the exchange that `session.calls` serves. Each request has a connection of its own."""

from __future__ import annotations

import base64
import io
import json
import socket
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from retape.boundaries.tracing import trace_headers
from retape.errors import RetapeError

Document = dict[str, Any]

LIMIT = 32 << 20
_READ = 1 << 16


class BoundaryError(RetapeError):
    """A boundary call could not be recorded or replayed."""


class Miss(BoundaryError):
    """The cassette has no answer to this call, so the run has diverged."""


class Asked:
    """A request that has been sent. Sending comes first, so that calls reach Retape in the order they were made."""

    def __init__(self, url: str, route: str, document: Document) -> None:
        body = spelled(document)
        self._received = bytearray()
        try:
            parts = urlsplit(url)
            self._host = parts.netloc.rpartition("@")[2]
            head = [f"POST /_retape/{route} HTTP/1.1", f"host: {self._host}", "connection: close"]
            head += ["content-type: application/json", f"content-length: {len(body)}"]
            head += [f"{name}: {value}" for name, value in dict(trace_headers.get() or {}).items()]
            if parts.username is not None:
                credentials = unquote(f"{parts.username}:{parts.password or ''}").encode()
                head.append(f"proxy-authorization: Basic {base64.b64encode(credentials).decode()}")
            if parts.scheme != "http" or not parts.hostname:
                raise ValueError(url)
            self._socket = socket.create_connection((parts.hostname, parts.port or 80), timeout=None)
            self._socket.sendall("\r\n".join([*head, "", ""]).encode() + body)
        except ValueError:
            raise BoundaryError("RETAPE_URL must look like http://HOST:PORT. Correct it, or unset it.") from None
        except OSError as error:
            raise self._unreachable(error) from None

    def answer(self) -> Document:
        """Waits for it, the first time."""
        try:
            with self._socket:
                if self._socket.fileno() >= 0:
                    self._socket.setblocking(True)
                    while data := self._socket.recv(_READ):
                        self._received += data
        except OSError as error:
            raise self._unreachable(error) from None
        return self._document()

    async def arrival(self) -> None:
        """Wait until `answer` will not block. Under an event loop other than asyncio's, it does block."""
        import asyncio

        try:
            loop = asyncio.get_running_loop()
            self._socket.setblocking(False)
            while data := await loop.sock_recv(self._socket, _READ):
                self._received += data
        except (RuntimeError, OSError):
            return

    def makefile(self, mode: str) -> io.BytesIO:
        """For `HTTPResponse`, which takes this object for its socket."""
        return io.BytesIO(self._received)

    def _document(self) -> Document:
        from http.client import HTTPException, HTTPResponse

        response = HTTPResponse(self)  # type: ignore[arg-type]
        try:
            response.begin()
            document = json.loads(response.read() or b"{}")
        except (HTTPException, OSError, ValueError):
            document = None
        if not isinstance(document, dict):
            raise BoundaryError(f"Retape at {self._host} gave this call no whole answer. Its own output says why.")
        if response.status >= 300:
            refusal = Miss if "replay diverged" in (message := str(document.get("message"))) else BoundaryError
            raise refusal(message if "message" in document else f"Retape refused the call: {response.status}.")
        return document

    def _unreachable(self, error: OSError) -> BoundaryError:
        return BoundaryError(f"Retape does not answer at {self._host}: {error}. Outside a run, unset RETAPE_URL.")


def spelled(document: Document) -> bytes:
    body = json.dumps(document, allow_nan=False).encode()
    if len(body) > LIMIT:
        raise BoundaryError(f"Retape keeps at most {LIMIT >> 20} MB of a boundary's arguments or result.")
    return body


def call(url: str, name: str, document: Document, *, caller: str, alone: bool = False) -> Asked:
    """The answer is the outcome in a replay, and `{"call": NUMBER}` in a recording."""
    return Asked(url, f"calls/{quote(name)}?caller={caller}{'&alone=true' * alone}", document)


def report(url: str, number: int, outcome: Document) -> Asked:
    return Asked(url, f"results/{number}", outcome)
